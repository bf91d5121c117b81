#include <dlfcn.h>
#include <strings.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>
#include <vector>

#include "plugin/ofi/provider.hpp"

namespace weft::ofi {
namespace {

constexpr std::array naming_variables = {
    "FI_PROVIDER", "OMPI_MCA_mtl_ofi_provider_include", "OMPI_MCA_btl_ofi_provider_include",
    "OMPI_MCA_opal_common_ofi_provider_include", "MPIR_CVAR_OFI_USE_PROVIDER"};

std::vector<std::string> split_list(const char* list, const char* separators) {
  std::vector<std::string> items;
  for (std::string_view rest = list != nullptr ? list : ""; !rest.empty();) {
    const std::size_t end = std::min(rest.find_first_of(separators), rest.size());
    items.emplace_back(rest.substr(0, end));
    rest.remove_prefix(std::min(end + 1, rest.size()));
  }
  return items;
}

bool names_weft(const char* list) {
  if (list == nullptr || list[0] == '^') return false;  // A list of providers to leave out.
  return std::ranges::any_of(split_list(list, ",; "), [](const std::string& name) {
    return strcasecmp(name.c_str(), provider_name) == 0;
  });
}

/// The folder from which the library that holds `symbol` was loaded.
std::string folder_holding(const void* symbol) {
  Dl_info library{};
  if (dladdr(symbol, &library) == 0 || library.dli_fname == nullptr) return {};
  const std::string path = library.dli_fname;
  return path.substr(0, path.rfind('/'));
}

bool is_same_folder(const std::string& first, const std::string& second) {
  struct stat a {};
  struct stat b {};
  return stat(first.c_str(), &a) == 0 && stat(second.c_str(), &b) == 0 && a.st_dev == b.st_dev &&
         a.st_ino == b.st_ino;
}

/// libfabric's own folder does not count: a site may name it for the sake of other providers.
bool provider_path_leads_here() {
  const std::vector<std::string> folders = split_list(std::getenv("FI_PROVIDER_PATH"), ":@");
  const std::string own = folder_holding(&naming_variables);
  const std::string standard = folder_holding(reinterpret_cast<void*>(fi_version)) + "/libfabric";
  return !is_same_folder(own, standard) && std::ranges::any_of(folders, [&](const auto& folder) {
    return is_same_folder(folder, own);
  });
}

}  // namespace

bool is_asked_for(const fi_info* hints) {
  if (hints != nullptr && hints->fabric_attr != nullptr &&
      names_weft(hints->fabric_attr->prov_name)) {
    return true;
  }
  return std::ranges::any_of(naming_variables,
                             [](const char* name) { return names_weft(std::getenv(name)); }) ||
         provider_path_leads_here();
}

}  // namespace weft::ofi
