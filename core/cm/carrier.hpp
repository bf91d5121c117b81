#pragma once

#include "core/cm/in_band_engine.hpp"
#include "weft/cm_address.hpp"

namespace weft::cm {

/// What takes an in-band channel's MADs to its peers. The cookie in an address is the peer's key.
class Carrier {
 public:
  Carrier(const Carrier&) = delete;
  Carrier& operator=(const Carrier&) = delete;
  virtual ~Carrier() = default;

  InBandEngine& engine() { return engine_; }
  const verbs::Port& port() const { return engine_.port(); }
  /// With port 0.
  const Address& address() const { return address_; }

  /// Makes sure that MADs can be sent to `peer`.
  virtual Result<Remote> reach(const Address& peer) = 0;
  /// Of a peer that the engine knows.
  virtual Address address_of(PeerKey peer) const = 0;

 protected:
  explicit Carrier(InBandOptions options)
      : address_{.host = options.port.gid, .lid = options.port.lid, .cookie = options.self},
        engine_(std::move(options)) {}

  Address address_;
  InBandEngine engine_;
};

}  // namespace weft::cm
