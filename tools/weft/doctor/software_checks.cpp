// Whether libfabric and the MPI can use Weft.
#include <dlfcn.h>
#include <fmt/core.h>
#include <rdma/fabric.h>

#include <algorithm>
#include <cstdlib>

#include "tools/weft/doctor/checks.hpp"
#include "tools/weft/doctor/isolated.hpp"
#include "tools/weft/run/child.hpp"
#include "tools/weft/run/components.hpp"
#include "tools/weft/run/runtime.hpp"
#include "tools/weft/run/setup.hpp"

namespace weft::tool::doctor {
namespace {

enum ProviderProbe : int { provider_listed = 0, provider_not_listed = 100, no_libfabric };

/// libfabric reads its search path once, so each try takes a process of its own.
std::optional<int> probe_provider(const std::string& search_path) {
  return run_isolated([&] {
    if (!search_path.empty()) ::setenv("FI_PROVIDER_PATH", search_path.c_str(), 1);
    ::setenv("FI_PROVIDER", "weft", 1);
    void* library = ::dlopen("libfabric.so.1", RTLD_NOW | RTLD_GLOBAL);
    void* symbol = library != nullptr ? ::dlsym(library, "fi_getinfo") : nullptr;
    if (symbol == nullptr) return no_libfabric;
    fi_info* list = nullptr;
    const auto get_info = reinterpret_cast<decltype(&fi_getinfo)>(symbol);
    const bool listed = get_info(FI_VERSION(1, 9), nullptr, nullptr, 0, nullptr, &list) == 0 &&
                        std::string_view(list->fabric_attr->prov_name) == "weft";
    return listed ? provider_listed : provider_not_listed;
  });
}

std::string shell_output(const std::string& script) {
  return output_of({"/bin/sh", "-c", script}).value_or("");
}

/// Such as "Open MPI 4.1.4".
std::string mpi_release(Mpi mpi) {
  const std::string text = output_of({"mpiexec", "--version"}).value_or("");
  const std::size_t start = std::min(text.find_first_of("0123456789"), text.size());
  return (mpi == Mpi::mpich ? "MPICH " : "Open MPI ") +
         text.substr(start, text.find_first_of(" \n", start) - start);
}

Finding libfabric_support(Mpi mpi) {
  const std::string release = mpi_release(mpi);
  const bool is_mpich = mpi == Mpi::mpich;
  const std::string parts = shell_output(
      is_mpich ? "mpichversion 2>/dev/null | grep -i 'device:'"
               : "ompi_info --parsable 2>/dev/null | grep -Eo '^mca:[bm]tl:(ofi|self)' | sort -u");
  const auto lists = [&](std::string_view part) { return parts.find(part) != std::string::npos; };
  if (parts.empty()) {
    return {"mpi", Severity::note,
            fmt::format("{} is on PATH, but {} does not say whether it was built with libfabric",
                        release, is_mpich ? "mpichversion" : "ompi_info")};
  }
  if (is_mpich ? lists("ofi") : lists("btl:ofi") && lists("mtl:ofi")) {
    return {"mpi", Severity::ok, release + " was built with libfabric"};
  }
  return {"mpi", lists("ofi") ? Severity::warning : Severity::failure,
          release + (is_mpich ? " lacks the ch4:ofi device" : " lacks btl/ofi or mtl/ofi"),
          fmt::format("Use an MPI that was configured with {}.",
                      is_mpich ? "--with-device=ch4:ofi" : "--with-ofi")};
}

// ompi_info loads a component as a rank does, and lists it only if it accepts this Open MPI.
Finding native_components(Mpi mpi) {
  const Result<std::string> folder = find_components(mpi, open_mpi_release(mpi, "mpiexec"));
  const std::string remedy =
      "Until Weft is built for this Open MPI, start jobs with `weft run --route btl`.";
  if (!folder) return {"mpi_components", Severity::warning, folder.error().message, remedy};
  const std::string listed =
      output_of({"env", fmt::format("{}={}", component_path_variable, component_path(*folder, "")),
                 "/bin/sh", "-c",
                 "ompi_info --parsable 2>&1 | grep -E '^mca:(pml|osc):weft:version:.*mca|^weft:'"})
          .value_or("");
  const auto lists = [&](std::string_view part) { return listed.find(part) != std::string::npos; };
  if (lists("mca:pml:weft") && lists("mca:osc:weft")) {
    return {"mpi_components", Severity::ok, "Open MPI loads Weft's components from " + *folder};
  }
  constexpr std::string_view declines = "declines: ";
  const std::size_t reason = listed.find(declines);
  if (reason == std::string::npos) {
    return {"mpi_components", Severity::failure,
            "ompi_info does not list Weft's components in " + *folder, remedy};
  }
  const std::size_t start = reason + declines.size();
  return {"mpi_components", Severity::failure,
          "Weft's components decline this Open MPI: " +
              listed.substr(start, listed.find(". Build", start) - start),
          remedy};
}

Finding mpi_selection(Mpi mpi) {
  const Variables environment = inherited_variables();
  for (const Route route : {Route::btl, Route::mtl, Route::native}) {
    const Variables needed = selection_variables(mpi, route);
    if (!std::includes(environment.begin(), environment.end(), needed.begin(), needed.end()))
      continue;
    if (mpi == Mpi::mpich || route != Route::mtl) {
      return {"mpi_selection", Severity::ok, "this environment puts MPI jobs on Weft"};
    }
    return {"mpi_selection", Severity::warning,
            "this environment selects Open MPI's mtl route, which has faults with any provider",
            "Use the route that `weft run` and `weft env` choose by default."};
  }
  const bool attempted = value_in(environment, "FI_PROVIDER") == "weft";
  return {"mpi_selection", attempted ? Severity::warning : Severity::note,
          attempted ? "FI_PROVIDER=weft alone does not stop the MPI from using another transport"
                    : "this environment does not put MPI jobs on Weft",
          "Start jobs with `weft run mpirun ...`, or first run eval \"$(weft env)\"."};
}

Finding broadcast_library(Mpi mpi) {
  const std::string path =
      fmt::format("{}/weft/libweft-bcast-{}.so", library_folder(), name_of(mpi));
  if (::access(path.c_str(), R_OK) == 0) {
    return {"mpi_bcast", Severity::ok, "the preloaded library for this MPI is installed"};
  }
  return {"mpi_bcast", Severity::warning,
          fmt::format(
              "collectives cannot use multicast without the native route, as there is no {}", path),
          "Build Weft with this MPI's prefix in WEFT_MPI_PREFIXES, or set FI_WEFT_BCAST=off."};
}

}  // namespace

Finding check_provider() {
  if (probe_provider("") == provider_listed) {
    return {"provider", Severity::ok, "libfabric finds and loads the provider"};
  }
  const std::string folder = library_folder() + "/libfabric";
  const std::optional<int> outcome = probe_provider(folder);
  if (outcome == provider_listed) {
    return {
        "provider", Severity::ok,
        fmt::format("libfabric loads the provider with FI_PROVIDER_PATH={}, which `weft run` sets",
                    folder)};
  }
  if (outcome == no_libfabric) {
    return {"provider", Severity::failure, "libfabric.so.1 cannot be loaded",
            "Install libfabric (on Debian, libfabric1), or add its folder to LD_LIBRARY_PATH."};
  }
  const std::string file = folder + "/libweft-fi.so";
  if (::access(file.c_str(), R_OK) != 0) {
    return {"provider", Severity::failure, "there is no " + file, "Build or install Weft again."};
  }
  return {"provider", Severity::failure,
          fmt::format("libfabric does not offer the provider {}", file),
          fmt::format("Mend the other failures first. `ldd` on it shows a missing library, and "
                      "`FI_LOG_LEVEL=info FI_PROVIDER_PATH={} fi_info -p weft` any other cause.",
                      folder)};
}

Findings check_mpi() {
  const Result<Mpi> mpi = recognise_mpi("", "mpiexec");
  if (!mpi) {
    return {{"mpi", Severity::warning,
             mpi.error().status == Status::not_found
                 ? "there is no mpiexec on PATH"
                 : "the mpiexec on PATH is not that of Open MPI 4 or 5 or of MPICH",
             "Install one of Open MPI and MPICH, or load its module."}};
  }
  Findings findings = {libfabric_support(*mpi)};
  if (*mpi != Mpi::mpich) {
    findings.push_back(native_components(*mpi));
    // The native route needs no libfabric.
    if (findings.back().severity == Severity::ok && findings.front().severity != Severity::ok) {
      findings.front().severity = Severity::note;
    }
  }
  findings.push_back(mpi_selection(*mpi));
  if (process_settings()->bcast != BcastMode::off) findings.push_back(broadcast_library(*mpi));
  return findings;
}

}  // namespace weft::tool::doctor
