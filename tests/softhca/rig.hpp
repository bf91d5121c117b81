// Plain verbs, wrapped just enough for short tests. One process stands on several nodes at once.
#pragma once

#include <gtest/gtest.h>
#include <infiniband/verbs.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tests/soft_control.hpp"
#include "tests/waiting.hpp"

namespace rig {

using weft::test::becomes_readable;
using weft::test::eventually;
using weft::test::fabric_counter;
using weft::test::soft_control;

inline constexpr std::uint32_t qkey = 0x1111;
inline constexpr std::size_t grh_size = 40;
inline constexpr int all_access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                  IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

/// Runs the current test again on a fabric of its own with these options, and returns false.
/// There it returns true.
bool on_fabric(const std::string& options, int nodes = 3);

/// In alphabetical order.
std::vector<std::string> device_names();

ibv_qp_state state_of(ibv_qp* queue_pair);

struct QueuePairOptions {
  ibv_srq* srq = nullptr;
  ibv_cq* cq = nullptr;
  std::uint32_t depth = 64;
};

/// An open device with a CQ on a channel and a registered buffer. It destroys what it made.
class Node {
 public:
  static constexpr std::size_t buffer_size = 1 << 20;

  explicit Node(int number);
  explicit Node(const std::string& device);
  Node(const Node&) = delete;
  ~Node();

  ibv_cq* make_cq(int entries);
  ibv_srq* make_srq(std::uint32_t depth);
  ibv_qp* make_qp(ibv_qp_type type, const QueuePairOptions& options = {});
  ibv_qp* make_ready_ud(std::uint16_t pkey_index = 0, std::uint32_t own_qkey = qkey);
  ibv_ah* make_ah(ibv_ah_attr attributes);
  ibv_mr* make_mr(void* address, std::size_t length, int access);

  /// Has `object` destroyed with the node, in reverse order, unless `destroy` comes first.
  template <typename T>
  T* own(T* object, int (*destroyer)(T*)) {
    if (object != nullptr) owned_.emplace_back(object, [=] { return destroyer(object); });
    return object;
  }
  int destroy(void* object);

  /// With a GID index, the address has a GRH. The two tables must agree on that index.
  ibv_ah_attr address(std::optional<int> gid_index = {}) const;
  ibv_sge entry(std::size_t offset, std::size_t length) const;
  void fill(std::size_t offset, std::size_t length, int seed);
  bool holds(std::size_t offset, std::size_t length, int seed) const;

  int receive(ibv_qp* queue_pair, std::size_t offset, std::size_t length) const;
  int receive(ibv_srq* queue, std::size_t offset, std::size_t length) const;
  /// Waits for a completion.
  ibv_wc next(ibv_cq* queue = nullptr) const;
  bool idle() const;
  /// Waits for an asynchronous event, and acknowledges it.
  ibv_async_event next_event() const;

  ibv_context* context = nullptr;
  ibv_pd* pd = nullptr;
  ibv_comp_channel* channel = nullptr;
  ibv_cq* cq = nullptr;
  std::vector<std::uint8_t> buffer = std::vector<std::uint8_t>(buffer_size);
  ibv_mr* mr = nullptr;

 private:
  std::vector<std::pair<void*, std::function<int()>>> owned_;
};

/// The attributes that a QP of this type needs for each state, and no others.
int required_mask(ibv_qp_type type, ibv_qp_state state);
/// Sound values for every attribute. Retries last a few milliseconds, RNR retries for ever.
ibv_qp_attr attributes_towards(const ibv_ah_attr& address, std::uint32_t peer_number);
int move_to(ibv_qp* queue_pair, ibv_qp_state state, ibv_qp_attr attributes);
void bring_up(ibv_qp* queue_pair, const ibv_qp_attr& attributes);

using Tweak = std::function<void(ibv_qp_attr&)>;
/// `tweak` changes the attributes of `first`.
void connect(const Node& a, ibv_qp* first, const Node& b, ibv_qp* second, const Tweak& tweak = {});

struct Work {
  ibv_wr_opcode opcode = IBV_WR_SEND;
  std::uint64_t id = 0;
  std::vector<ibv_sge> entries = {};
  unsigned flags = IBV_SEND_SIGNALED;
  std::uint32_t immediate = 0;
  ibv_sge remote = {};  ///< Only the address and the key count.
  std::uint64_t compare_add = 0;
  std::uint64_t swap = 0;
  ibv_ah* ah = nullptr;
  std::uint32_t remote_number = 0;  ///< Of a UD QP or an XRC SRQ.
  std::uint32_t remote_qkey = qkey;
};
int post(ibv_qp* queue_pair, Work work);

/// Two nodes with an RC connection between them.
struct Connection {
  explicit Connection(const Tweak& tweak = {}) { connect(a, from, b, to, tweak); }

  /// Posts on `a` and waits for the completion.
  ibv_wc_status run(const Work& work) {
    EXPECT_EQ(post(from, work), 0);
    return a.next().status;
  }

  Node a{0};
  Node b{1};
  ibv_qp* from = a.make_qp(IBV_QPT_RC);
  ibv_qp* to = b.make_qp(IBV_QPT_RC);
};

/// Two nodes with a UD QP each.
struct Datagrams {
  explicit Datagrams(std::optional<int> gid_index = {}) : ah(a.make_ah(b.address(gid_index))) {}

  Work work(std::size_t length) const {
    return {.entries = {a.entry(0, length)}, .ah = ah, .remote_number = to->qp_num};
  }
  ibv_wc_status run(const Work& request) {
    EXPECT_EQ(post(from, request), 0);
    return a.next().status;
  }

  Node a{0};
  Node b{1};
  ibv_qp* from = a.make_ready_ud();
  ibv_qp* to = b.make_ready_ud();
  ibv_ah* ah;
};

}  // namespace rig
