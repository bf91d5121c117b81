// The one table of settings. It feeds the parser, `fi_info -e` and the manual. To add a setting,
// give Settings a member with its default, add a row here, and refresh docs/settings.md as that
// page says.
#include "core/base/settings_table.hpp"

#include "core/base/setting_fields.hpp"

namespace weft::config {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t mebibyte = 1 << 20;
constexpr std::uint64_t tebibyte = mebibyte << 20;

Field pkey_field() {
  const auto parse = [](std::string_view typed) {
    const auto key = parse_number(typed);
    return key && *key <= 0xffff && (*key & 0x7fff) != 0 ? key : std::nullopt;
  };
  Field pkey = field(
      &Settings::pkey, "0x0001 to 0xffff, except 0x8000", parse,
      [](std::optional<std::uint32_t> key) { return key ? fmt::format("{:#06x}", *key) : ""; });
  // Other tools print keys as four hexadecimal digits. Five digits can only be decimal.
  pkey.doubt = [](std::string_view typed) -> std::string {
    const std::uint64_t key = parse_number(typed).value_or(0);
    if (key < 10 || typed.size() > 4 || typed.find_first_not_of("0123456789") != typed.npos)
      return {};
    return fmt::format("is read as decimal, which is {:#06x}; write 0x{} if it is hexadecimal", key,
                       typed);
  };
  return pkey;
}

std::vector<Setting> make_settings_table() {
  return {
      {"LANES", field(&Settings::lanes, "a list of shm, ud, rc and xrc", parse_lanes, format_lanes),
       "The lanes that may carry messages"},
      {"DEVICE",
       text_field(&Settings::device, "devices or ports, such as mlx5_0 or mlx5_0:1,mlx5_2:1"),
       "The ports to choose the nearest from; unset, all"},
      {"MAX_RAILS", number_field(&Settings::max_rails, 1, 4),
       "The most ports that carry one process's traffic at once; other usable ports stand by"},
      {"NODE_ID", text_field(&Settings::node_id, "any text"),
       "Processes with equal values share memory; unset, the boot id and network namespace"},
      {"STATS", text_field(&Settings::stats, "a folder"),
       "Where each process writes its statistics file; unset, none is written"},
      {"LOG", choice_field(&Settings::log, {"error", "warning", "info", "debug"}),
       "How much goes to standard error; from info on, every rank gives its own warnings"},
      {"PEER_TIMEOUT", seconds_field(&Settings::peer_timeout, 10ms, 720h),
       "How long a peer may stay silent before its operations fail"},

      {"SERVICE_LEVEL", number_field(&Settings::service_level, 0, 15),
       "The InfiniBand service level of all traffic"},
      {"TRAFFIC_CLASS", number_field(&Settings::traffic_class, 0, 255),
       "The traffic class (on RoCE, DSCP times 4); unset, the port's"},
      {"PKEY", pkey_field(), "The partition; unset, the port's first with full membership"},
      {"GID",
       text_field(&Settings::gid, "a GID, IP address or subnet, such as 192.0.2.0/24",
                  is_address_or_subnet),
       "Selects the local GID; unset, RoCE v2 over IPv4 is preferred"},

      {"MAX_CONNECTIONS", number_field(&Settings::max_connections, 0, 1'000'000),
       "The most rc and xrc connections of a process; further peers stay on ud"},
      {"CONNECT_AFTER", number_field(&Settings::connect_after, 0, 1'000'000'000),
       "Packets exchanged on ud before a peer gets a connection"},
      {"IDLE_TIMEOUT", seconds_field(&Settings::idle_timeout, 1ms, 720h),
       "How long a connection must be idle before it gives way to a busy peer"},
      {"SRQ_SIZE", number_field(&Settings::srq_size, 2, 65536),
       "Buffers that a shared receive queue starts with"},
      {"SRQ_MAX", number_field(&Settings::srq_max, 2, 65536),
       "Buffers that a shared receive queue may grow to"},
      {"EAGER_LIMIT", size_field(&Settings::eager_limit, 256, mebibyte),
       "Longer messages through the HCA wait for their receive"},
      {"SHM_EAGER_LIMIT", size_field(&Settings::shm_eager_limit, 256, mebibyte),
       "Longer messages through shared memory wait for their receive"},
      {"UNEXPECTED_LIMIT", size_field(&Settings::unexpected_limit, 0, tebibyte),
       "Past this much unmatched data, short messages wait for their receive too"},
      {"REGISTRATION_CACHE", size_field(&Settings::registration_cache, 0, 64 * tebibyte),
       "Application memory that stays registered between transfers; 0 turns the cache off"},
      {"RELAXED_ORDERING", switch_field(&Settings::relaxed_ordering),
       "Whether the HCA's writes of messages may pass each other on PCIe; those to windows never "
       "do"},
      {"SINGLE_COPY", switch_field(&Settings::single_copy),
       "Whether shm may copy long messages with process_vm_readv and process_vm_writev"},
      {"SINGLE_COPY_COST", number_field(&Settings::single_copy_cost, 0, 1'000'000'000),
       "Nanoseconds; shm prefers a single copy once writing to shared memory would take longer"},

      {"BCAST", choice_field(&Settings::bcast, {"auto", "multicast", "off"}),
       "Whether collectives use multicast where it pays, always, or never"},
      {"BCAST_MIN_NODES", number_field(&Settings::bcast_min_nodes, 2, 1'000'000),
       "With BCAST=auto, the fewest nodes of a communicator that uses multicast"},
      {"BCAST_MIN_CALLS", number_field(&Settings::bcast_min_calls, 1, 1'000'000'000),
       "With BCAST=auto, a communicator turns to Weft's collectives at this call"},
      {"BCAST_MAX_SIZE", size_field(&Settings::bcast_max_size, 0, tebibyte),
       "With BCAST=auto, the most bytes that a node multicasts in one collective"},
      {"ALLREDUCE_MAX_SIZE", size_field(&Settings::allreduce_max_size, 0, tebibyte),
       "With BCAST=auto, the longest allreduce that goes up a tree of nodes"},
      {"ALLGATHER_MAX_SIZE", size_field(&Settings::allgather_max_size, 0, tebibyte),
       "With BCAST=auto, the longest result of an allgather that uses multicast"},
      {"BCAST_MAX_GROUPS", number_field(&Settings::bcast_max_groups, 0, 1024),
       "The most multicast groups that a process joins for collectives"},
      {"BCAST_ADDRESSES", number_field(&Settings::bcast_addresses, 1, 1 << 18),
       "How many group addresses collectives choose among; the same on all ranks"},
      {"BCAST_PROBE_TIMEOUT", seconds_field(&Settings::bcast_probe_timeout, 10ms, 1h),
       "How long a new group is probed before multicast is taken not to work"},

      {"CONFIG", text_field(&Settings::config, "a file"),
       "A file of NAME=value lines; variables in the environment override it"},
  };
}

}  // namespace

const std::vector<Setting>& settings_table() {
  static const auto* const table = new std::vector<Setting>(make_settings_table());
  return *table;
}

}  // namespace weft::config
