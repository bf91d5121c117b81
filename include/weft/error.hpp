#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// Declared first, so that the compiler reports a Result that is dropped.
#ifndef TL_EXPECTED_HPP
namespace tl {
template <class T, class E>
class [[nodiscard]] expected;
}  // namespace tl
#endif

#include <tl/expected.hpp>

#include "weft/export.hpp"

namespace weft {

/// The outcome of an operation. Values are part of the API and of the wire format: only append.
enum class Status : std::uint8_t {
  ok,
  again,             ///< No room just now: make progress, then repeat the call.
  invalid_argument,  ///< The call, setting or address is malformed.
  invalid_state,     ///< The call is not allowed in the object's present state.
  unsupported,       ///< The device, host or engine lacks the feature.
  not_found,         ///< No such device, file, entry or waiting message.
  no_resources,      ///< Memory, locked memory or a device object ran out.
  in_use,            ///< The name, port, key or object is taken.
  too_large,         ///< More data than the operation can carry.
  truncated,         ///< The message was longer than the receive buffer.
  cancelled,
  access_denied,  ///< A key, range or right did not allow the access.
  unreachable,    ///< No lane or route leads to the peer.
  refused,        ///< The peer rejected the connection.
  timed_out,
  peer_failed,  ///< The peer died, closed its endpoint or stopped answering.
  protocol_error,
  device_error,
  system_error,
};

/// The status as a few lower-case words.
WEFT_API std::string_view to_string(Status status) noexcept;

/// Why a call failed. The message names the cause, the peer or device, and the remedy.
struct Error {
  Status status = Status::system_error;
  std::string message;
};

template <typename T = void>
using Result = tl::expected<T, Error>;

}  // namespace weft
