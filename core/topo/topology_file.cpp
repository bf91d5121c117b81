#include "core/topo/topology_file.hpp"

#include <hwloc.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <optional>

#include "core/base/error.hpp"

namespace weft::topo {
namespace {

constexpr std::size_t max_topology_file_size = std::size_t{256} << 20;

/// The value of a tag's attribute, with its quotes.
std::optional<std::string_view> xml_attribute(std::string_view tag, std::string_view name) {
  const std::string wanted = fmt::format("{}=", name);
  for (std::size_t at = 0; (at = tag.find(wanted, at + 1)) != std::string_view::npos;) {
    const std::string_view rest = tag.substr(at + wanted.size());
    if (tag[at - 1] > ' ' || rest.empty()) continue;
    return rest.substr(0, rest.find(rest.front(), 1) + 1);
  }
  return std::nullopt;
}

// hwloc 2 reads an object's complete sets without checking that the file has given them.
std::string with_complete_sets(std::string_view text) {
  constexpr std::string_view opening = "<object";
  std::string completed;
  for (std::size_t at = 0; (at = text.find(opening)) != std::string_view::npos;) {
    completed += text.substr(0, at + opening.size());
    text.remove_prefix(at + opening.size());
    std::string_view tag = text.substr(0, text.find('>'));
    if (tag.ends_with('/')) tag.remove_suffix(1);
    completed += tag;
    text.remove_prefix(tag.size());
    for (const std::string name : {"cpuset", "nodeset"}) {
      const auto set = xml_attribute(tag, name);
      if (!set || xml_attribute(tag, "complete_" + name)) continue;
      completed += fmt::format(" complete_{}={}", name, *set);
    }
  }
  return completed += text;
}

}  // namespace

Result<std::string> read_topology_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  for (char block[4096]; file && text.size() <= max_topology_file_size;) {
    text.append(block, file.read(block, sizeof block).gcount());
  }
  if (file) return fail(Status::invalid_argument, "{} is over 256 MiB; is it a topology?", path);
  if (!file.eof()) return fail_errno(errno, fmt::format("cannot read {}", path));
  return with_complete_sets(text);
}

Error topology_refusal(const std::string& path, const std::string& text) {
  const std::size_t at = std::min(text.find("<topology"), text.size());
  const auto version =
      xml_attribute(std::string_view(text).substr(at, text.find('>', at) - at), "version");
  const long major = version && !version->empty() ? std::atol(version->data() + 1) : 0;
  if (major > HWLOC_API_VERSION >> 16) {
    return {Status::invalid_argument,
            fmt::format("{0} is from hwloc {1}, which is too new for Weft's hwloc {2}; export it "
                        "with `lstopo --export-xml-flags v{2} machine.xml`",
                        path, major, HWLOC_API_VERSION >> 16)};
  }
  return {Status::invalid_argument,
          fmt::format("{} is no topology that hwloc can read; export one with `lstopo machine.xml`",
                      path)};
}

}  // namespace weft::topo
