#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/settings.hpp"

namespace weft::config {

/// How one member of Settings is read from text and written as text.
struct Field {
  std::string valid;
  /// False, with nothing changed, if the text is not a valid value.
  std::function<bool(Settings&, std::string_view)> read;
  std::function<std::string(const Settings&)> write;
  std::function<void(Settings&)> reset;  ///< Restores the default.
  /// If set: what to say of valid text that was probably meant otherwise, or nothing.
  std::function<std::string(std::string_view)> doubt = {};
};

struct Setting {
  std::string_view name;
  Field field;
  std::string_view help;
};

const std::vector<Setting>& settings_table();

}  // namespace weft::config
