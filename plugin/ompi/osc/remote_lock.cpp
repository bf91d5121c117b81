#include "plugin/ompi/osc/remote_lock.hpp"

#include <mutex>

namespace weft::ompi {
namespace {

constexpr std::uint64_t one_reader = 1;
constexpr std::uint64_t the_writer = std::uint64_t{1} << 63;

}  // namespace

void RemoteLock::lock(bool exclusive) {
  if (exclusive) {
    while (apply(AtomicOperation::swap_if_equal, the_writer) != 0) weft_host_progress();
    return;
  }
  // A reader that meets a writer stays counted, so that it comes before the next one.
  std::uint64_t seen = apply(AtomicOperation::sum, one_reader);
  while ((seen & the_writer) != 0) {
    weft_host_progress();
    seen = apply(AtomicOperation::read, 0);
  }
}

void RemoteLock::unlock(bool exclusive) {
  apply(AtomicOperation::sum, -(exclusive ? the_writer : one_reader));
}

/// Gives the old value. A swap expects 0.
std::uint64_t RemoteLock::apply(AtomicOperation operation, std::uint64_t operand) {
  std::uint64_t unlocked = 0;
  std::uint64_t old = 0;
  const std::size_t offset = static_cast<std::size_t>(word_) * sizeof old;
  if (SharedMemory* shared = target_.shared()) {
    const auto bytes = [](std::uint64_t& word) { return reinterpret_cast<std::byte*>(&word); };
    const std::lock_guard guard(*shared);
    apply_guarded(operation, AtomicType::uint64, sizeof old,
                  {words_in(*shared) + offset, bytes(operand), bytes(unlocked), bytes(old)});
    return old;
  }
  const std::array<iovec, 3> words = {
      {{&operand, sizeof operand}, {&unlocked, sizeof unlocked}, {&old, sizeof old}}};
  const RemoteRange range{offset, sizeof old, target_.part().locks};
  target_.run([&](PeerId peer, void* context) {
    return Process::get().endpoint().atomic({.peer = peer,
                                             .operation = operation,
                                             .operands = {&words[0], 1},
                                             .comparands = {&words[1], 1},
                                             .results = {&words[2], 1},
                                             .ranges = {&range, 1},
                                             .context = context,
                                             .flags = window_flags});
  });
  return old;
}

}  // namespace weft::ompi
