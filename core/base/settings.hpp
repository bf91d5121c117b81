#pragma once

#include <string>
#include <vector>

#include "core/base/settings_file.hpp"
#include "weft/settings.hpp"

namespace weft::config {

struct LoadedSettings {
  Result<Settings> settings;
  std::vector<std::string> warnings;  ///< About names that were ignored or given twice.
};

/// Applies the assignments to the defaults, in order. An empty value restores the default.
LoadedSettings apply_assignments(const std::vector<Assignment>& assignments);

/// Applies the file that FI_WEFT_CONFIG names, then the variables. `environment` is as `environ`.
LoadedSettings load_settings(const char* const* environment);

}  // namespace weft::config
