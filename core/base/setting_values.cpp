#include "core/base/setting_values.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <span>

#include "core/base/text.hpp"

namespace weft {

std::string_view to_string(Lane lane) noexcept {
  constexpr std::array names = {"shm", "ud", "rc", "xrc"};
  return names[static_cast<std::size_t>(lane)];
}

}  // namespace weft

namespace weft::config {
namespace {

struct Unit {
  std::string_view spellings;
  std::uint64_t factor;
};

constexpr std::array<Unit, 5> size_units = {{{"TiB TB Ti T", 1ULL << 40},
                                             {"GiB GB Gi G", 1ULL << 30},
                                             {"MiB MB Mi M", 1ULL << 20},
                                             {"KiB KB Ki K", 1ULL << 10},
                                             {"B byte bytes", 1}}};
constexpr std::array<Unit, 4> time_units = {{{"h hour hours", 3'600'000},
                                             {"m min mins minute minutes", 60'000},
                                             {"s sec secs second seconds", 1000},
                                             {"ms msec", 1}}};

bool is_one_of(std::string_view word, std::string_view spellings) {
  const auto words = text::split(spellings, " ");
  return std::any_of(words.begin(), words.end(), [&](std::string_view known) {
    return text::equal_ignoring_case(word, known);
  });
}

std::optional<std::uint64_t> parse_digits(std::string_view digits, int base) {
  std::uint64_t number = 0;
  const char* const end = digits.data() + digits.size();
  const auto parsed = std::from_chars(digits.data(), end, number, base);
  if (parsed.ec != std::errc{} || parsed.ptr != end) return std::nullopt;
  return number;
}

std::optional<std::uint64_t> factor_of(std::string_view unit, std::span<const Unit> units) {
  for (const Unit& known : units) {
    if (is_one_of(unit, known.spellings)) return known.factor;
  }
  return std::nullopt;
}

/// A decimal number and a unit, as a count of the smallest unit, which takes no fraction.
std::optional<std::uint64_t> parse_quantity(std::string_view typed, std::span<const Unit> units,
                                            std::uint64_t plain_factor) {
  if (typed.starts_with('+')) typed.remove_prefix(1);
  const std::string_view digits = typed.substr(0, typed.find_first_not_of("0123456789."));
  const std::string_view unit = text::trim(typed.substr(digits.size()));
  const auto factor = unit.empty() ? plain_factor : factor_of(unit, units);
  double number = 0;
  const char* const end = digits.data() + digits.size();
  const auto parsed = std::from_chars(digits.data(), end, number);
  if (!factor || parsed.ec != std::errc{} || parsed.ptr != end) return std::nullopt;
  // "1.000" may mean a thousand.
  if (*factor == 1 && digits.find('.') != std::string_view::npos) return std::nullopt;
  const double scaled = std::round(number * static_cast<double>(*factor));
  constexpr double largest_exact = 0x1p53;
  if (scaled >= largest_exact || (scaled == 0 && number != 0)) return std::nullopt;
  return static_cast<std::uint64_t>(scaled);
}

}  // namespace

std::optional<std::uint64_t> parse_number(std::string_view text) {
  if (text.starts_with("0x") || text.starts_with("0X")) return parse_digits(text.substr(2), 16);
  return parse_quantity(text, size_units, 1);
}

std::string format_size(std::uint64_t bytes) {
  for (const Unit& unit : size_units) {
    if (bytes == 0 || unit.factor == 1 || bytes % unit.factor != 0) continue;
    return fmt::format("{}{}", bytes / unit.factor, text::split(unit.spellings, " ").front());
  }
  return std::to_string(bytes);
}

std::optional<std::chrono::milliseconds> parse_seconds(std::string_view text) {
  const auto count = parse_quantity(text, time_units, 1000);
  if (!count) return std::nullopt;
  return std::chrono::milliseconds(*count);
}

std::string format_seconds(std::chrono::milliseconds time) {
  return fmt::format("{}", std::chrono::duration<double>(time).count());
}

std::optional<bool> parse_switch(std::string_view text) {
  if (is_one_of(text, "on yes y true 1")) return true;
  if (is_one_of(text, "off no n false 0")) return false;
  return std::nullopt;
}

std::optional<LaneSet> parse_lanes(std::string_view text) {
  const auto words = text::split(text, ",; \t");
  if (words.empty()) return std::nullopt;
  LaneSet lanes{.shm = false, .ud = false, .rc = false, .xrc = false};
  for (const std::string_view word : words) {
    const auto* lane = std::find_if(all_lanes.begin(), all_lanes.end(),
                                    [&](Lane known) { return is_one_of(word, to_string(known)); });
    if (lane == all_lanes.end()) return std::nullopt;
    lanes[*lane] = true;
  }
  return lanes;
}

std::string format_lanes(const LaneSet& lanes) {
  std::vector<std::string> names;
  for (const Lane lane : all_lanes) {
    if (lanes[lane]) names.emplace_back(to_string(lane));
  }
  return text::join(names, ",");
}

bool is_address_or_subnet(std::string_view text) {
  const std::size_t slash = text.find('/');
  const std::string address(text.substr(0, slash));
  const bool is_ipv6 = address.find(':') != std::string::npos;
  in6_addr bytes{};
  if (::inet_pton(is_ipv6 ? AF_INET6 : AF_INET, address.c_str(), &bytes) != 1) return false;
  if (slash == std::string_view::npos) return true;
  const auto length = parse_digits(text.substr(slash + 1), 10);
  return length && *length <= (is_ipv6 ? 128U : 32U);
}

}  // namespace weft::config
