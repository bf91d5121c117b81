#include "core/lane/buffer_pool.hpp"

#include <algorithm>

#include "core/base/log.hpp"

namespace weft::lane {
namespace {

constexpr std::size_t smallest_slab = 16;
constexpr std::size_t largest_slab = 256;
constexpr std::size_t max_pool_buffers = 8192;

}  // namespace

Result<> BufferPool::add_slab(std::size_t count) {
  auto pages = Mapping::anonymous(count * buffer_size_);
  if (!pages) return fail(pages);
  const auto pin = [&] {
    return verbs::MemoryRegion::create(device_, pages->data(), pages->size(),
                                       IBV_ACCESS_LOCAL_WRITE | cache_.relaxed_ordering());
  };
  auto region = pin();
  if (!region && cache_.release_idle()) region = pin();
  if (!region) return fail(region);
  free_.reserve(buffers_.size() + count);  // So that a release never allocates.
  for (std::size_t i = count; i-- > 0;) {
    buffers_.emplace_back(Buffer{pages->data() + i * buffer_size_, &free_, region->local_key()})
        .release();
  }
  slabs_.push_back({std::move(*pages), std::move(*region)});
  return {};
}

bool BufferPool::grow() {
  can_grow_ = false;
  if (buffers_.size() >= max_pool_buffers || Clock::now() < retry_at_) return false;
  Result<> added = add_slab(std::clamp(buffers_.size() / 2, smallest_slab, largest_slab));
  if (!added) added = add_slab(smallest_slab);
  if (added) return can_grow_ = true;
  retry_at_ = Clock::now() + std::chrono::milliseconds(100);
  shortage_ = added.error();
  fall_back("buffer_pool", fmt::format("going on with only {} packet buffers: {}", buffers_.size(),
                                       shortage_.message));
  return false;
}

}  // namespace weft::lane
