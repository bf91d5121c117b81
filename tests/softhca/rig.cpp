#include "tests/softhca/rig.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <stdexcept>

namespace rig {
namespace {

std::uint8_t pattern_byte(std::size_t index, int seed) { return seed + index * 7 + index / 253; }

std::string first_device_of(int node) {
  setenv("WEFT_SOFT_NODE", std::to_string(node).c_str(), 1);
  const std::vector<std::string> names = device_names();
  return names.empty() ? "at all" : names[0];
}

}  // namespace

bool on_fabric(const std::string& options, int nodes) {
  if (std::getenv("RIG_OWN_FABRIC") != nullptr) return true;
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  const std::string command = "RIG_OWN_FABRIC=1 weft soft --nodes " + std::to_string(nodes) + " " +
                              options + " /proc/" + std::to_string(getpid()) +
                              "/exe --gtest_brief=1 --gtest_filter=" + test.test_suite_name() +
                              "." + test.name();
  EXPECT_EQ(std::system(command.c_str()), 0) << command;
  return false;
}

ibv_qp_state state_of(ibv_qp* queue_pair) {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr creation{};
  EXPECT_EQ(ibv_query_qp(queue_pair, &attributes, IBV_QP_STATE, &creation), 0);
  return attributes.qp_state;
}

std::vector<std::string> device_names() {
  std::vector<std::string> names;
  ibv_device** devices = ibv_get_device_list(nullptr);
  for (ibv_device** next = devices; next != nullptr && *next != nullptr; ++next) {
    names.emplace_back(ibv_get_device_name(*next));
  }
  ibv_free_device_list(devices);
  std::sort(names.begin(), names.end());
  return names;
}

Node::Node(int number) : Node(first_device_of(number)) {}

Node::Node(const std::string& device) {
  ibv_device** devices = ibv_get_device_list(nullptr);
  for (ibv_device** next = devices; next != nullptr && *next != nullptr; ++next) {
    if (device == ibv_get_device_name(*next))
      context = own(ibv_open_device(*next), ibv_close_device);
  }
  ibv_free_device_list(devices);
  if (context == nullptr) throw std::runtime_error("no HCA " + device);
  pd = own(ibv_alloc_pd(context), ibv_dealloc_pd);
  channel = own(ibv_create_comp_channel(context), ibv_destroy_comp_channel);
  cq = make_cq(2048);
  mr = make_mr(buffer.data(), buffer.size(), all_access);
}

Node::~Node() {
  for (; !owned_.empty(); owned_.pop_back()) EXPECT_EQ(owned_.back().second(), 0);
}

int Node::destroy(void* object) {
  const auto found = std::find_if(owned_.begin(), owned_.end(),
                                  [&](const auto& entry) { return entry.first == object; });
  const int error = found->second();
  if (error == 0) owned_.erase(found);
  return error;
}

ibv_cq* Node::make_cq(int entries) {
  return own(ibv_create_cq(context, entries, this, channel, 0), ibv_destroy_cq);
}

ibv_srq* Node::make_srq(std::uint32_t depth) {
  ibv_srq_init_attr wanted{.attr = {.max_wr = depth, .max_sge = 1}};
  return own(ibv_create_srq(pd, &wanted), ibv_destroy_srq);
}

ibv_qp* Node::make_qp(ibv_qp_type type, const QueuePairOptions& options) {
  ibv_cq* queue = options.cq != nullptr ? options.cq : cq;
  ibv_qp_init_attr wanted{
      nullptr, queue, queue, options.srq, {options.depth, options.depth, 2, 2, 64}, type};
  return own(ibv_create_qp(pd, &wanted), ibv_destroy_qp);
}

ibv_qp* Node::make_ready_ud(std::uint16_t pkey_index, std::uint32_t own_qkey) {
  ibv_qp* queue_pair = make_qp(IBV_QPT_UD, {.depth = 1024});
  bring_up(queue_pair, {.qkey = own_qkey, .pkey_index = pkey_index, .port_num = 1});
  return queue_pair;
}

ibv_ah* Node::make_ah(ibv_ah_attr attributes) {
  return own(ibv_create_ah(pd, &attributes), ibv_destroy_ah);
}

ibv_mr* Node::make_mr(void* address, std::size_t length, int access) {
  return own((ibv_reg_mr)(pd, address, length, access), ibv_dereg_mr);
}

ibv_ah_attr Node::address(std::optional<int> gid_index) const {
  ibv_port_attr port{};
  EXPECT_EQ(ibv_query_port(context, 1, &port), 0);
  ibv_ah_attr result{.dlid = port.lid, .is_global = gid_index.has_value(), .port_num = 1};
  if (!gid_index) return result;
  result.grh.sgid_index = *gid_index;
  result.grh.hop_limit = 64;
  EXPECT_EQ(ibv_query_gid(context, 1, *gid_index, &result.grh.dgid), 0);
  return result;
}

ibv_sge Node::entry(std::size_t offset, std::size_t length) const {
  return {reinterpret_cast<std::uint64_t>(buffer.data()) + offset,
          static_cast<std::uint32_t>(length), mr->lkey};
}

void Node::fill(std::size_t offset, std::size_t length, int seed) {
  for (std::size_t index = 0; index < length; ++index) {
    buffer[offset + index] = pattern_byte(index, seed);
  }
}

bool Node::holds(std::size_t offset, std::size_t length, int seed) const {
  for (std::size_t index = 0; index < length; ++index) {
    if (buffer[offset + index] != pattern_byte(index, seed)) return false;
  }
  return true;
}

int Node::receive(ibv_qp* queue_pair, std::size_t offset, std::size_t length) const {
  ibv_sge scatter = entry(offset, length);
  ibv_recv_wr request{offset, nullptr, &scatter, 1};
  ibv_recv_wr* bad = nullptr;
  return ibv_post_recv(queue_pair, &request, &bad);
}

int Node::receive(ibv_srq* queue, std::size_t offset, std::size_t length) const {
  ibv_sge scatter = entry(offset, length);
  ibv_recv_wr request{offset, nullptr, &scatter, 1};
  ibv_recv_wr* bad = nullptr;
  return ibv_post_srq_recv(queue, &request, &bad);
}

ibv_wc Node::next(ibv_cq* queue) const {
  ibv_wc completion{.status = IBV_WC_GENERAL_ERR};
  EXPECT_TRUE(
      eventually([&] { return ibv_poll_cq(queue != nullptr ? queue : cq, 1, &completion) != 0; }));
  return completion;
}

bool Node::idle() const {
  ibv_wc completion{};
  return ibv_poll_cq(cq, 1, &completion) == 0;
}

ibv_async_event Node::next_event() const {
  ibv_async_event event{};
  if (!becomes_readable(context->async_fd) || ibv_get_async_event(context, &event) != 0) {
    throw std::runtime_error("no asynchronous event");
  }
  ibv_ack_async_event(&event);
  return event;
}

int required_mask(ibv_qp_type type, ibv_qp_state state) {
  const bool ud = type == IBV_QPT_UD;
  const bool responds = type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV;
  const bool requests = type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND;
  int mask = 0;
  if (state == IBV_QPS_INIT) {
    mask = IBV_QP_PKEY_INDEX | IBV_QP_PORT | (ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
  } else if (state == IBV_QPS_RTR && !ud) {
    mask = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    if (responds) mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  } else if (state == IBV_QPS_RTS) {
    mask = IBV_QP_SQ_PSN | (requests || responds ? IBV_QP_TIMEOUT : 0);
    if (requests) mask |= IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  }
  return mask;
}

ibv_qp_attr attributes_towards(const ibv_ah_attr& address, std::uint32_t peer_number) {
  return {.path_mtu = IBV_MTU_1024,
          .qkey = qkey,
          .rq_psn = 0xFFFFFE,
          .sq_psn = 0xFFFFFE,
          .dest_qp_num = peer_number,
          .qp_access_flags = all_access,
          .ah_attr = address,
          .max_rd_atomic = 4,
          .max_dest_rd_atomic = 4,
          .min_rnr_timer = 12,
          .port_num = 1,
          .timeout = 8,
          .retry_cnt = 3,
          .rnr_retry = 7};
}

int move_to(ibv_qp* queue_pair, ibv_qp_state state, ibv_qp_attr attributes) {
  attributes.qp_state = state;
  return ibv_modify_qp(queue_pair, &attributes,
                       IBV_QP_STATE | required_mask(queue_pair->qp_type, state));
}

void bring_up(ibv_qp* queue_pair, const ibv_qp_attr& attributes) {
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    EXPECT_EQ(move_to(queue_pair, state, attributes), 0) << "to state " << state;
  }
}

void connect(const Node& a, ibv_qp* first, const Node& b, ibv_qp* second, const Tweak& tweak) {
  ibv_qp_attr attributes = attributes_towards(b.address(), second->qp_num);
  if (tweak) tweak(attributes);
  bring_up(first, attributes);
  bring_up(second, attributes_towards(a.address(), first->qp_num));
}

int post(ibv_qp* queue_pair, Work work) {
  ibv_send_wr request{.wr_id = work.id,
                      .sg_list = work.entries.data(),
                      .num_sge = static_cast<int>(work.entries.size()),
                      .opcode = work.opcode,
                      .send_flags = work.flags};
  request.imm_data = work.immediate;
  request.qp_type.xrc.remote_srqn = work.remote_number;
  if (queue_pair->qp_type == IBV_QPT_UD) {
    request.wr.ud = {work.ah, work.remote_number, work.remote_qkey};
  } else if (work.opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
             work.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    request.wr.atomic = {work.remote.addr, work.compare_add, work.swap, work.remote.lkey};
  } else {
    request.wr.rdma = {work.remote.addr, work.remote.lkey};
  }
  ibv_send_wr* bad = nullptr;
  const int error = ibv_post_send(queue_pair, &request, &bad);
  EXPECT_EQ(bad, error != 0 ? &request : nullptr);
  return error;
}

}  // namespace rig
