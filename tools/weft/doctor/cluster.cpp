#include "tools/weft/doctor/cluster.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "tools/weft/doctor/probe.hpp"
#include "weft/ports.hpp"
#include "weft/version.hpp"

namespace weft::tool::doctor {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Finding, check, severity, text, remedy)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NodeReport, name, findings, facts, has_endpoint, unreached)

namespace {

/// Several packets of the largest MTU, since a switch with a smaller one drops only those.
constexpr std::size_t contact_size = 12 << 10;

/// A node, and the rank that answers for it.
struct Contact {
  std::string node;
  std::optional<Address> address;
};

std::string own_node_name() {
  if (process_settings() && !process_settings()->node_id.empty())
    return process_settings()->node_id;
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::map<std::string, std::string> own_facts() {
  std::map<std::string, std::string> facts = {{"release of Weft", std::string(version().text)}};
  const Result<PortDescription> port = process_settings().and_then(chosen_port);
  if (!port) return facts;
  facts["link layer"] = port->is_ethernet ? "RoCE" : "InfiniBand";
  facts["link rate"] = fmt::format("{} Gb/s", port->gigabits_per_second);
  facts["MTU"] = std::to_string(port->mtu);
  facts["firmware"] = port->firmware;
  if (!port->is_ethernet) facts["subnet prefix"] = fmt::format("{:#018x}", port->subnet);
  return facts;
}

/// A rank publishes its node's name, a zero byte and, if it has an endpoint, its address.
Result<std::vector<Contact>> exchange_contacts(Launcher& launcher, const Result<Probe>& probe) {
  std::string card = own_node_name() + '\0';
  if (probe)
    card.append(reinterpret_cast<const char*>(&probe->endpoint.address()), sizeof(Address));
  if (auto published = launcher.publish("contact", card); !published)
    return tl::unexpected(published.error());
  std::vector<Contact> contacts;
  std::set<std::string> seen;
  for (std::size_t rank = 0; rank < launcher.size(); ++rank) {
    const Result<std::string> theirs = launcher.read("contact", rank);
    if (!theirs) return tl::unexpected(theirs.error());
    Contact contact{.node = theirs->substr(0, theirs->find('\0'))};
    if (theirs->size() == contact.node.size() + 1 + sizeof(Address)) {
      std::memcpy(contact.address.emplace().bytes.data(), &(*theirs)[contact.node.size() + 1],
                  sizeof(Address));
    }
    if (seen.insert(contact.node).second) contacts.push_back(std::move(contact));
  }
  return contacts;
}

/// Takes each node that confirms a message out of `unreached`.
void make_contact(Probe& probe, const std::vector<Contact>& contacts,
                  std::set<std::size_t>& unreached, Patience patience) {
  static std::array<char, contact_size> payload{};
  const iovec segment{payload.data(), payload.size()};
  std::vector<Send> unsent;
  for (const std::size_t node : unreached) {
    if (!contacts[node].address) continue;
    if (const auto peer = probe.addresses->insert(*contacts[node].address)) {
      unsent.push_back({.peer = *peer,
                        .segments = {&segment, 1},
                        .context = reinterpret_cast<void*>(node),
                        .flags = Flags::report | Flags::confirm});
    }
  }
  std::size_t pending = 0;
  const auto step = [&] {
    std::erase_if(unsent, [&](const Send& send) {
      const Status status = probe.endpoint.send(send);
      if (status == Status::ok) ++pending;
      return status != Status::again;
    });
    for (Completion done; probe.endpoint.poll({&done, 1}, Queues::send) == 1; --pending) {
      if (done.status == Status::ok) unreached.erase(reinterpret_cast<std::size_t>(done.context));
    }
    return unsent.empty() && pending == 0;
  };
  repeat_until(step, patience);
}

/// Receives for every rank that may write. Nobody reads the bytes, so they share a buffer.
void expect_contact(Probe& probe, std::size_t ranks) {
  static std::array<char, contact_size> sink{};
  const iovec segment{sink.data(), sink.size()};
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    probe.endpoint.receive({.segments = {&segment, 1}, .flags = Flags::none});
  }
}

Result<std::vector<NodeReport>> collect_reports(Launcher& launcher) {
  std::vector<NodeReport> nodes;
  for (std::size_t rank = 0; rank < launcher.size(); ++rank) {
    const Result<std::string> text = launcher.read("report", rank);
    if (!text) return tl::unexpected(text.error());
    auto report = nlohmann::json::parse(*text).get<NodeReport>();
    const auto node = std::find_if(nodes.begin(), nodes.end(), [&](const NodeReport& known) {
      return known.name == report.name;
    });
    if (node == nodes.end()) {
      nodes.push_back(std::move(report));
      continue;
    }
    node->findings.insert(node->findings.end(), report.findings.begin(), report.findings.end());
    node->unreached.merge(report.unreached);
    node->has_endpoint &= report.has_endpoint;
  }
  return nodes;
}

}  // namespace

Result<std::vector<NodeReport>> examine_cluster(Launcher& launcher, Findings findings,
                                                Patience patience) {
  Result<Probe> probe = process_settings().and_then(
      [&](const Settings& settings) { return Probe::open(Lane::ud, settings, patience); });
  if (probe) expect_contact(*probe, launcher.size());
  const auto contacts = exchange_contacts(launcher, probe);
  if (!contacts) return tl::unexpected(contacts.error());

  NodeReport report{own_node_name(), std::move(findings), own_facts(), probe.has_value()};
  for (std::size_t node = 0; node < contacts->size(); ++node) {
    if ((*contacts)[node].node != report.name) report.unreached.insert(node);
  }
  if (probe) make_contact(*probe, *contacts, report.unreached, patience);

  // While this waits for the slower ranks, the service thread answers them.
  const std::string text =
      nlohmann::json(report).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  return launcher.publish("report", text).and_then([&]() -> Result<std::vector<NodeReport>> {
    if (launcher.rank() != 0) return {};
    return collect_reports(launcher);
  });
}

}  // namespace weft::tool::doctor
