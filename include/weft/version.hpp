#pragma once

#include <string_view>

#include "weft/export.hpp"

namespace weft {

struct Version {
  unsigned major_number = 0;
  unsigned minor_number = 0;
  unsigned patch_number = 0;
  std::string_view text;  ///< Such as "1.2.3".
};

/// The release of the library that is loaded.
WEFT_API Version version() noexcept;

}  // namespace weft
