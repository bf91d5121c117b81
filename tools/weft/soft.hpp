// What the files of `weft soft` and `weft soft-control` share.
#pragma once

#include <map>

#include "plugin/softhca/fabric/fabric.hpp"
#include "tools/weft/command.hpp"
#include "weft/error.hpp"

namespace weft::tool {

Command soft_command();
Command soft_control_command();

namespace soft_fabric {

inline tl::unexpected<Error> invalid(std::string message) {
  return tl::unexpected(Error{Status::invalid_argument, std::move(message)});
}

/// One HCA, as every node has it.
struct Adapter {
  std::string name;
  std::vector<soft::PortSettings> ports;
  std::optional<std::uint64_t> numa_node;
  std::vector<std::uint64_t> nodes;  ///< Empty for all.
};

/// The faults that can change while programs run, as typed: an empty text changes nothing.
class FaultOptions {
 public:
  void declare(std::vector<Option>& options);
  bool any() const;
  /// Changes nothing unless every value is valid.
  Result<void> apply(soft::Fabric& fabric) const;

 private:
  std::map<std::string, std::string> values_;
};

Result<std::uint64_t> parse_number(std::string_view text, std::uint64_t least, std::uint64_t most);
Result<std::vector<std::uint64_t>> parse_numbers(std::string_view text, char separator,
                                                 std::uint64_t least, std::uint64_t most);
std::vector<std::string_view> split_at(std::string_view text, char separator);

Result<void> set_ipoib(soft::PortSettings& port, std::string_view state);

/// Reads "NAME:key=value,...".
Result<Adapter> parse_adapter(std::string_view text, const soft::PortSettings& defaults,
                              std::uint32_t node_count);

/// hwloc's XML for `machine`, a synthetic description or a file, with the adapters placed in it.
Result<std::string> place_adapters(const std::string& machine,
                                   const std::vector<Adapter>& adapters);

/// The fabric's counters as JSON.
std::string counters_text();

/// Runs `words` with the software HCA preloaded, tending the fabric meanwhile. Returns its status.
int run_on_fabric(std::vector<std::string> words, int fabric_descriptor);

/// Starts this program anew in a network of its own, unless it is there already.
void enter_private_network();

/// Has Open MPI's and MPICH's launchers take the nodes for hosts.
Result<void> export_hosts(std::uint32_t nodes);

/// Replaces this process with the command, or ends it as a shell would.
[[noreturn]] void become(std::vector<std::string>& words);

std::string own_program();

/// A path to the file `name` of lib/weft that can stand in a list, since it has no space or colon.
Result<std::string> helper_path(std::string_view name);

/// A path to a file of this text that lasts as long as this process and leaves nothing behind.
Result<std::string> nameless_file(std::string_view content_name, std::string_view text);

/// Where the command's processes can open a descriptor of this one, even if they closed theirs.
std::string descriptor_path(int descriptor);

/// Prints the error and returns `status`.
int report_failure(std::string_view message, int status);

}  // namespace soft_fabric
}  // namespace weft::tool
