#include "tools/weft/run/runtime.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "tools/weft/run/child.hpp"

namespace weft::tool {
namespace {

Result<Mpi> mpi_in_version_text(const std::string& launcher, const std::string& text) {
  if (text.find("HYDRA") != std::string::npos) return Mpi::mpich;
  for (const std::string_view product : {"(Open MPI) ", "(OpenRTE) "}) {
    const std::size_t at = text.find(product);
    if (at == std::string::npos) continue;
    const long major = std::strtol(text.c_str() + at + product.size(), nullptr, 10);
    if (major >= 4) return major == 4 ? Mpi::openmpi4 : Mpi::openmpi5;
  }
  return tl::unexpected(Error{
      Status::unsupported,
      fmt::format("'{}' is not the launcher of Open MPI 4 or 5 or of MPICH: its --version gives "
                  "'{}'. Start the job with mpirun, mpiexec or srun; if this wraps one of them, "
                  "name the MPI with --mpi",
                  launcher, text.substr(0, std::min<std::size_t>(text.find('\n'), 80)))});
}

const Result<std::string>& version_text(const std::string& launcher) {
  static std::map<std::string, Result<std::string>> known;
  if (!known.contains(launcher)) known.emplace(launcher, output_of({launcher, "--version"}));
  return known.at(launcher);
}

/// Under `weft soft --nodes N` without --as-hosts.
bool mpi_sees_software_nodes_as_one() {
  const char* nodes = std::getenv("WEFT_SOFT_NODES");
  return nodes != nullptr && std::atoi(nodes) > 1 && std::getenv("WEFT_SOFT_ISOLATED") == nullptr;
}

Variables as_parameters(const Variables& parameters) {
  Variables variables;
  for (const auto& [name, value] : parameters) variables["OMPI_MCA_" + name] = value;
  return variables;
}

Variables open_mpi_selection(Mpi mpi, Route route) {
  Variables parameters = {{"coll_hcoll_enable", "0"}, {"coll_ucc_enable", "0"}};
  // osc/sm serves MPI_Win_allocate_shared.
  if (route == Route::native) {
    parameters.insert({{"pml", "weft"}, {"osc", "sm,weft"}});
    return as_parameters(parameters);
  }
  // Windows use the btl on both of the other routes.
  parameters.insert({{"btl", "self,ofi"}, {"osc", "rdma,sm"}});
  if (route == Route::mtl) {
    parameters.insert({{"pml", "cm"}, {"mtl", "ofi"}});
  } else {
    parameters.insert({{"pml", "ob1"}, {"btl_ofi_mode", "2"}});
  }
  if (mpi == Mpi::openmpi5) {
    parameters["opal_common_ofi_provider_include"] = "weft";
  } else {
    parameters.insert({{"btl_ofi_provider_include", "weft"}, {"osc_rdma_btls", "ofi"}});
    parameters["osc"] += ",pt2pt";  // For the windows that this version's osc/rdma cannot serve.
    if (route == Route::mtl) parameters["mtl_ofi_provider_include"] = "weft";
  }
  return as_parameters(parameters);
}

}  // namespace

Words mpi_names() { return {"openmpi4", "openmpi5", "mpich"}; }

std::string name_of(Mpi mpi) { return mpi_names().at(static_cast<std::size_t>(mpi)); }

bool is_srun(const std::string& launcher) {
  return launcher == "srun" || launcher.ends_with("/srun");
}

bool is_mpi_launcher(const std::string& program) {
  const std::string name = program.substr(program.rfind('/') + 1);
  for (const std::string stem : {"mpirun", "mpiexec", "orterun"}) {
    if (!name.starts_with(stem)) continue;
    const std::string flavour = name.substr(std::min(stem.size() + 1, name.size()));
    return name == stem || flavour.starts_with("openmpi") || flavour.starts_with("mpich") ||
           flavour == "hydra";
  }
  return false;
}

Result<Mpi> recognise_mpi(const std::string& name, const std::string& launcher) {
  for (const Mpi mpi : {Mpi::openmpi4, Mpi::openmpi5, Mpi::mpich}) {
    if (name == name_of(mpi)) return mpi;
  }
  const bool asks_path = !is_mpi_launcher(launcher);
  const std::string asked = asks_path ? "mpiexec" : launcher;
  Result<std::string> text = version_text(asked);
  if (text) return mpi_in_version_text(asked, *text);
  if (asks_path) text.error().message += ". Name the program's MPI with --mpi";
  return tl::unexpected(text.error());
}

std::string open_mpi_release(Mpi mpi, const std::string& launcher) {
  const std::string text =
      version_text(is_mpi_launcher(launcher) ? launcher : "mpiexec").value_or("");
  if (mpi_in_version_text(launcher, text).value_or(Mpi::mpich) != mpi) return {};
  const std::size_t start = text.find(") ", text.find("(Open")) + 2;
  return text.substr(start, text.find_first_not_of("0123456789.", start) - start);
}

Variables selection_variables(Mpi mpi, Route route) {
  Variables variables = {{"MPIR_CVAR_CH4_NETMOD", "ofi"}};
  if (mpi != Mpi::mpich) variables = open_mpi_selection(mpi, route);
  if (mpi == Mpi::mpich || route != Route::native) variables["FI_PROVIDER"] = "weft";
  return variables;
}

Variables tuning_variables(Mpi mpi, Route route) {
  if (mpi == Mpi::mpich) {
    return mpi_sees_software_nodes_as_one() ? Variables{{mpich_no_local_variable, "1"}}
                                            : Variables{};
  }
  // Nothing uses a btl there, but Open MPI would open them all, which slows the start.
  if (route == Route::native) return as_parameters({{"btl", "self"}});
  Variables parameters;
  // With the default of 10 posted receives, most of a burst arrives unexpected and is copied twice.
  if (route == Route::btl) parameters["btl_ofi_rd_num"] = "128";
  if (mpi == Mpi::openmpi4) {
    // As in version 5, osc/sm then takes allocated windows within a node. In those, version 4's
    // osc/rdma crashes in MPI_Compare_and_swap.
    parameters["osc_rdma_priority"] = "90";
    // Version 4's btl/ofi aborts on any atomic but add and swap, yet osc/rdma would pass it all.
    parameters["osc_rdma_acc_use_amo"] = "0";
  }
  return as_parameters(parameters);
}

}  // namespace weft::tool
