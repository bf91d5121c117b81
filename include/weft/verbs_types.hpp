#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

#include "weft/export.hpp"

/// The names and numbers of an InfiniBand or RoCE fabric. Integers are in host byte order.
namespace weft::verbs {

enum class QpNumber : std::uint32_t {};  ///< Names a queue pair on its device; 24 bits.
enum class Psn : std::uint32_t {};       ///< A packet sequence number; 24 bits.
enum class QKey : std::uint32_t {};      ///< A UD queue pair takes only datagrams with its qkey.

/// The integer inside a QpNumber, Psn, QKey or other enumeration.
template <typename Enumeration>
constexpr auto raw(Enumeration value) {
  return static_cast<std::underlying_type_t<Enumeration>>(value);
}

/// The destination of every send to a multicast group.
inline constexpr QpNumber multicast_qp_number{0xFFFFFF};

/// Every UD receive starts with this much room for the global route header.
inline constexpr std::uint32_t grh_size = 40;

enum class QpType : std::uint8_t { rc, uc, ud, xrc_send, xrc_receive };

/// "RC", "UC", "UD", "XRC send" or "XRC receive".
WEFT_API std::string_view to_string(QpType type) noexcept;

/// The address of a port or multicast group, in network byte order.
struct Gid {
  std::array<std::uint8_t, 16> bytes = {};

  friend auto operator<=>(const Gid&, const Gid&) = default;
};

/// The GID written like an IPv6 address.
WEFT_API std::string to_string(const Gid& gid);

}  // namespace weft::verbs
