#include "weft/version.hpp"

namespace weft {

Version version() noexcept { return {WEFT_VERSION_NUMBERS, WEFT_VERSION}; }

}  // namespace weft
