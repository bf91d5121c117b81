// Endpoints are named by Weft's own addresses, unless the caller gives a node or a service or asks
// for socket addresses; see name_service.hpp for what those stand for.
#include <fmt/core.h>

#include <cstdlib>
#include <cstring>
#include <new>
#include <optional>

#include "plugin/ofi/info.hpp"
#include "plugin/ofi/socket_address.hpp"
#include "weft/address.hpp"

namespace weft::ofi {
namespace {

tl::unexpected<Error> address_refusal(std::string reason) {
  return tl::unexpected(Error{Status::invalid_argument, std::move(reason)});
}

/// fi_freeinfo frees the copy.
void store_address(const void* bytes, std::size_t size, void*& address, std::size_t& length) {
  address = std::malloc(size);
  if (address == nullptr) throw std::bad_alloc();
  std::memcpy(address, bytes, size);
  length = size;
}

Result<> fill_native_addresses(fi_info& offer, const fi_info& hints) {
  // An endpoint's address is made when it is enabled; until then, zeros stand for it.
  const Address any;
  if (hints.src_addr != nullptr &&
      (hints.src_addrlen != sizeof any || std::memcmp(hints.src_addr, &any, sizeof any) != 0)) {
    return address_refusal("src_addr cannot be chosen unless it is a socket address");
  }
  store_address(&any, sizeof any, offer.src_addr, offer.src_addrlen);
  if (hints.dest_addr == nullptr) return {};
  if (hints.dest_addrlen != sizeof any) return address_refusal("dest_addr is not a Weft address");
  store_address(hints.dest_addr, sizeof any, offer.dest_addr, offer.dest_addrlen);
  return {};
}

/// One end: by name if the query names it, and otherwise from the hints.
Result<std::optional<SocketAddress>> socket_end(const Query& query, bool named, int family,
                                                const void* hint, std::size_t hint_size) {
  if (named) {
    return SocketAddress::resolve(query.node, query.service, family, query.flags);
  }
  if (hint == nullptr) return std::nullopt;
  const auto address = SocketAddress::from_bytes(hint, hint_size);
  if (!address || (family != AF_UNSPEC && address->family() != family)) {
    return address_refusal("src_addr or dest_addr does not fit addr_format, or the other address");
  }
  return address;
}

Result<> fill_socket_addresses(fi_info& offer, const Query& query) {
  const fi_info& hints = *query.hints;
  const bool named = query.node != nullptr || query.service != nullptr;
  const bool names_source = named && ((query.flags & FI_SOURCE) != 0 || query.node == nullptr);
  int family = SocketAddress::family_of(hints.addr_format);

  auto source = socket_end(query, names_source, family, hints.src_addr, hints.src_addrlen);
  if (!source) return tl::unexpected(source.error());
  if (*source) family = (*source)->family();
  const auto destination =
      socket_end(query, named && !names_source, family, hints.dest_addr, hints.dest_addrlen);
  if (!destination) return tl::unexpected(destination.error());

  const SocketAddress own = *source        ? **source
                            : *destination ? (*destination)->local_end()
                                           : SocketAddress::wildcard(family);
  offer.addr_format = own.format();
  store_address(own.get(), own.size(), offer.src_addr, offer.src_addrlen);
  if (*destination) {
    store_address((*destination)->get(), own.size(), offer.dest_addr, offer.dest_addrlen);
  }
  // Finding a message's source means asking every peer for its address on insertion.
  offer.caps &= ~FI_SOURCE | hints.caps | hints.rx_attr->caps;
  return {};
}

}  // namespace

Result<> fill_addresses(fi_info& offer, const Query& query) {
  const std::uint32_t format = query.hints->addr_format;
  if (format != FI_FORMAT_UNSPEC && !is_socket_format(format)) {
    return address_refusal(fmt::format(
        "addr_format {} is neither FI_FORMAT_UNSPEC nor one of IP socket addresses", format));
  }
  const bool native =
      format == FI_FORMAT_UNSPEC && query.node == nullptr && query.service == nullptr;
  return native ? fill_native_addresses(offer, *query.hints) : fill_socket_addresses(offer, query);
}

}  // namespace weft::ofi
