#pragma once

#include <array>

#include "plugin/ompi/osc/target.hpp"

namespace weft::ompi {

/// A readers-writer lock in one word of a target, taken with atomics. The word counts the readers,
/// and has its top bit set while a writer holds it. Readers never wait for a writer that only
/// waits itself, since they may be what the present holders depend on.
class RemoteLock {
 public:
  enum class Word : std::uint8_t { window, accumulate };
  /// What each rank exposes as WindowPart::locks.
  using Words = std::array<std::uint64_t, 2>;

  static std::byte* words_in(const SharedMemory& shared) {
    return shared.data() + shared.size() - sizeof(Words);
  }

  RemoteLock(Target& target, Word word) : target_(target), word_(word) {}

  void lock(bool exclusive);
  void unlock(bool exclusive);

 private:
  std::uint64_t apply(AtomicOperation operation, std::uint64_t operand);

  Target& target_;
  Word word_;
};

}  // namespace weft::ompi
