#include <netdb.h>

#include <algorithm>
#include <charconv>

#include "core/cm/rdmacm.hpp"
#include "weft/cm_address.hpp"

namespace weft::cm {
namespace {

constexpr std::string_view in_band_scheme = "weft:";

template <typename Number>
bool read_number(std::string_view text, Number& number, int base) {
  const auto read = std::from_chars(text.data(), text.data() + text.size(), number, base);
  return read.ec == std::errc{} && read.ptr == text.data() + text.size();
}

std::string_view take_field(std::string_view& text) {
  const std::string_view field = text.substr(0, text.find('/'));
  text.remove_prefix(std::min(field.size() + 1, text.size()));
  return field;
}

Result<Address> parse_in_band(std::string_view whole) {
  std::string_view text = whole.substr(in_band_scheme.size());
  Address address;
  std::uint32_t qp_number = 0;
  const auto gid = verbs::parse_gid(take_field(text));
  if (!gid || !read_number(take_field(text), address.lid, 10) ||
      !read_number(take_field(text), qp_number, 10) || qp_number >> 24 != 0 ||
      !read_number(take_field(text), address.cookie, 16) || address.cookie == 0 ||
      !read_number(text, address.port, 10)) {
    return fail(Status::invalid_argument, "'{}' is not of the form weft:GID/LID/QPN/COOKIE/PORT",
                whole);
  }
  address.host = *gid;
  address.qp_number = verbs::QpNumber{qp_number};
  return address;
}

Result<verbs::Gid> look_up_host(const std::string& name) {
  if (const auto gid = verbs::parse_gid(name)) return *gid;
  addrinfo* first = nullptr;
  if (const int error = ::getaddrinfo(name.c_str(), nullptr, nullptr, &first)) {
    return fail(Status::not_found, "cannot find host '{}': {}", name, ::gai_strerror(error));
  }
  const verbs::Handle<addrinfo, ::freeaddrinfo> list(first);
  // RoCE ports more often have IPv4 addresses.
  const addrinfo* chosen = first;
  while (chosen != nullptr && chosen->ai_family != AF_INET) chosen = chosen->ai_next;
  return address_of((chosen != nullptr ? chosen : first)->ai_addr).host;
}

}  // namespace

Result<Address> Address::parse(std::string_view text, std::uint16_t default_port) {
  if (text.starts_with(in_band_scheme) && text.find('/') != std::string_view::npos) {
    return parse_in_band(text);
  }
  Address address{.port = default_port};
  std::string_view host = text;
  const std::size_t colon = text.rfind(':');
  const bool has_port = text.starts_with('[') ? text.find("]:") != std::string_view::npos
                                              : std::ranges::count(text, ':') == 1;
  if (has_port) {
    host = text.substr(0, colon);
    if (!read_number(text.substr(colon + 1), address.port, 10)) {
      return fail(Status::invalid_argument, "the port in '{}' is not a number from 0 to 65535",
                  text);
    }
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (host.empty() || host.find_first_of("[]/ ") != std::string_view::npos) {
    return fail(Status::invalid_argument, "'{}' is not of the form HOST or HOST:PORT", text);
  }
  if (auto found = verbs::move_into(address.host, look_up_host(std::string(host))); !found) {
    return fail(found);
  }
  return address;
}

bool Address::is_any_host() const { return host == verbs::Gid{} || host == verbs::gid_of_ipv4(0); }

bool Address::is_multicast() const {
  const auto ipv4 = verbs::ipv4_address(host);
  return ipv4 ? *ipv4 >> 28 == 0xE : host.bytes[0] == 0xFF;
}

std::string to_string(const Address& address) {
  const bool is_ipv4 = verbs::ipv4_address(address.host).has_value();
  const auto& bytes = address.host.bytes;
  std::string host = is_ipv4
                         ? fmt::format("{}.{}.{}.{}", bytes[12], bytes[13], bytes[14], bytes[15])
                         : to_string(address.host);
  if (address.is_in_band()) {
    return fmt::format("{}{}/{}/{}/{:016x}/{}", in_band_scheme, host, address.lid,
                       raw(address.qp_number), address.cookie, address.port);
  }
  if (address.port == 0) return host;
  return is_ipv4 ? fmt::format("{}:{}", host, address.port)
                 : fmt::format("[{}]:{}", host, address.port);
}

}  // namespace weft::cm
