#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

// Small helpers for what people type. None depends on the host program's locale.
namespace weft::text {

std::string_view trim(std::string_view text);
std::string to_upper(std::string_view text);
bool equal_ignoring_case(std::string_view a, std::string_view b);

/// The non-empty pieces between any of `separators`.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);
std::string join(const std::vector<std::string>& pieces, std::string_view separator);

/// In quotes, shortened, and with control characters made visible: fit for a one-line message.
std::string quote(std::string_view text);

}  // namespace weft::text
