// What all of the provider's objects share. Each derives from libfabric's handle structure, and
// its tables of C functions are made from its member functions by call<>.
#pragma once

#include <rdma/fabric.h>

#include <atomic>
#include <cstddef>
#include <memory>
#include <type_traits>
#include <utility>

#include "plugin/ofi/errors.hpp"

namespace weft::ofi {

/// The object behind a handle. Each class names the structure it derives from as `Handle`.
template <typename Object, typename Handle>
Object& object_of(Handle* handle) {
  using Mutable = std::remove_const_t<Handle>;
  return static_cast<Object&>(
      *reinterpret_cast<typename Object::Handle*>(const_cast<Mutable*>(handle)));
}

template <typename Member, typename Class>
Class* class_of(Member Class::*);

/// A member function as a C function, whose signature is taken from the table slot it is put in.
template <auto Method, typename Return, typename Handle, typename... Arguments>
Return call(Handle* handle, Arguments... arguments) noexcept {
  using Object = std::remove_pointer_t<decltype(class_of(Method))>;
  try {
    return (object_of<Object>(handle).*Method)(arguments...);
  } catch (...) {
    const int code = report_exception();
    if constexpr (std::is_pointer_v<Return>) {
      return fi_strerror(-code);
    } else {
      return std::is_signed_v<Return> ? code : 0;
    }
  }
}

/// Fills a slot whose function Weft does not offer.
template <typename Return, typename... Arguments>
Return unsupported(Arguments...) noexcept {
  return -FI_ENOSYS;
}

/// An object that cannot be closed while others use it.
class Shared {
 public:
  Shared() = default;
  Shared(const Shared&) = delete;
  Shared& operator=(const Shared&) = delete;

  bool in_use() const { return users_ != 0; }

 private:
  template <typename Object>
  friend class Use;
  std::atomic<std::size_t> users_{0};
};

/// A pointer that keeps a Shared object from being closed.
template <typename Object>
class Use {
 public:
  Use() = default;
  explicit Use(Object& object) : object_(&object) { ++object.users_; }

  Object* get() const { return object_.get(); }
  Object* operator->() const { return get(); }
  Object& operator*() const { return *get(); }
  explicit operator bool() const { return get() != nullptr; }

 private:
  struct Release {
    void operator()(Object* object) const { --object->users_; }
  };
  std::unique_ptr<Object, Release> object_;
};

template <typename Object>
int close_object(fid* handle) noexcept {
  Object& object = object_of<Object>(handle);
  if constexpr (std::is_base_of_v<Shared, Object>) {
    if (object.in_use()) return -FI_EBUSY;
  }
  if constexpr (requires { object.before_close(); }) object.before_close();
  delete &object;
  return 0;
}

/// Fills in the part that all handles start with, from whichever of bind(), control() and
/// print() the class has.
template <typename Object>
fid identity(std::size_t object_class, void* context) {
  static fi_ops operations = [] {
    fi_ops table{sizeof(fi_ops), close_object<Object>, unsupported, unsupported, unsupported};
    if constexpr (requires { &Object::bind; }) table.bind = call<&Object::bind>;
    if constexpr (requires { &Object::control; }) table.control = call<&Object::control>;
    if constexpr (requires { &Object::print; }) table.tostr = call<&Object::print>;
    return table;
  }();
  return {.fclass = object_class, .context = context, .ops = &operations};
}

/// Gives a new object to the application, which ends it with fi_close.
template <typename Object, typename Handle>
int hand_over(std::unique_ptr<Object> object, Handle** handle) {
  *handle = object.release();
  return 0;
}

/// Returns `size` bytes the libfabric way: as many as fit, and the size that all would need.
void copy_out(const void* bytes, std::size_t size, void* buffer, std::size_t* capacity);

/// Returns `text` in the caller's buffer if there is one, and otherwise in place.
const char* copy_text(const std::string& text, char* buffer, std::size_t capacity);

/// Owns a file descriptor, or -1.
struct OwnedDescriptor {
  OwnedDescriptor() = default;
  explicit OwnedDescriptor(int descriptor) : number(descriptor) {}
  OwnedDescriptor(const OwnedDescriptor&) = delete;
  OwnedDescriptor& operator=(const OwnedDescriptor&) = delete;
  ~OwnedDescriptor();

  int number = -1;
};

}  // namespace weft::ofi
