#pragma once

#include <deque>
#include <vector>

#include "core/base/mapping.hpp"
#include "core/lane/buffer.hpp"
#include "core/memory/registration_cache.hpp"
#include "core/verbs/objects.hpp"

namespace weft::lane {

/// A rail's registered buffers of one size. It starts empty and grows.
class BufferPool {
 public:
  BufferPool(const verbs::Device& device, memory::RegistrationCache& cache, std::size_t buffer_size)
      : device_(device), cache_(cache), buffer_size_(buffer_size) {}
  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;

  std::size_t buffer_size() const { return buffer_size_; }
  bool empty() const { return buffers_.empty(); }
  Result<> add_slab(std::size_t count);

  /// Null when only the reserve is left.
  Buffer* take() { return free_.size() > reserve || grow() ? take_reserved() : nullptr; }
  /// For acknowledgements and the like, which are what frees the other buffers.
  Buffer* take_reserved() {
    if (free_.empty()) return nullptr;
    Buffer* buffer = free_.back();
    free_.pop_back();
    return buffer;
  }
  /// For receive queues, which keep theirs and so must leave enough to send with.
  Buffer* take_for_good() { return !running_low() || grow() ? take_reserved() : nullptr; }

  bool running_low() const { return free_.size() <= 2 * reserve; }
  /// Whether it is running low and has failed to grow.
  bool is_exhausted() const { return running_low() && !can_grow_; }
  /// Why the pool last failed to grow.
  const Error& shortage() const { return shortage_; }

 private:
  static constexpr std::size_t reserve = 4;
  struct Slab {
    Mapping memory;
    verbs::MemoryRegion region;
  };

  bool grow();

  const verbs::Device& device_;
  memory::RegistrationCache& cache_;
  std::size_t buffer_size_;
  std::vector<Buffer*> free_;
  std::deque<Buffer> buffers_;
  std::vector<Slab> slabs_;
  bool can_grow_ = true;
  Time retry_at_;
  Error shortage_{Status::no_resources, "all of the endpoint's buffers are in use"};
};

}  // namespace weft::lane
