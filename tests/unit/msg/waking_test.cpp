// Workers with no service thread, so that only a peer's wake-up can raise an event.
#include <poll.h>

#include "core/msg/worker.hpp"
#include "tests/unit/msg/cluster.hpp"

namespace weft::test {
namespace {

class Waking : public OnEachLane {
 protected:
  struct Side {
    Side(AddressTable& addresses, const Settings& settings)
        : worker({&addresses, &regions}, settings, {[] {}, [](Time) { return true; }, [] {}}) {
      EXPECT_TRUE(worker.open());
      addresses.insert(lane::encode(worker.transport().address())).value();
    }
    void serve() {
      worker.transport().note_readable();
      worker.want_tick();
      worker.progress();
    }
    bool has_event() {
      std::vector<pollfd> descriptors;
      for (const int one : worker.transport().descriptors()) descriptors.push_back({one, POLLIN});
      return ::poll(descriptors.data(), descriptors.size(), 0) > 0;
    }

    RegionTable regions;
    msg::Worker worker;
  };

  void start_sum() {
    const iovec operand{&one_, sizeof one_};
    const RemoteRange range{0, sizeof sum_, 1};
    ASSERT_EQ(origin_.worker.initiator().atomic(*origin_.worker.find(1),
                                                {.operands = {&operand, 1}, .ranges = {&range, 1}}),
              Status::ok);
  }
  void serve_until(const std::function<bool()>& done, bool serves_target) {
    const Time deadline = Clock::now() + std::chrono::seconds(60);
    while (!done()) {
      ASSERT_LT(Clock::now(), deadline);
      origin_.serve();
      if (serves_target) target_.serve();
    }
  }
  void finish_sum() {
    Completion completion;
    serve_until(
        [&] {
          return origin_.worker.completions().take({&completion, 1}, Queues::both) != 0;
        },
        true);
  }

  std::uint64_t one_ = 1;
  std::uint64_t sum_ = 0;
  AddressTable addresses_;
  Side origin_{addresses_, settings()};
  Side target_{addresses_, settings()};
};
INSTANTIATE_TEST_SUITE_P(Lanes, Waking, each_lane(), lane_name);

TEST_P(Waking, ARequestThatStaysUnansweredRaisesAnEventAtItsTargetEachTime) {
  ASSERT_TRUE(target_.regions.expose({&sum_, sizeof sum_, true, true, 0, 1}));
  for (int round = 0; round < 40; ++round) {  // Makes the connection.
    start_sum();
    finish_sum();
  }
  for (int round = 0; round < 3; ++round) {
    serve_until([&] { return !target_.has_event(); }, true);
    start_sum();
    serve_until([&] { return target_.has_event(); }, false);
    finish_sum();
  }
  EXPECT_EQ(sum_, 43U);
}

}  // namespace
}  // namespace weft::test
