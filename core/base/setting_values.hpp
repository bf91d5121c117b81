#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "weft/settings.hpp"

// The syntax of setting values. What a format function writes, its parse function reads back.
namespace weft::config {

/// Decimal or 0x hexadecimal, or with a unit as in "64k", "64 KiB" or "1.5MB". Units are binary.
std::optional<std::uint64_t> parse_number(std::string_view text);
std::string format_size(std::uint64_t bytes);

/// Seconds, as in "30" or "0.25", or with a unit as in "500ms" or "5 min".
std::optional<std::chrono::milliseconds> parse_seconds(std::string_view text);
std::string format_seconds(std::chrono::milliseconds time);

std::optional<bool> parse_switch(std::string_view text);

/// At least one lane, separated by commas or spaces.
std::optional<LaneSet> parse_lanes(std::string_view text);
std::string format_lanes(const LaneSet& lanes);

/// A GID or IP address, with or without a prefix length.
bool is_address_or_subnet(std::string_view text);

}  // namespace weft::config
