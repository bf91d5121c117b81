#include "core/lane/address.hpp"

#include <arpa/inet.h>

#include <algorithm>

#include "core/base/bytes.hpp"
#include "core/base/error.hpp"

namespace weft::lane {

bool EndpointAddress::well_formed() const {
  const bool mtu_valid = mtu_log2 == 0 || (mtu_log2 >= 9 && mtu_log2 <= 12);
  return magic == expected_magic && version == protocol_version && mtu_valid &&
         (queue_pair | second_queue_pair) < (1U << 24) && endpoint != 0;
}

Result<EndpointAddress> decode(const Address& address) {
  const auto decoded = load<EndpointAddress>(address.bytes.data());
  if (decoded.magic == EndpointAddress::expected_magic && decoded.version != protocol_version) {
    return fail(Status::protocol_error,
                "the peer speaks version {} of Weft's protocol and this process version {}; "
                "install the same Weft release on every node",
                decoded.version, protocol_version);
  }
  if (!decoded.well_formed()) {
    return fail(Status::invalid_argument,
                "these bytes are not the address of a Weft endpoint; check that every rank uses "
                "the weft provider");
  }
  return decoded;
}

Address encode(const EndpointAddress& address) {
  Address encoded;
  store(encoded.bytes.data(), address);
  return encoded;
}

namespace {

std::string describe_place(const EndpointAddress& address) {
  if (!address.has_port()) return fmt::format("on node {:016x}", address.node);
  constexpr std::array<std::uint8_t, 12> ipv4_prefix = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  const bool is_ipv4 = std::equal(ipv4_prefix.begin(), ipv4_prefix.end(), address.gid.begin());
  std::array<char, INET6_ADDRSTRLEN> text{};
  ::inet_ntop(is_ipv4 ? AF_INET : AF_INET6, &address.gid[is_ipv4 ? ipv4_prefix.size() : 0],
              text.data(), text.size());
  if (address.is_roce()) return fmt::format("at {}", text.data());
  return fmt::format("at LID {}, GID {}", address.lid, text.data());
}

}  // namespace

std::string describe(const EndpointAddress& address) {
  return fmt::format("process {} {}, endpoint {:016x}", address.process, describe_place(address),
                     address.endpoint);
}

}  // namespace weft::lane

std::string weft::describe(const Address& address) {
  const auto decoded = lane::decode(address);
  return decoded ? lane::describe(*decoded) : "an invalid address";
}
