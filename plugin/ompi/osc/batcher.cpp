#include "plugin/ompi/osc/batcher.hpp"

namespace weft::ompi {

bool Batcher::extends_last_run(std::uint64_t address, std::uint32_t size) {
  if (runs_.empty() || runs_.back().size != size) return false;
  RemoteBlocks& run = runs_.back();
  if (run.count == 1) run.stride = static_cast<std::int64_t>(address - run.address);
  if (run.address + run.count * static_cast<std::uint64_t>(run.stride) != address) return false;
  ++run.count;
  return true;
}

void Batcher::add(RemoteBuffer::Piece piece) {
  while (piece.size != 0) {
    if (piece.offset != offset_ + size_ || size_ == room_ || runs_.size() == max_batch_blocks) {
      finish();
      offset_ = piece.offset;
    }
    const auto size = static_cast<std::uint32_t>(std::min(piece.size, room_ - size_));
    if (!extends_last_run(piece.address, size)) runs_.push_back({piece.address, 0, size, 1});
    size_ += size;
    piece = {piece.address + size, piece.offset + size, piece.size - size};
  }
}

void Batcher::finish() {
  if (runs_.empty()) return;
  const auto part_of = [&](auto* array) { return array != nullptr ? array + offset_ : array; };
  transfer_.post([&](PeerId peer, void* context) {
    return Process::get().endpoint().batch(
        {peer, action_.operation, action_.type, transfer_.target().part().memory, runs_,
         part_of(action_.operands), part_of(action_.results), context, window_flags});
  });
  runs_.clear();
  size_ = 0;
}

}  // namespace weft::ompi
