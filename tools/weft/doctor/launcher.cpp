#include "tools/weft/doctor/launcher.hpp"

#include <fmt/core.h>

#include <charconv>
#include <cstdlib>

namespace weft::tool::doctor {

Result<std::unique_ptr<Launcher>> Launcher::connect() {
  if (std::getenv("PMI_FD") != nullptr || std::getenv("PMI_PORT") != nullptr)
    return connect_to_pmi();
  if (std::getenv("PMIX_NAMESPACE") != nullptr) return connect_to_pmix();
  for (const char* variable : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const char* size = std::getenv(variable);
    if (size == nullptr || std::string_view(size) == "1") continue;
    return tl::unexpected(Error{Status::unsupported, "the launcher offers neither PMIx nor PMI"});
  }
  return nullptr;
}

std::string to_hexadecimal(std::string_view bytes) {
  std::string digits;
  for (const char byte : bytes) digits += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return digits;
}

std::string from_hexadecimal(std::string_view digits) {
  std::string bytes;
  for (; digits.size() >= 2; digits.remove_prefix(2)) {
    unsigned char byte = 0;
    std::from_chars(digits.data(), digits.data() + 2, byte, 16);
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

}  // namespace weft::tool::doctor
