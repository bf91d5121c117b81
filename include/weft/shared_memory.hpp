#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "weft/error.hpp"
#include "weft/export.hpp"

namespace weft {

/// Zeroed memory that the processes of a node can map, with one lock that they all can take.
///
/// It has no name in any file system and takes no descriptor, so nothing is left behind. A mapping
/// stays valid after the owner has freed the memory, but no longer shows the owner's bytes.
class WEFT_API SharedMemory {
 public:
  /// What another process needs to map it. It may be copied as bytes.
  struct Handle {
    std::uint64_t node = 0;  ///< 0 if the memory cannot be shared.
    std::uint64_t file = 0;
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
    std::uint32_t process = 0;
    std::int32_t descriptor = -1;
  };

  /// The memory starts on a cache line, or on `alignment` if that is more. Where the host allows
  /// no sharing, it is private, and a message says why.
  static Result<SharedMemory> allocate(std::size_t size, std::size_t alignment = 0);
  /// Whether the owner is on this node, and the shm lane is on for both.
  static bool is_near(const Handle& handle);
  static Result<SharedMemory> map(const Handle& handle);

  SharedMemory(SharedMemory&& other) noexcept;
  SharedMemory& operator=(SharedMemory&& other) noexcept;
  ~SharedMemory();

  std::byte* data() const { return data_; }
  std::size_t size() const { return handle_.size; }
  const Handle& handle() const { return handle_; }

  /// For short work only, since others spin. A lock whose holder has ended is taken over.
  void lock() {
    std::uint32_t free = 0;
    if (!holder_->compare_exchange_strong(free, process_, std::memory_order_acquire)) await_lock();
  }
  void unlock() { holder_->store(0, std::memory_order_release); }

 private:
  enum class Kind : std::uint8_t { unshared, own, foreign };

  SharedMemory() = default;
  Result<> place(int descriptor, std::size_t alignment);
  void await_lock();

  std::byte* data_ = nullptr;
  std::atomic<std::uint32_t>* holder_ = nullptr;
  std::uint32_t process_ = 0;
  Kind kind_ = Kind::unshared;
  Handle handle_;
};

}  // namespace weft
