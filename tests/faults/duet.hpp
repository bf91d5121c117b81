#pragma once

#include "tests/faults/job.hpp"

namespace weft::faults {

inline constexpr RegionKey replay_key = 1;
inline constexpr std::size_t replay_window = 300'000;

/// Two endpoints in one process, so that a test can step them by turns.
class Duet {
 public:
  explicit Duet(const Process& me) {
    for (Talker* side : {&a, &b}) {
      side->settings = me.settings;
      side->settings.connect_after = 1;
      EXPECT_TRUE(side->open());
    }
    a.addresses().insert(b.endpoint().address()).value();
    b.addresses().insert(a.endpoint().address()).value();
    b.regions.expose({window.data(), window.size(), true, true, 0, replay_key}).value();
  }
  Duet(const Duet&) = delete;
  ~Duet() { EXPECT_TRUE(b.regions.withdraw(replay_key)); }

  void step(int count) {
    std::array<Completion, 0> none;
    for (int i = 0; i < count; ++i) (i % 2 == 0 ? b : a).endpoint().poll(none);
  }
  Completion succeed(Talker& side, Request& request) {
    side.poll_until([&] { return (&side == &a ? b : a).poll(), request.outcome.has_value(); });
    return side.succeed(request);
  }
  void connect() {
    const auto on_connections = [](Talker& side) {
      return side.statistics().lane(Lane::rc).messages + side.statistics().lane(Lane::xrc).messages;
    };
    for (const auto& [from, to] : {std::pair{&a, &b}, {&b, &a}}) {
      for (const std::uint64_t before = on_connections(*from); on_connections(*from) == before;) {
        Request& received = to->receive(0, 8);
        succeed(*from, from->send(0, 8, 0, Flags::confirm));
        succeed(*to, received);
      }
    }
  }

  Bytes window = Bytes(replay_window);
  Talker a;
  Talker b;
};

}  // namespace weft::faults
