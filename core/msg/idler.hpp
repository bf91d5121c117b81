#pragma once

#include <atomic>
#include <cstdint>

namespace weft::msg {

/// Yields the processor after many fruitless polls, sooner when others are waiting for it.
///
/// The count is for the whole process, because an MPI library polls its idle endpoints along with
/// the busy one. Threads may lose each other's updates, which only shifts a yield.
class Idler {
 public:
  static void on_work() { fruitless_.store(0, std::memory_order_relaxed); }
  /// True if it is time to yield.
  static bool on_nothing() {
    const std::uint32_t count = fruitless_.load(std::memory_order_relaxed) + 1;
    fruitless_.store(count, std::memory_order_relaxed);
    return (count & (limit_.load(std::memory_order_relaxed) - 1)) == 0;
  }
  /// The polls since the last one that found work.
  static std::uint32_t fruitless() { return fruitless_.load(std::memory_order_relaxed); }
  static void yield();

 private:
  static constexpr std::uint32_t most_polls = 512;

  static inline std::atomic<std::uint32_t> fruitless_{0};
  static inline std::atomic<std::uint32_t> limit_{most_polls};  ///< A power of two.
};

}  // namespace weft::msg
