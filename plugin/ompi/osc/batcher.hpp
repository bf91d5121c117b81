#pragma once

#include <vector>

#include "plugin/ompi/osc/transfer.hpp"

namespace weft::ompi {

/// Gathers a transfer's pieces into as few of the endpoint's batches as hold them.
class Batcher {
 public:
  /// The arrays hold the transfer's packed bytes. Either may be null.
  struct Action {
    AtomicOperation operation;
    AtomicType type;
    const std::byte* operands;
    std::byte* results;

    /// The whole elements that fit a batch, in bytes.
    std::size_t longest_part() const {
      return max_batch_size - max_batch_size % atomic_element_size(operation, type);
    }
  };

  Batcher(Transfer& transfer, const Action& action)
      : transfer_(transfer), action_(action), room_(action.longest_part()) {}

  /// Pieces come in order, and hold whole elements.
  void add(RemoteBuffer::Piece piece);
  /// Posts what has been added.
  void finish();

 private:
  bool extends_last_run(std::uint64_t address, std::uint32_t size);

  Transfer& transfer_;
  Action action_;
  std::size_t room_;
  std::vector<RemoteBlocks> runs_;
  std::size_t offset_ = 0;
  std::size_t size_ = 0;
};

}  // namespace weft::ompi
