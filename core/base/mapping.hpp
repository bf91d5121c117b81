#pragma once

#include <sys/mman.h>

#include <cerrno>
#include <cstddef>
#include <utility>

#include "core/base/error.hpp"

namespace weft {

/// Owns a readable and writable memory mapping.
class Mapping {
 public:
  static Result<Mapping> anonymous(std::size_t size) {
    return map(size, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  }
  static Result<Mapping> shared(int descriptor, std::size_t size) {
    return map(size, MAP_SHARED, descriptor);
  }

  Mapping() = default;
  Mapping(Mapping&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Mapping() {
    if (data_ != nullptr) ::munmap(data_, size_);
  }

  std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }

 private:
  static Result<Mapping> map(std::size_t size, int flags, int descriptor) {
    void* data = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, descriptor, 0);
    if (data == MAP_FAILED) return fail_errno(errno, "cannot map memory");
    Mapping mapping;
    mapping.data_ = static_cast<std::byte*>(data);
    mapping.size_ = size;
    return mapping;
  }

  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace weft
