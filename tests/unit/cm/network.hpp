#pragma once

#include <functional>
#include <map>
#include <memory>
#include <random>

#include "core/cm/in_band_engine.hpp"
#include "tests/unit/cm/expectations.hpp"

namespace weft::cm {

using namespace std::chrono_literals;
using namespace weft::testing;

struct Faults {
  double loss = 0;
  double duplication = 0;
  Duration jitter = {};  ///< The most that a packet is delayed; more than zero reorders.
};

/// Engines joined by a faulty network, in virtual time.
class Network {
 public:
  struct Packet {
    PeerKey from;
    PeerKey to;
    Mad mad;
  };

  explicit Network(const Faults& faults = {}, std::uint64_t seed = 1)
      : faults_(faults), random_(seed) {}

  InBandEngine& add(PeerKey key, ibv_mtu mtu = IBV_MTU_4096, Duration patience = 5min);
  void remove(PeerKey key) { engines_.erase(key); }
  InBandEngine& operator[](PeerKey key) { return *engines_.at(key); }
  static Remote remote(PeerKey key);

  /// Delivers packets and time-outs until nothing is left to happen within `duration`.
  void run_for(Duration duration);
  /// Takes a packet out of the network, to be delivered by hand or never.
  Packet take(std::size_t index);
  void deliver(const Packet& packet);
  std::size_t in_flight() const { return in_flight_.size(); }
  bool chance(double probability) { return std::bernoulli_distribution(probability)(random_); }

  Time now;
  /// Every packet sent, lost or not.
  std::vector<Packet> history;
  /// If set, takes every event as it occurs.
  std::function<void(PeerKey, const InBandEvent&)> on_event;

 private:
  void send(const Packet& packet);
  void dispatch(PeerKey key);

  Faults faults_;
  std::mt19937_64 random_;
  std::map<PeerKey, std::unique_ptr<InBandEngine>> engines_;
  std::multimap<Time, Packet> in_flight_;
};

inline ConnectOptions offer(std::uint32_t qp_number, std::string_view text = {}) {
  return {.private_data = as_data(text), .qp_number = QpNumber{qp_number}};
}

/// The engine's next event, which must be of this kind.
InBandEvent next_event(InBandEngine& engine, EventKind kind);

}  // namespace weft::cm
