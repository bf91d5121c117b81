#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "core/base/clock.hpp"
#include "core/base/statistics.hpp"

// What a monitor is asked on its socket. The answers are JSON.
namespace weft::status {

using Json = nlohmann::json;

/// The endpoint's id follows it.
inline constexpr const char* socket_prefix = "weft-status-";
inline std::string socket_of(std::uint64_t endpoint) {
  return socket_prefix + endpoint_text(endpoint);
}

inline constexpr std::string_view identify_request = "identify";
inline constexpr std::string_view describe_request = "describe";
/// The patience follows it, in milliseconds.
inline constexpr std::string_view gather_request = "gather ";

inline std::string text_of(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace weft::status
