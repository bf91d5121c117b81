#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "core/base/setting_values.hpp"
#include "core/base/settings_table.hpp"
#include "core/base/text.hpp"

// The kinds of value that a row of the settings table can have.
namespace weft::config {

/// `parse` gives an optional that is empty for invalid text; `format` is its inverse.
template <typename T, typename Parse, typename Format>
Field field(T Settings::*member, std::string_view valid, const Parse& parse, const Format& format) {
  return {.valid = std::string(valid),
          .read =
              [=](Settings& settings, std::string_view typed) {
                const auto value = parse(typed);
                if (value) settings.*member = static_cast<T>(*value);
                return value.has_value();
              },
          .write = [=](const Settings& settings) { return std::string(format(settings.*member)); },
          .reset = [=](Settings& settings) { settings.*member = Settings{}.*member; }};
}

template <typename T>
auto within(std::optional<T> (*parse)(std::string_view), T least, T most) {
  return [=](std::string_view typed) {
    const std::optional<T> value = parse(typed);
    return value && *value >= least && *value <= most ? value : std::nullopt;
  };
}

/// For an integer member, or an optional one.
template <typename T>
Field number_field(T Settings::*member, std::uint64_t least, std::uint64_t most) {
  return field(member, fmt::format("a whole number from {} to {}", least, most),
               within(parse_number, least, most), [](std::optional<std::uint64_t> value) {
                 return value ? std::to_string(*value) : "";
               });
}

template <typename T>
Field size_field(T Settings::*member, std::uint64_t least, std::uint64_t most) {
  return field(member, fmt::format("a size from {} to {}", format_size(least), format_size(most)),
               within(parse_number, least, most), format_size);
}

inline Field seconds_field(std::chrono::milliseconds Settings::*member,
                           std::chrono::milliseconds least, std::chrono::milliseconds most) {
  return field(member,
               fmt::format("seconds from {} to {}", format_seconds(least), format_seconds(most)),
               within(parse_seconds, least, most), format_seconds);
}

inline Field switch_field(bool Settings::*member) {
  return field(member, "on or off", parse_switch, [](bool on) { return on ? "on" : "off"; });
}

/// `names` are in the order of the enumeration.
template <typename Enum>
Field choice_field(Enum Settings::*member, const std::vector<std::string>& names) {
  const auto parse = [=](std::string_view typed) -> std::optional<Enum> {
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (text::equal_ignoring_case(typed, names[i])) return static_cast<Enum>(i);
    }
    return std::nullopt;
  };
  return field(member, "one of " + text::join(names, ", "), parse,
               [=](Enum value) { return names[static_cast<std::size_t>(value)]; });
}

inline Field text_field(std::string Settings::*member, std::string_view valid,
                        bool (*is_valid)(std::string_view) = nullptr) {
  const auto parse = [=](std::string_view typed) -> std::optional<std::string_view> {
    if (is_valid != nullptr && !is_valid(typed)) return std::nullopt;
    return typed;
  };
  return field(member, valid, parse, [](const std::string& value) { return value; });
}

}  // namespace weft::config
