#include "core/protocol/atomic_execution.hpp"

#include "core/protocol/atomic.hpp"

namespace weft::protocol {
namespace {

/// Applies one operation to parts of a region, and holds its guard if it has one.
class Applier {
 public:
  Applier(AtomicOperation operation, AtomicType type, SharedMemory* guard)
      : operation_(operation), type_(type) {
    if (guard != nullptr) guard_ = std::unique_lock(*guard);
  }

  /// `buffers` are for the whole operation, of which this part starts at `offset`.
  void apply(std::span<std::byte> part, const AtomicBuffers& buffers, std::size_t offset) const {
    const auto at_offset = [&](auto* array) { return array != nullptr ? array + offset : array; };
    const AtomicBuffers own{part.data(), at_offset(buffers.operands), at_offset(buffers.comparands),
                            at_offset(buffers.results)};
    if (guard_) return apply_guarded(operation_, type_, part.size(), own);
    apply_atomic(operation_, type_, part.size() / atomic_element_size(operation_, type_), own);
  }

 private:
  AtomicOperation operation_;
  AtomicType type_;
  std::unique_lock<SharedMemory> guard_;
};

memory::Rights rights_for(AtomicOperation operation, bool fetches) {
  return {.read = fetches, .write = operation != AtomicOperation::read};
}

/// The operands, and then any comparands, end the payload.
AtomicBuffers buffers_of(const ArrivedAtomic& atomic) {
  const AtomicOperation operation = atomic.head.operation;
  const std::size_t size = atomic.ranges.size();
  const std::byte* operands = atomic.payload.last(atomic_payload_size(operation, size)).data();
  return {nullptr, operation != AtomicOperation::read ? operands : nullptr,
          compares(operation) ? operands + size : nullptr, atomic.results};
}

/// Calls `visit` with the place of each block. False as soon as one lies outside the region.
template <typename Visit>
bool visit_blocks(memory::Region& region, std::span<const RemoteBlocks> runs, Visit visit) {
  for (const RemoteBlocks& run : runs) {
    std::uint64_t address = run.address;
    for (std::uint32_t block = 0; block != run.count; ++block, address += run.stride) {
      const memory::Piece* piece = region.start_of(address, run.size);
      if (piece == nullptr) return false;
      visit(std::span(piece->place_of(address), run.size));
    }
  }
  return true;
}

}  // namespace

Status execute_atomic(RegionTable::Impl& regions, const ArrivedAtomic& atomic) {
  const TransferHeader& head = atomic.head;
  const auto lease =
      regions.lease(atomic.ranges.view(), rights_for(head.operation, head.reply_to != 0));
  if (!lease) return Status::access_denied;
  const AtomicBuffers buffers = buffers_of(atomic);
  std::size_t offset = 0;
  for (std::size_t i = 0; i != lease->memory.parts().size(); ++i) {
    const iovec part = lease->memory.parts()[i];
    Applier(head.operation, head.type, lease->guards.at(i))
        .apply({static_cast<std::byte*>(part.iov_base), part.iov_len}, buffers, offset);
    offset += part.iov_len;
  }
  return Status::ok;
}

Status execute_batch(RegionTable::Impl& regions, const ArrivedAtomic& batch) {
  const TransferHeader& head = batch.head;
  const RemoteRange& whole = batch.ranges.items[0];
  std::vector<RemoteBlocks> runs(
      (batch.payload.size() - atomic_payload_size(head.operation, whole.size)) /
      sizeof(RemoteBlocks));
  copy_bytes(runs.data(), batch.payload.data(), runs.size() * sizeof(RemoteBlocks));
  if (batch_size(runs, atomic_element_size(head.operation, head.type)) != whole.size) {
    return Status::protocol_error;
  }
  const memory::RegionLease lease =
      regions.lease_region(whole.key, rights_for(head.operation, head.reply_to != 0));
  if (lease.region == nullptr || !visit_blocks(*lease.region, runs, [](auto) {})) {
    return Status::access_denied;
  }
  const Applier applier(head.operation, head.type, lease.region->guard);
  const AtomicBuffers buffers = buffers_of(batch);
  std::size_t offset = 0;
  visit_blocks(*lease.region, runs, [&](std::span<std::byte> block) {
    applier.apply(block, buffers, offset);
    offset += block.size();
  });
  return Status::ok;
}

Status execute_word(RegionTable::Impl& regions, const WordAtomic& word, std::size_t size,
                    std::uint64_t& old) {
  const bool fetches = word.fetches != 0;
  const memory::RegionLease lease =
      regions.lease_region(word.key, rights_for(word.operation, fetches));
  const memory::Piece* piece =
      lease.region != nullptr ? lease.region->start_of(word.address, size) : nullptr;
  if (piece == nullptr) return Status::access_denied;
  Applier(word.operation, word.type, lease.region->guard)
      .apply({piece->place_of(word.address), size},
             {nullptr, bytes_of(word.operand).data(), bytes_of(word.comparand).data(),
              fetches ? reinterpret_cast<std::byte*>(&old) : nullptr},
             0);
  return Status::ok;
}

}  // namespace weft::protocol
