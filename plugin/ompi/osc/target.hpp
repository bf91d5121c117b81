#pragma once

#include <atomic>
#include <optional>

#include "plugin/ompi/process.hpp"

namespace weft::ompi {

class Targets;

/// What a rank tells the others of its part of a window.
struct WindowPart {
  RegionKey memory = 0;
  RegionKey locks = 0;
  std::uint64_t size = 0;  ///< Unlimited in a dynamic window, whose owner checks each access.
  std::uint64_t unit = 0;  ///< 0 if the rank could not make its part.
};

/// How every operation on a window is started.
inline constexpr Flags window_flags = Flags::report | Flags::as_receipt | Flags::unordered;

enum class LockMode : std::uint8_t { none, unchecked, shared, exclusive };

/// A rank of a window that this process has used. It is the context of those operations on it that
/// need nothing of their own. Safe on any thread.
class Target final : public Completer {
 public:
  /// What this process reaches with loads and stores.
  struct Mapped {
    SharedMemory* shared = nullptr;  ///< It guards the atomics, and ends with the lock words.
    std::optional<std::byte*> memory = {};
  };

  Target(Targets& targets, int rank, const WindowPart& part, const Mapped& mapped);
  ~Target() = default;

  PeerId peer() const { return peer_; }
  const WindowPart& part() const { return part_; }
  /// Null if the rank is on another node.
  SharedMemory* shared() const { return mapped_.shared; }
  bool is_mapped() const { return mapped_.memory.has_value(); }
  /// Only if it is mapped.
  std::byte* place_of(std::uint64_t address) const {
    return reinterpret_cast<std::byte*>(
        reinterpret_cast<std::uintptr_t>(mapped_.memory.value_or(nullptr)) + address);
  }
  /// PassiveEpochs' record of this process's lock on it.
  std::atomic<LockMode>& lock_mode() { return lock_mode_; }

  /// Begins one operation by `start(peer, context)`. A flush waits for it.
  template <typename Start>
  [[gnu::always_inline]] void post(Start start) {
    begin();
    const Status status = Process::get().insist([&] { return start(peer_, context()); });
    if (status != Status::ok) end(status, {});
  }
  /// Runs one such operation, and waits for it alone. Throws if it fails.
  template <typename Start>
  void run(Start start) {
    const Status status = Waiter().run([&](void* context) { return start(peer_, context); });
    if (status != Status::ok) throw_failure(status);
  }

  /// These bracket anything else that a flush must wait for. An error is kept for that flush.
  void begin();
  void finish(int code);
  bool is_idle() const { return unfinished_ == 0; }
  int error_code(Status status) const;

 private:
  void end(Status status, const Receipt& receipt) override;
  [[noreturn]] void throw_failure(Status status) const;

  Targets& targets_;
  int rank_;
  PeerId peer_;
  WindowPart part_;
  Mapped mapped_;
  std::atomic<std::uint32_t> unfinished_{0};
  std::atomic<LockMode> lock_mode_{LockMode::none};
};

}  // namespace weft::ompi
