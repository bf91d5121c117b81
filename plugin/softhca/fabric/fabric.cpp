#include "plugin/softhca/fabric/fabric.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace weft::soft {
namespace {

constexpr std::uint64_t fabric_size = std::uint64_t{32} << 30;
constexpr std::uint64_t smallest_block = 4096;
constexpr std::uint64_t layout_version = 2;
constexpr std::uint64_t layout_mark = (layout_version << 48) | sizeof(Fabric);

bool map_fabric(int descriptor) {
  void* base =
      mmap(nullptr, fabric_size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, descriptor, 0);
  if (base == MAP_FAILED) return false;
  madvise(base, fabric_size, MADV_DONTDUMP);
  fabric_base = static_cast<std::byte*>(base);
  return true;
}

std::uint64_t take_fresh_memory(std::uint64_t size) {
  const std::uint64_t offset = (fabric().used_bytes + smallest_block - 1) & ~(smallest_block - 1);
  if (size > fabric_size - offset) return 0;
  fabric().used_bytes = offset + size;
  return offset;
}

}  // namespace

int create_fabric(const Configuration& configuration) {
  const int descriptor = memfd_create("weft-soft-fabric", MFD_CLOEXEC);
  if (descriptor < 0) return -1;
  if (ftruncate(descriptor, fabric_size) != 0 || !map_fabric(descriptor)) {
    const int cause = errno;
    close(descriptor);
    errno = cause;
    return -1;
  }
  Fabric& shared = fabric();
  shared.layout = layout_mark;
  shared.launcher = getpid();
  shared.configuration = configuration;
  shared.faults.process_queue_pairs = unlimited;
  shared.faults.node_queue_pairs = unlimited;
  shared.mutex.initialise();
  shared.used_bytes = sizeof(Fabric);
  return descriptor;
}

bool add_device(std::uint32_t node, const char* name, std::span<const PortSettings> ports) {
  Fabric& shared = fabric();
  if (shared.ports.count + ports.size() > max_ports) return false;
  const std::uint32_t index = shared.devices.count++;
  Device& device = shared.devices[index];
  std::snprintf(device.name.data(), device.name.size(), "%s", name);
  device.node = node;
  device.first_port = shared.ports.count;
  device.queues = {take_fresh_memory(queue_slots * sizeof(QueueRecord))};
  for (const PortSettings& settings : ports) {
    const auto on_node = [&](const Port& other) { return other.node == node; };
    const auto ordinal = std::count_if(shared.ports.begin(), shared.ports.end(), on_node);
    Port& port = shared.ports[shared.ports.count];
    static_cast<PortSettings&>(port) = settings;
    port.index = shared.ports.count++;
    port.device = index;
    port.node = node;
    port.number = ++device.port_count;
    port.ordinal = ordinal;
    port.active = !settings.starts_down;
  }
  return static_cast<bool>(device.queues);
}

const char* attach_fabric() {
  if (fabric_base != nullptr) return nullptr;
  const char* path = std::getenv(fabric_variable);
  if (path == nullptr)
    return "there is no software fabric here; start the program with `weft soft`";
  const int descriptor = open(path, O_RDWR | O_CLOEXEC);
  if (descriptor < 0) return "the software fabric has ended, or belongs to another user";
  std::uint64_t layout = 0;
  const bool matches = pread(descriptor, &layout, sizeof layout, 0) > 0 && layout == layout_mark;
  const bool mapped = matches && map_fabric(descriptor);
  close(descriptor);
  if (!matches) return "the software fabric was made by another version of `weft soft`";
  return mapped ? nullptr : "cannot map the software fabric, which needs 32 GiB of `ulimit -v`";
}

std::uint64_t allocate_block(const Process& owner, std::size_t size) {
  const std::uint32_t size_class = std::bit_width(std::max<std::size_t>(size, smallest_block) - 1);
  auto& blocks = fabric().blocks;
  Block* block = std::find_if(blocks.begin(), blocks.end(), [&](const Block& candidate) {
    return candidate.size_class == size_class && candidate.owner == 0;
  });
  if (block == blocks.end()) {
    if (blocks.full()) return 0;
    block->size_class = size_class;
    block->offset = take_fresh_memory(std::uint64_t{1} << size_class);
    if (block->offset == 0) return 0;
    ++blocks.count;
  }
  block->owner = owner.index + 1;
  return block->offset;
}

void free_blocks(const Process& owner, std::optional<std::uint64_t> only_offset) {
  for (Block& block : fabric().blocks) {
    if (block.owner != owner.index + 1 || (only_offset && block.offset != *only_offset)) continue;
    std::byte* start = fabric_base + block.offset;
    const std::size_t size = std::size_t{1} << block.size_class;
    // Where pages are larger than blocks, the kernel would round the range up.
    const std::size_t page = getpagesize();
    const bool whole_pages = block.offset % page == 0 && size % page == 0;
    if (!whole_pages || madvise(start, size, MADV_REMOVE) != 0) std::memset(start, 0, size);
    block.owner = 0;
    if (only_offset) return;
  }
}

}  // namespace weft::soft
