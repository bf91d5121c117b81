#include <fmt/core.h>
#include <gtest/gtest.h>

#include <map>

#include "core/topo/ranking.hpp"
#include "core/topo/topology_file.hpp"
#include "tests/unit/scratch_folder.hpp"

namespace weft::topo {
namespace {

struct Hca {
  std::string name;
  unsigned numa_node = 0;
  bool active = true;
  const char* prefix = "fe80";
  bool ethernet = false;
};

/// An hwloc export of 2 packages, each of 3 NUMA nodes, each of 2 L3 caches, each of 2 CPUs. So
/// CPU n is on node n / 4. Within a package, and between them, distance grows with the node number.
class Export {
 public:
  explicit Export(std::vector<Hca> hcas) : hcas_(std::move(hcas)) {}

  std::string xml() {
    std::string packages;
    for (unsigned package = 0; package < 2; ++package) {
      std::string groups;
      for (unsigned node = 3 * package; node < 3 * package + 3; ++node) groups += group(node);
      packages += object("Package", package, 12, groups);
    }
    return fmt::format("<?xml version=\"1.0\"?>\n<topology version=\"2.0\">{}{}</topology>\n",
                       object("Machine", 0, 24, packages), distances());
  }

 private:
  std::string object(std::string_view type, unsigned index, unsigned width, std::string_view inside,
                     std::string_view more = "") {
    const unsigned cpus = ((1U << width) - 1) << (index * width);
    const unsigned nodes = ((1U << (width + 3) / 4) - 1) << (index * width / 4);
    return fmt::format(
        R"(<object type="{0}" os_index="{1}" cpuset="{2:#x}" complete_cpuset="{2:#x}" )"
        R"(nodeset="{3:#x}" complete_nodeset="{3:#x}" gp_index="{4}"{5}>{6}</object>)",
        type, index, cpus, nodes, ++objects_, more, inside);
  }

  std::string group(unsigned node) {
    std::string inside = object("NUMANode", node, 4, "");
    for (unsigned cache = 2 * node; cache < 2 * node + 2; ++cache) {
      std::string cores;
      for (const unsigned cpu : {2 * cache, 2 * cache + 1})
        cores += object("Core", cpu, 1, object("PU", cpu, 1, ""));
      inside += object("L3Cache", cache, 2, cores, R"( depth="3" cache_type="0")");
    }
    for (const Hca& hca : hcas_) {
      if (hca.numa_node == node) inside += device(hca);
    }
    return object("Group", node, 4, inside);
  }

  std::string device(const Hca& hca) {
    return fmt::format(R"(<object type="OSDev" gp_index="{}" name="{}" osdev_type="3">)"
                       R"(<info name="Port1State" value="{}"/><info name="Port1LID" value="{}"/>)"
                       R"(<info name="Port1GID0" value="{}::1"/></object>)",
                       ++objects_, hca.name, hca.active ? 4 : 1, hca.ethernet ? 0 : 7, hca.prefix);
  }

  static std::string distances() {
    std::string values;
    for (int cell = 0; cell < 36; ++cell)
      values += fmt::format("{} ", 10 + std::abs(cell / 6 - cell % 6));
    return fmt::format(R"(<distances2 type="NUMANode" nbobjs="6" kind="5" indexing="os">)"
                       R"(<indexes length="12">0 1 2 3 4 5 </indexes>)"
                       R"(<u64values length="{}">{}</u64values></distances2>)",
                       values.size(), values);
  }

  std::vector<Hca> hcas_;
  int objects_ = 0;
};

class PortChoice : public testing::Test {
 protected:
  void install(std::vector<Hca> hcas) {
    file_ = folder_.write("machine.xml", Export(std::move(hcas)).xml());
  }

  /// The chosen device, or the error's message.
  std::string choice(std::optional<std::uint64_t> cpu, std::optional<std::uint64_t> rank = {}) {
    const auto survey = survey_ports(settings_, {file_, cpu, rank});
    const auto chosen = survey.and_then([](const PortSurvey& found) { return found.chosen; });
    status_ = chosen ? Status::ok : chosen.error().status;
    if (!chosen) return chosen.error().message;
    reason_ = survey->ports[*chosen].verdict;
    return survey->ports[*chosen].device;
  }

  ScratchFolder folder_;
  std::string file_;
  Settings settings_;
  Status status_ = Status::ok;
  std::string reason_;
};

TEST_F(PortChoice, EveryL3CacheOfANumaNodeGetsThatNodesPort) {
  install({{"a", 0}, {"b", 1}});
  for (unsigned cpu = 0; cpu < 8; ++cpu) EXPECT_EQ(choice(cpu), cpu < 4 ? "a" : "b") << cpu;
}

TEST_F(PortChoice, TheSamePackageComesBeforeAShorterDistance) {
  install({{"a", 0}, {"b", 3}});
  EXPECT_EQ(choice(8), "a");
}

TEST_F(PortChoice, DistanceDecidesWithinAPackageAndBetweenPackages) {
  install({{"a", 0}, {"b", 1}});
  EXPECT_EQ(choice(8), "b");
  EXPECT_EQ(choice(23), "b");
  EXPECT_NE(reason_.find("another package"), std::string::npos);
}

TEST_F(PortChoice, ADeadNearestPortIsPassedOver) {
  install({{"dead", 0, false}, {"near", 2}, {"far", 3}});
  EXPECT_EQ(choice(0), "near");
}

TEST_F(PortChoice, AllRanksStayOnOneSubnetEvenIfAnotherIsNearer) {
  install({{"roce", 0, true, "2001", true}, {"other", 1, true, "fec0"}, {"main", 5}});
  for (const unsigned cpu : {0, 4, 20}) EXPECT_EQ(choice(cpu), "main");
}

TEST_F(PortChoice, RanksSpreadEvenlyHoweverTheLauncherDealsThem) {
  for (const unsigned count : {2, 3, 4}) {
    std::vector<Hca> hcas = {{"far", 3}};
    for (unsigned i = 0; i < count; ++i) hcas.push_back({fmt::format("near{}", i), 0});
    install(hcas);
    for (const unsigned stride : {1, 2, 6}) {  // By core, by package, by NUMA node.
      std::map<std::string, int> ranks;
      for (unsigned turn = 0; turn < 2 * count; ++turn) ++ranks[choice(0, turn * stride)];
      for (unsigned i = 1; i <= count; ++i) {
        EXPECT_EQ(ranks[hcas[i].name], 2) << count << " ports, stride " << stride;
      }
    }
  }
}

TEST_F(PortChoice, UnboundRanksSpreadOverAllPorts) {
  install({{"a", 0}, {"b", 5}});
  for (unsigned rank = 0; rank < 4; ++rank) EXPECT_EQ(choice({}, rank), rank % 2 == 0 ? "a" : "b");
}

TEST_F(PortChoice, TheFasterLinkWinsOnlyATie) {
  install({{"slow", 0}, {"fast", 0}, {"fastest", 1}});
  const Machine machine = machine_from_file(file_).value();
  std::vector<PortDescription> ports = machine.recorded_ports;
  for (std::size_t i = 0; i < ports.size(); ++i) ports[i].gigabits_per_second = 100 << i;
  const Placement placement{.cpus = {0}, .local_rank = 0};
  locate_ports(ports, machine, placement);
  EXPECT_EQ(
      ports[nearest_port(ports, candidate_ports(ports, "").value(), machine, placement)].device,
      "fast");
}

TEST_F(PortChoice, TheDeviceSettingOverridesAndAWrongNameListsTheRealOnes) {
  install({{"a", 0}, {"dead", 1, false}, {"b", 3, true, "fec0"}});
  for (const char* name : {"b", "B:1", "dead, b"}) {
    settings_.device = name;
    EXPECT_EQ(choice(0), "b") << name;
  }
  settings_.device = "b:2";
  EXPECT_TRUE(choice(0).ends_with("its ports are a:1, dead:1, b:1"));
  EXPECT_EQ(status_, Status::invalid_argument);
  settings_.device = "dead";
  EXPECT_NE(choice(0).find("dead:1 is not active"), std::string::npos);
}

TEST_F(PortChoice, OnlyAMachineWithoutDevicesGivesNotFound) {
  install({});
  choice(0);
  EXPECT_EQ(status_, Status::not_found);
  install({{"dead", 0, false}});
  choice(0);
  EXPECT_EQ(status_, Status::unreachable);
}

TEST_F(PortChoice, ABadCpuOrFileIsRefusedByName) {
  install({{"a", 0}});
  EXPECT_TRUE(choice(24).starts_with("the machine has no CPU 24"));
  EXPECT_TRUE(choice(1ULL << 32).starts_with("the machine has no CPU"));
  file_ = folder_.write("notes.txt", "no XML");
  EXPECT_NE(choice(0).find("notes.txt is no topology"), std::string::npos);
}

TEST_F(PortChoice, AnExportWithoutCompleteSetsGivesTheSameChoice) {
  install({{"a", 0}, {"b", 5}});
  std::string text = read_topology_file(file_).value();
  for (std::size_t at = 0; (at = text.find(" complete_")) != std::string::npos;) {
    text.erase(at, text.find('"', text.find('"', at) + 1) + 1 - at);
  }
  file_ = folder_.write("incomplete.xml", text);
  EXPECT_EQ(choice(0), "a");
  EXPECT_EQ(choice(23), "b");
}

TEST_F(PortChoice, AnExportOfALaterHwlocIsCalledTooNew) {
  file_ = folder_.write("new.xml",
                        "<?xml version=\"1.0\"?>\n<topology version=\"3.0\">\n</topology>\n");
  EXPECT_NE(choice(0).find("new.xml is from hwloc 3, which is too new"), std::string::npos);
}

}  // namespace
}  // namespace weft::topo
