#include "tools/weft/run/setup.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "tools/weft/run/components.hpp"
#include "weft/settings.hpp"

namespace weft::tool {
namespace {

void warn_of(const std::string& text) { fmt::print(stderr, "weft: warning: {}\n", text); }

Result<> add_components(Launch& launch, Mpi mpi) {
  const std::string launcher = launch.command().empty() ? "" : launch.command()[0];
  return find_components(mpi, open_mpi_release(mpi, launcher)).map([&](const std::string& folder) {
    std::string present = launch.value_of(component_path_variable);
    if (present.empty()) present = launch.value_of("OMPI_MCA_mca_base_component_path");
    launch.replace(component_path_variable, component_path(folder, present));
  });
}

Route warn_of_mtl(Mpi mpi) {
  warn_of(fmt::format(
      "on the mtl route, with any provider, Open MPI {}; the other routes do not. See "
      "provider-routes.md in the manual",
      mpi == Mpi::openmpi4
          ? "4 sends wrong data for a persistent send of a type with a non-zero lower bound, and "
            "mishandles MPI_Mrecv and MPI_Cancel"
          : "5 delivers no data to MPI_Mrecv of a type that is not contiguous"));
  return Route::mtl;
}

/// For the native route, also tells Open MPI where the components are.
Result<Route> choose_route(Mpi mpi, std::string asked, Launch& launch) {
  if (mpi == Mpi::mpich) {
    if (asked.empty()) return Route::mtl;
    return tl::unexpected(
        Error{Status::invalid_argument, "--route is for Open MPI; MPICH has only one route"});
  }
  const Variables route_of_pml = {{"cm", "mtl"}, {"ob1", "btl"}, {"weft", "native"}};
  if (asked.empty()) asked = value_in(route_of_pml, value_in(launch.given(), "OMPI_MCA_pml"));
  if (asked == "mtl") return warn_of_mtl(mpi);
  if (asked == "btl") return Route::btl;
  const Result<> added = add_components(launch, mpi);
  if (added) return Route::native;
  if (!asked.empty()) return tl::unexpected(added.error());
  warn_of(fmt::format("taking the slower btl route, since {}. --route btl silences this",
                      added.error().message));
  return Route::btl;
}

// The command line is the user's word for this job; the environment is often a site's default.
void select_weft(Launch& launch, Mpi mpi, Route route) {
  const Variables given = launch.given();
  for (const auto& [name, value] : selection_variables(mpi, route)) {
    const std::string before = launch.value_of(name);
    launch.set(name, value);
    if (before.empty() || before == value) continue;
    if (given.contains(name)) {
      warn_of(
          fmt::format("keeping the command line's {}={} in place of {}; traffic may bypass Weft",
                      name, before, value));
    } else {
      warn_of(fmt::format("replacing the environment's {}={} with {}", name, before, value));
    }
  }
  for (const auto& [name, value] : tuning_variables(mpi, route)) {
    if (launch.value_of(name).empty()) launch.set(name, value);
  }
}

// The ranks' settings are this process's, with the command line's on top.
Result<Settings> rank_settings(const Launch& launch) {
  for (const auto& [name, value] : launch.given()) {
    if (name.starts_with("FI_WEFT_")) ::setenv(name.c_str(), value.c_str(), 1);
  }
  return process_settings();
}

// Ranks may start in another folder.
void anchor_path(Launch& launch, const std::string& name, const std::string& path) {
  if (path.empty()) return;
  std::error_code error;
  const std::filesystem::path anchored = std::filesystem::absolute(path, error);
  launch.replace(name, error ? path : anchored.string());
}

Result<> add_provider(Launch& launch, const std::string& libraries) {
  const std::string folder = libraries + "/libfabric";
  if (::access((folder + "/libweft-fi.so").c_str(), R_OK) != 0) {
    return tl::unexpected(
        Error{Status::not_found,
              fmt::format("the provider libweft-fi.so is not in {}; build or install Weft again",
                          folder)});
  }
  if (folder.find(':') != std::string::npos) {
    return tl::unexpected(Error{
        Status::invalid_argument,
        fmt::format("libfabric cannot search {}; move Weft to a path without a colon", folder)});
  }
  launch.prepend("FI_PROVIDER_PATH", folder);
  return {};
}

Result<> add_broadcast(Launch& launch, const std::string& libraries, Mpi mpi, BcastMode mode) {
  if (mode == BcastMode::off) return {};
  const std::string folder = libraries + "/weft";
  const std::string file = fmt::format("libweft-bcast-{}.so", name_of(mpi));
  const std::string path = fmt::format("{}/{}", folder, file);
  if (::access(path.c_str(), R_OK) != 0) {
    const std::string text = fmt::format(
        "collectives cannot use multicast, as there is no {}. Build Weft with this MPI's prefix in "
        "WEFT_MPI_PREFIXES, or set FI_WEFT_BCAST=off",
        path);
    if (mode == BcastMode::multicast) return tl::unexpected(Error{Status::not_found, text});
    warn_of(text);
  } else if (folder.find(' ') == std::string::npos) {
    launch.append("LD_PRELOAD", path);
  } else {  // A space separates the items of LD_PRELOAD, but not those of the search path.
    launch.append("LD_LIBRARY_PATH", folder);
    launch.append("LD_PRELOAD", file);
  }
  return {};
}

}  // namespace

std::string library_folder() {
  std::error_code error;
  return std::filesystem::read_symlink("/proc/self/exe", error).parent_path().parent_path() / "lib";
}

Result<std::string> find_mpi_program(const std::string& name, Mpi mpi) {
  std::string path = fmt::format("{}/weft/{}-{}", library_folder(), name, name_of(mpi));
  if (::access(path.c_str(), X_OK) == 0) return path;
  return tl::unexpected(Error{
      Status::not_found,
      fmt::format("there is no {}. Build Weft with this MPI's prefix in WEFT_MPI_PREFIXES", path)});
}

Result<Launch> set_up(const Request& request) {
  const Result<Mpi> mpi =
      recognise_mpi(request.mpi, request.command.empty() ? "" : request.command[0]);
  if (!mpi) return tl::unexpected(mpi.error());
  Launch launch(*mpi, request.command, inherited_variables());
  const Result<Settings> settings = rank_settings(launch);
  if (!settings) return tl::unexpected(settings.error());
  const Result<Route> route = choose_route(*mpi, request.route, launch);
  if (!route) return tl::unexpected(route.error());

  select_weft(launch, *mpi, *route);
  anchor_path(launch, "FI_WEFT_CONFIG", settings->config);
  anchor_path(launch, "FI_WEFT_STATS", settings->stats);
  if (*route == Route::native) return launch;
  const std::string libraries = library_folder();
  return add_provider(launch, libraries)
      .and_then([&] { return add_broadcast(launch, libraries, *mpi, settings->bcast); })
      .map([&] { return launch; });
}

}  // namespace weft::tool
