// `weft soft --as-hosts`: makes MPI launchers start their daemons on the software nodes.
//
// Open MPI 5's daemons refuse loopback, so everything runs in a private network with one more
// interface. This process enters it too, or the others could not open its descriptors.
#include <fmt/core.h>
#include <unistd.h>

#include <fstream>

#include "tools/weft/soft.hpp"

namespace weft::tool::soft_fabric {
namespace {

/// Holds the id of the process that has entered the network.
constexpr const char* isolated_variable = "WEFT_SOFT_ISOLATED";

constexpr const char* enter_network = R"(
  unshare='unshare --map-current-user --keep-caps --net'
  wire='(PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && ip link add name wire type veth &&
    ip address add 192.0.2.1/24 dev wire && ip link set wire up && ip link set veth0 up)'
  $unshare sh -c "$wire" && exec $unshare sh -c "$wire"' && exec "$@"' weft "$@"
  echo 'weft soft: --as-hosts needs the programs unshare and ip, and a kernel that lets this user' \
    'make namespaces (see user.max_user_namespaces); or run without it' >&2
  exit 1)";

std::vector<std::string> own_arguments() {
  std::vector<std::string> arguments;
  std::ifstream file("/proc/self/cmdline");
  for (std::string word; std::getline(file, word, '\0');) arguments.push_back(word);
  return arguments;
}

Result<std::string> host_file(std::uint32_t nodes, std::string_view after_name) {
  std::string text;
  for (std::uint32_t node = 0; node < nodes; ++node) {
    text += fmt::format("node{}{}\n", node, after_name);
  }
  return nameless_file("hosts", text);
}

}  // namespace

void enter_private_network() {
  const std::string process = std::to_string(getpid());
  const char* isolated = std::getenv(isolated_variable);
  if (isolated != nullptr && isolated == process) return;
  setenv(isolated_variable, process.c_str(), 1);
  std::vector<std::string> words = own_arguments();
  words[0] = own_program();
  words.insert(words.begin(), {"sh", "-c", enter_network, "weft"});
  become(words);
}

Result<void> export_hosts(std::uint32_t nodes) {
  const Result<std::string> shell = helper_path("soft-ssh");
  // With one slot each, Open MPI spreads any number of ranks evenly.
  const Result<std::string> for_open_mpi = host_file(nodes, " slots=1");
  const Result<std::string> for_hydra = host_file(nodes, "");
  for (const auto* made : {&shell, &for_open_mpi, &for_hydra}) {
    if (!*made) return tl::unexpected(made->error());
  }
  const std::pair<const char*, std::string> launching[] = {
      {"OMPI_MCA_orte_default_hostfile", *for_open_mpi},
      {"OMPI_MCA_plm", "rsh"},
      {"OMPI_MCA_plm_rsh_agent", *shell},
      {"PRTE_MCA_prte_default_hostfile", *for_open_mpi},
      {"PRTE_MCA_plm", "ssh"},
      {"PRTE_MCA_plm_ssh_agent", *shell},
      {"HYDRA_HOST_FILE", *for_hydra},
      {"HYDRA_IFACE", "wire"},
      {"HYDRA_LAUNCHER", "ssh"},
      {"HYDRA_LAUNCHER_EXEC", *shell}};
  for (const auto& [name, value] : launching) setenv(name, value.c_str(), 1);

  // Each daemon would bind its first rank to the same core.
  const std::pair<const char*, const char*> placing[] = {
      {"OMPI_MCA_hwloc_base_binding_policy", "none"},
      {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
      {"PRTE_MCA_hwloc_default_binding_policy", "none"},
      {"PRTE_MCA_rmaps_default_mapping_policy", "slot:oversubscribe"}};
  for (const auto& [name, value] : placing) setenv(name, value, 0);
  return {};
}

}  // namespace weft::tool::soft_fabric
