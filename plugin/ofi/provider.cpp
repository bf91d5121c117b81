// The entry points that libfabric calls.
#include "plugin/ofi/provider.hpp"

#include <fmt/core.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

#include <cctype>

#include "plugin/ofi/fabric.hpp"
#include "plugin/ofi/info.hpp"
#include "weft/export.hpp"
#include "weft/log.hpp"
#include "weft/settings.hpp"
#include "weft/version.hpp"

namespace weft::ofi {
namespace {

/// Set by ofi_rxm and ofi_rxd when they look for a provider to stack themselves on.
constexpr std::uint64_t layering_query = std::uint64_t{1} << 59;

int answer_getinfo(std::uint32_t api_version, const char* node, const char* service,
                   std::uint64_t flags, const fi_info* hints, fi_info** list) noexcept try {
  if ((flags & layering_query) != 0 || !is_asked_for(hints)) return -FI_ENODATA;
  return list_offers({api_version, node, service, flags, hints}, list);
} catch (...) {
  return report_exception();
}

int open_fabric(fi_fabric_attr* attributes, fid_fabric** fabric, void* context) noexcept try {
  if (attributes->name != nullptr && std::string_view(attributes->name) != provider_name) {
    return -FI_ENODATA;
  }
  return hand_over(std::make_unique<Fabric>(context), fabric);
} catch (...) {
  return report_exception();
}

fi_provider provider{
    .name = provider_name, .getinfo = answer_getinfo, .fabric = open_fabric, .cleanup = [] {}};

/// Makes the settings appear in `fi_info -e`.
void define_parameters() {
  for (SettingDescription& setting : describe_settings()) {
    for (char& letter : setting.name) letter = static_cast<char>(std::tolower(letter));
    const std::string help =
        fmt::format("{} (Valid: {}. Default: {}.)", setting.help, setting.valid,
                    setting.value.empty() ? "unset" : setting.value);
    fi_param_define(&provider, setting.name.c_str(), FI_PARAM_STRING, "%s", help.c_str());
  }
}

}  // namespace

void log_refusal(std::string_view reason) {
  const std::string text = fmt::format("fi_getinfo refused {}", reason);
  if (fi_log_enabled(&provider, FI_LOG_WARN, FI_LOG_CORE) != 0) {
    fi_log(&provider, FI_LOG_WARN, FI_LOG_CORE, "getinfo", __LINE__, "%s\n", text.c_str());
  }
  if (log_enabled(LogLevel::info)) log_line(LogLevel::info, text);
}

extern "C" WEFT_API fi_provider* fi_prov_ini() noexcept try {
  provider.version = FI_VERSION(version().major_number, version().minor_number);
  // Later releases only append to the structures, and libfabric allocates those that grew.
  provider.fi_version = fi_version();
  define_parameters();
  return &provider;
} catch (...) {
  report_exception();
  return nullptr;
}

}  // namespace weft::ofi
