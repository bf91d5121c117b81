// The fabric is one sparse memory file, made by `weft soft` and mapped by every process on it.
// The process that posts a request carries it out, so a target need not be running.
//
// Lock order: a process's own driver, then the fabric, then one process. Every change under the
// fabric's lock takes effect by a single store, so a holder's death leaves nothing to repair.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "plugin/softhca/fabric/family.hpp"
#include "plugin/softhca/fabric/ports.hpp"
#include "plugin/softhca/fabric/process.hpp"

namespace weft::soft {

inline constexpr std::uint32_t max_nodes = 250;
inline constexpr std::uint32_t max_node_ports = 64;
inline constexpr std::uint32_t max_processes = 1U << 16;
inline constexpr std::uint32_t queue_slots = 1U << 16;
inline constexpr std::uint64_t unlimited = ~std::uint64_t{0};

inline constexpr const char* fabric_variable = "WEFT_SOFT_FABRIC";
inline constexpr const char* node_count_variable = "WEFT_SOFT_NODES";
inline constexpr const char* memlock_variable = "WEFT_SOFT_MEMLOCK";

/// Fixed when the fabric is made.
struct Configuration {
  std::uint32_t nodes = 1;
  Family family;
  std::uint32_t broadcast_group_mtu = 2048;  ///< IPoIB's. A port below it has no IPoIB.
  std::uint64_t seed = 1;
  std::uint64_t memlock = unlimited;
  bool routed = false;
  bool timed = false;
  bool process_vm = true;
  bool needs_fork_init = false;
  bool explain = false;
};

/// Picks datagrams by their place in the order of sending, over the whole fabric.
struct DropList {
  std::atomic<std::uint32_t> count;
  std::atomic<std::uint64_t> seen;
  std::array<std::uint64_t, 64> ordinals;
};

/// The kind of datagram that the drop lists count.
struct DropFilter {
  std::atomic<std::uint64_t> least_size;
  std::atomic<bool> has_byte;
  std::atomic<std::uint32_t> byte_offset;
  std::atomic<std::uint8_t> byte_value;
};

/// May change while programs run.
struct Faults {
  std::atomic<double> loss, multicast_loss, duplication, reordering;
  std::atomic<Nanoseconds> delay;
  std::atomic<bool> outage, registration_fails;
  std::atomic<std::uint64_t> process_queue_pairs = unlimited, node_queue_pairs = unlimited;
  std::array<std::atomic<bool>, max_nodes> join_fails;
  DropList unicast_drops, multicast_drops;
  DropFilter drop_filter;
};

struct Device {
  std::array<char, 32> name;
  std::uint32_t node;
  std::uint32_t first_port;
  std::uint32_t port_count;
  std::atomic<bool> removed;
  Shared<QueueRecord> queues;
  std::uint32_t next_slot;
  std::uint32_t used_slots;

  std::span<QueueRecord> records() const { return {queues.get(), used_slots}; }
};

/// A piece of the fabric's memory. Blocks are reused whole and never merged.
struct Block {
  std::uint64_t offset;
  std::uint32_t size_class;
  std::atomic<std::uint32_t> owner;  ///< A process's index plus one; zero when free.
};

enum class ClaimKind : std::uint8_t { none, xrc_domain, xrc_handle, attachment, join, send_join };

/// A process's share in something that several may hold. It ends with the process.
struct Claim {
  ClaimKind kind;
  std::uint32_t process;
  std::uint32_t place;   ///< The port for a join, otherwise the device.
  std::uint64_t number;  ///< The domain, the QP number, or for a join the group's qkey.
  ibv_gid group;
  std::uint32_t registration;   ///< For a join, the port's at that time.
  std::uint16_t gigabits, mtu;  ///< For a join on InfiniBand, the group's.
  std::uint16_t lid;            ///< For an attachment.
};

/// An array that only grows.
template <typename T, std::size_t Capacity>
struct Table {
  std::atomic<std::uint32_t> count;
  T items[Capacity];

  bool full() const { return count == Capacity; }
  T* begin() { return items; }
  T* end() { return items + count; }
  T& operator[](std::size_t index) { return items[index]; }
};

struct Fabric {
  std::uint64_t layout;
  pid_t launcher;
  Configuration configuration;
  Faults faults;

  alignas(cache_line) RobustMutex mutex;
  std::uint64_t used_bytes;
  std::atomic<std::uint64_t> next_identifier;
  std::array<Gauge, queue_kind_count> queues;
  std::array<std::uint64_t, max_nodes> node_queue_pairs;
  Gauge registered_bytes;

  alignas(cache_line) std::atomic<std::uint32_t> claims_version;
  std::atomic<std::uint32_t> manager_restarts;
  Table<Port, max_ports> ports;
  Table<Device, max_ports> devices;
  Table<Claim, 1U << 18> claims;
  Table<Block, 1U << 20> blocks;
  Table<Process, max_processes> processes;
};

inline Fabric& fabric() { return *reinterpret_cast<Fabric*>(fabric_base); }

inline const Family& family() { return fabric().configuration.family; }

class FabricLock {
 public:
  FabricLock() { fabric().mutex.lock(); }
  FabricLock(const FabricLock&) = delete;
  ~FabricLock() { fabric().mutex.unlock(); }
};

/// Makes and maps an empty fabric. Returns its descriptor, or -1 with errno set.
int create_fabric(const Configuration& configuration);

/// Adds a device and its ports. False if the fabric has no room.
bool add_device(std::uint32_t node, const char* name, std::span<const PortSettings> ports);

/// Maps the fabric that the environment names. Returns null, or what is wrong.
const char* attach_fabric();

/// Zeroed memory that is freed when `owner` is reaped, or zero. Both need the fabric's lock.
std::uint64_t allocate_block(const Process& owner, std::size_t size);
void free_blocks(const Process& owner, std::optional<std::uint64_t> only_offset = {});

}  // namespace weft::soft
