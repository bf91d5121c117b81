// The faults that `weft soft` starts with and `weft soft-control` changes.
#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <memory>

#include "tools/weft/soft.hpp"

namespace weft::tool::soft_fabric {
namespace {

using soft::Faults;

/// Where a value goes, and what it is checked against.
struct FaultTarget {
  Faults& faults;
  std::uint32_t node_count;
};

template <std::atomic<double> Faults::*Field>
Result<void> set_fraction(std::string_view text, const FaultTarget& target) {
  double value = -1;
  const char* end = std::from_chars(text.begin(), text.end(), value).ptr;
  if (end != text.end() || !(value >= 0 && value <= 1))
    return invalid("give a fraction from 0 to 1");
  target.faults.*Field = value;
  return {};
}

template <std::atomic<bool> Faults::*Field>
Result<void> set_switch(std::string_view text, const FaultTarget& target) {
  if (text != "on" && text != "off") return invalid("give on or off");
  target.faults.*Field = text == "on";
  return {};
}

template <std::atomic<std::uint64_t> Faults::*Field>
Result<void> set_limit(std::string_view text, const FaultTarget& target) {
  const auto limit = text == "none" ? soft::unlimited : parse_number(text, 0, 1 << 24);
  return limit.map([&](std::uint64_t value) { target.faults.*Field = value; });
}

template <soft::DropList Faults::*Field>
Result<void> set_drops(std::string_view text, const FaultTarget& target) {
  const auto ordinals =
      text == "none" ? std::vector<std::uint64_t>() : parse_numbers(text, ',', 1, 1'000'000'000);
  if (!ordinals) return tl::unexpected(ordinals.error());
  soft::DropList& list = target.faults.*Field;
  if (ordinals->size() > list.ordinals.size()) {
    return invalid(fmt::format("give at most {} numbers", list.ordinals.size()));
  }
  list.count = 0;
  list.seen = 0;
  std::copy(ordinals->begin(), ordinals->end(), list.ordinals.begin());
  list.count = ordinals->size();
  return {};
}

Result<void> set_drop_size(std::string_view text, const FaultTarget& target) {
  return parse_number(text, 0, 4096).map([&](std::uint64_t size) {
    target.faults.drop_filter.least_size = size;
  });
}

Result<void> set_drop_byte(std::string_view text, const FaultTarget& target) {
  soft::DropFilter& filter = target.faults.drop_filter;
  if (text == "any") {
    filter.has_byte = false;
    return {};
  }
  const auto numbers = parse_numbers(text, '=', 0, 4095);
  if (!numbers || numbers->size() != 2 || numbers->back() > UINT8_MAX) {
    return invalid("give an offset up to 4095 and a value up to 255, such as 1=3, or any");
  }
  filter.byte_offset = numbers->front();
  filter.byte_value = numbers->back();
  filter.has_byte = true;
  return {};
}

Result<void> set_delay(std::string_view text, const FaultTarget& target) {
  return parse_number(text, 0, 60'000'000).map([&](std::uint64_t microseconds) {
    target.faults.delay = static_cast<soft::Nanoseconds>(microseconds) * soft::microsecond;
  });
}

Result<void> set_failing_joins(std::string_view text, const FaultTarget& target) {
  const auto nodes = text == "all" || text == "none"
                         ? std::vector<std::uint64_t>()
                         : parse_numbers(text, ',', 0, target.node_count - 1);
  if (!nodes) return tl::unexpected(nodes.error());
  for (std::atomic<bool>& fails : target.faults.join_fails) fails = text == "all";
  for (const std::uint64_t node : *nodes) target.faults.join_fails[node] = true;
  return {};
}

struct Fault {
  const char* option;
  const char* value_name;
  const char* help;
  Result<void> (*set)(std::string_view text, const FaultTarget& target);
};

constexpr Fault known_faults[] = {
    {"--loss", "P", "The fraction of datagram and multicast deliveries dropped",
     set_fraction<&Faults::loss>},
    {"--multicast-loss", "P", "The same for multicast alone; 1 drops it all",
     set_fraction<&Faults::multicast_loss>},
    {"--duplicate", "P", "The fraction delivered twice", set_fraction<&Faults::duplication>},
    {"--reorder", "P", "The fraction held back for others to overtake",
     set_fraction<&Faults::reordering>},
    {"--delay", "MICROSECONDS", "Carry out each request, and read its buffer, up to this late",
     set_delay},
    {"--drop-unicast", "N,...|none", "Drop the Nth unicast datagram sent from now on",
     set_drops<&Faults::unicast_drops>},
    {"--drop-multicast", "N,...|none", "Drop the Nth multicast datagram for all its receivers",
     set_drops<&Faults::multicast_drops>},
    {"--drop-from-size", "BYTES", "Those two count only datagrams of at least this size",
     set_drop_size},
    {"--drop-with-byte", "OFFSET=VALUE|any", "Those two count only datagrams with this byte",
     set_drop_byte},
    {"--outage", "on|off", "Nothing gets through, on any kind of QP", set_switch<&Faults::outage>},
    {"--fail-registration", "on|off", "Every memory registration fails",
     set_switch<&Faults::registration_fails>},
    {"--fail-join", "NODE,...|all|none", "Multicast joins fail on these nodes", set_failing_joins},
    {"--max-qps", "N|none", "The QPs that a process may have",
     set_limit<&Faults::process_queue_pairs>},
    {"--max-node-qps", "N|none", "The QPs that a node may have",
     set_limit<&Faults::node_queue_pairs>}};

}  // namespace

void FaultOptions::declare(std::vector<Option>& options) {
  for (const Fault& fault : known_faults) {
    options.push_back({fault.option, fault.help, &values_[fault.option], fault.value_name});
  }
}

bool FaultOptions::any() const {
  return std::any_of(values_.begin(), values_.end(),
                     [](const auto& entry) { return !entry.second.empty(); });
}

Result<void> FaultOptions::apply(soft::Fabric& fabric) const {
  const auto rehearsal = std::make_unique<Faults>();
  for (Faults* faults : {rehearsal.get(), &fabric.faults}) {
    for (const Fault& fault : known_faults) {
      const std::string& text = values_.at(fault.option);
      if (text.empty()) continue;
      const Result<void> set = fault.set(text, {*faults, fabric.configuration.nodes});
      if (!set) return invalid(fmt::format("{} {}: {}", fault.option, text, set.error().message));
    }
  }
  return {};
}

std::vector<std::string_view> split_at(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t end = 0; end != std::string_view::npos; text.remove_prefix(end + 1)) {
    end = text.find(separator);
    parts.push_back(text.substr(0, end));
  }
  return parts;
}

Result<std::uint64_t> parse_number(std::string_view text, std::uint64_t least, std::uint64_t most) {
  std::uint64_t value = 0;
  const std::from_chars_result result = std::from_chars(text.begin(), text.end(), value);
  if (result.ec == std::errc() && result.ptr == text.end() && value >= least && value <= most) {
    return value;
  }
  return invalid(fmt::format("'{}' is not a whole number from {} to {}", text, least, most));
}

Result<std::vector<std::uint64_t>> parse_numbers(std::string_view text, char separator,
                                                 std::uint64_t least, std::uint64_t most) {
  std::vector<std::uint64_t> numbers;
  for (const std::string_view part : split_at(text, separator)) {
    const Result<std::uint64_t> number = parse_number(part, least, most);
    if (!number) return tl::unexpected(number.error());
    numbers.push_back(*number);
  }
  return numbers;
}

}  // namespace weft::tool::soft_fabric
