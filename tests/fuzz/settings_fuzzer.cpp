// Any bytes are either refused with a message, or give settings that can be written and read back.
#include <cstdlib>

#include "core/base/settings.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace weft;
  const auto assignments =
      config::parse_settings_file({reinterpret_cast<const char*>(data), size}, "f");
  const Result<Settings> settings =
      assignments.and_then([](const auto& all) { return config::apply_assignments(all).settings; });
  if (!settings) {
    const std::string& message = settings.error().message;
    if (message.empty() || message.find('\n') != std::string::npos) std::abort();
    return 0;
  }
  const std::vector<SettingDescription> rows = describe_settings(*settings);
  std::vector<config::Assignment> written;
  written.reserve(rows.size());
  for (const SettingDescription& row : rows) written.push_back({row.name, row.value});
  const Result<Settings> again = config::apply_assignments(written).settings;
  if (!again) std::abort();
  const std::vector<SettingDescription> rows_again = describe_settings(*again);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (rows[i].value != rows_again[i].value) std::abort();
  }
  return 0;
}
