#include "core/verbs/gid.hpp"

#include <arpa/inet.h>
#include <endian.h>

#include <charconv>

namespace weft::verbs {

std::string to_string(const Gid& gid) {
  char text[INET6_ADDRSTRLEN] = {};
  ::inet_ntop(AF_INET6, gid.bytes.data(), text, sizeof text);
  return text;
}

std::uint64_t subnet_prefix(const Gid& gid) {
  return be64toh(to_ibv_gid(gid).global.subnet_prefix);
}

std::optional<std::uint32_t> ipv4_address(const Gid& gid) {
  const std::uint64_t lower = be64toh(to_ibv_gid(gid).global.interface_id);
  if (subnet_prefix(gid) != 0 || lower >> 32 != 0xFFFF) return std::nullopt;
  return static_cast<std::uint32_t>(lower);
}

Gid gid_of_ipv4(std::uint32_t address) {
  ibv_gid gid = {};
  gid.global.interface_id = htobe64(std::uint64_t{0xFFFF} << 32 | address);
  return to_gid(gid);
}

int gid_preference(const Gid& gid, ibv_gid_type type) {
  const auto ipv4 = ipv4_address(gid);
  const bool link_local = ipv4 ? *ipv4 >> 16 == 0xA9FE : subnet_prefix(gid) >> 54 == 0x3FA;
  return (type == IBV_GID_TYPE_ROCE_V2 ? 4 : 0) + (link_local ? 0 : 2) + (ipv4 ? 1 : 0);
}

std::optional<Gid> parse_gid(std::string_view text) {
  const std::string terminated(text);
  in_addr ipv4 = {};
  if (::inet_pton(AF_INET, terminated.c_str(), &ipv4) == 1)
    return gid_of_ipv4(be32toh(ipv4.s_addr));
  Gid gid;
  if (::inet_pton(AF_INET6, terminated.c_str(), gid.bytes.data()) == 1) return gid;
  return std::nullopt;
}

std::optional<GidRange> GidRange::parse(std::string_view text) {
  const std::size_t slash = text.find('/');
  const auto first = parse_gid(text.substr(0, slash));
  if (!first) return std::nullopt;
  if (slash == std::string_view::npos) return GidRange{*first, 128};
  const unsigned skipped = text.find(':') == std::string_view::npos ? 96 : 0;
  unsigned bits = 0;
  const char* end = text.data() + text.size();
  const auto read = std::from_chars(text.data() + slash + 1, end, bits);
  if (read.ec != std::errc{} || read.ptr != end || bits > 128 - skipped) return std::nullopt;
  return GidRange{*first, skipped + bits};
}

bool GidRange::contains(const Gid& gid) const {
  for (unsigned bit = 0; bit < prefix_bits; ++bit) {
    if (((gid.bytes[bit / 8] ^ first.bytes[bit / 8]) & 0x80 >> bit % 8) != 0) return false;
  }
  return true;
}

}  // namespace weft::verbs
