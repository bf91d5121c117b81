#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "weft/error.hpp"
#include "weft/export.hpp"

namespace weft {

/// Names one endpoint. Pass it to peers by any means; whoever holds it may send to the endpoint.
struct Address {
  std::array<std::byte, 64> bytes{};

  bool operator==(const Address&) const = default;
};

/// The address for people: node, port and endpoint, without the secret part.
WEFT_API std::string describe(const Address& address);

/// A peer's index in an AddressTable.
using PeerId = std::uint64_t;

/// As a receive's source, anyone. As a completion's source, a sender that is not in the table.
inline constexpr PeerId any_peer = ~PeerId{0};

/// The peers that endpoints may name. An entry costs under 96 bytes and no device object.
/// Safe on any thread. It must outlive the endpoints that use it.
class WEFT_API AddressTable {
 public:
  AddressTable();
  AddressTable(const AddressTable&) = delete;
  AddressTable& operator=(const AddressTable&) = delete;
  ~AddressTable();

  /// Gives the lowest free index, so ids count up from 0 until one is removed. Refuses bytes that
  /// are no address or one of another protocol version.
  Result<PeerId> insert(const Address& address);

  /// Frees the index. Operations already started with it go on, and their completions name
  /// any_peer. This counts as a call on each endpoint that uses the table.
  Result<> remove(PeerId peer);

  std::optional<Address> lookup(PeerId peer) const;

  class Impl;
  Impl& impl() const { return *impl_; }

 private:
  std::unique_ptr<Impl> impl_;
};

}  // namespace weft
