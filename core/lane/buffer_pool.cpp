#include "core/lane/buffer_pool.hpp"

#include <algorithm>

#include "core/base/log.hpp"

namespace weft::lane {
namespace {

constexpr std::size_t first_slab = 64;
constexpr std::size_t smallest_slab = 16;
constexpr std::size_t largest_slab = 256;
constexpr std::size_t max_pool_buffers = 8192;

}  // namespace

Result<std::unique_ptr<BufferPool>> BufferPool::create(const verbs::Device& device,
                                                       verbs::RegistrationCache& cache) {
  std::unique_ptr<BufferPool> pool(new BufferPool(device, cache));
  if (auto added = pool->add_slab(first_slab); !added) return fail(added);
  return pool;
}

Result<> BufferPool::add_slab(std::size_t count) {
  auto memory = Mapping::anonymous(count * Buffer::capacity);
  if (!memory) return fail(memory);
  auto region = verbs::MemoryRegion::create(device_, memory->data(), memory->size());
  if (!region && cache_.release_idle()) {
    region = verbs::MemoryRegion::create(device_, memory->data(), memory->size());
  }
  if (!region) return fail(region);
  free_.reserve(buffers_.size() + count);  // So that give never allocates.
  for (std::size_t i = count; i-- > 0;) {
    give(buffers_.emplace_back(Buffer{memory->data() + i * Buffer::capacity, region->local_key()}));
  }
  slabs_.push_back({std::move(*memory), std::move(*region)});
  return {};
}

bool BufferPool::grow() {
  if (buffers_.size() >= max_pool_buffers || Clock::now() < retry_at_) return false;
  Result<> added = add_slab(std::clamp(buffers_.size() / 2, smallest_slab, largest_slab));
  if (!added) added = add_slab(smallest_slab);
  if (added) return true;
  retry_at_ = Clock::now() + std::chrono::milliseconds(100);
  shortage_ = added.error();
  fall_back("buffer_pool", fmt::format("going on with only {} packet buffers: {}", buffers_.size(),
                                       shortage_.message));
  return false;
}

}  // namespace weft::lane
