#pragma once

// Tests of the public API. They run on the in-band engine, and also on librdmacm where
// WEFT_TEST_RDMA_ADDRESS holds the IP address of a local RDMA port with a kernel behind it.

#include <memory>

#include "tests/unit/cm/expectations.hpp"
#include "weft/cm.hpp"

namespace weft::cm {

using namespace std::chrono_literals;
using namespace weft::testing;

/// A little registered memory, and the sends and receives that use it.
class Mailbox {
 public:
  explicit Mailbox(ibv_pd* protection_domain);

  void post_receive(ibv_qp* qp, ibv_srq* srq = nullptr);
  /// Returns once the send has completed. UD takes its destination from `event`.
  void send(ibv_qp* qp, std::string_view text, const Event* event = nullptr,
            std::uint32_t srq_number = 0);
  /// The text of the next arrival, or "nothing" at the limit.
  std::string receive(ibv_cq* queue, std::chrono::milliseconds limit = 60s);

 private:
  static constexpr std::size_t slot_size = 128;
  std::vector<char> memory_ = std::vector<char>(2 * slot_size);
  std::unique_ptr<ibv_mr, int (*)(ibv_mr*)> region_;
  std::size_t offset_ = 0;
};

/// A server's and a client's channel.
class Ends : public ::testing::TestWithParam<Engine> {
 protected:
  bool is_in_band() const { return GetParam() == Engine::in_band; }
  /// Any port, of the host address that the engine needs.
  Address local() const;
  bool has_xrc();

  void listen(const IdOptions& options = {});
  /// A client id that has resolved the listener.
  Id resolve(const IdOptions& options = {});
  Id next_request();
  /// Accepts a request that has its QP, and takes the `established` of both sides.
  void accept(Id& passive);
  /// Fills `near` and `far` with an established connection.
  void connect(const IdOptions& options = {});

  Channel server = value_of(Channel::open({.engine = GetParam()}));
  Channel client = value_of(Channel::open({.engine = GetParam()}));
  Id listener;
  Id near;
  Id far;
};

std::vector<Engine> engines_to_test();

#define WEFT_ON_EACH_ENGINE(Suite)                                          \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::ValuesIn(engines_to_test()), \
                           [](const auto& test) { return test.index == 0 ? "InBand" : "Rdmacm"; })

}  // namespace weft::cm
