#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "core/base/mapping.hpp"
#include "core/verbs/objects.hpp"
#include "core/verbs/registration_cache.hpp"

namespace weft::lane {

struct Buffer {
  /// The largest MTU, and a cache line in front of it for a datagram's route header.
  static constexpr std::size_t capacity = 4096 + 64;

  std::byte* data = nullptr;
  std::uint32_t local_key = 0;
  std::uint32_t size = 0;       ///< For whoever holds the buffer.
  std::uint64_t last_send = 0;  ///< Likewise.
};

/// The registered buffers of one endpoint, for all its queues. It starts small and grows.
class BufferPool {
 public:
  static Result<std::unique_ptr<BufferPool>> create(const verbs::Device& device,
                                                    verbs::RegistrationCache& cache);

  /// Null when only the reserve is left.
  Buffer* take() { return free_.size() > reserve || grow() ? take_reserved() : nullptr; }
  /// For acknowledgements and the like, which are what frees the other buffers.
  Buffer* take_reserved() {
    if (free_.empty()) return nullptr;
    Buffer* buffer = free_.back();
    free_.pop_back();
    return buffer;
  }
  /// For receive queues, which never give back and so must leave enough to send with.
  Buffer* take_for_good() { return !running_low() || grow() ? take_reserved() : nullptr; }
  void give(Buffer& buffer) { free_.push_back(&buffer); }

  bool running_low() const { return free_.size() <= 2 * reserve; }
  /// Why the pool last failed to grow.
  const Error& shortage() const { return shortage_; }

 private:
  static constexpr std::size_t reserve = 4;
  struct Slab {
    Mapping memory;
    verbs::MemoryRegion region;
  };

  BufferPool(const verbs::Device& device, verbs::RegistrationCache& cache)
      : device_(device), cache_(cache) {}
  bool grow();
  Result<> add_slab(std::size_t count);

  const verbs::Device& device_;
  verbs::RegistrationCache& cache_;
  std::vector<Buffer*> free_;
  std::deque<Buffer> buffers_;
  std::vector<Slab> slabs_;
  Time retry_at_;
  Error shortage_{Status::no_resources, "all of the endpoint's buffers are in use"};
};

}  // namespace weft::lane
