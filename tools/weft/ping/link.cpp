#include "tools/weft/ping/link.hpp"

#include <endian.h>
#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <thread>

namespace weft::tool {
namespace {

using cm::QpType;

void must_post(int error, std::string_view action) {
  errno = error;
  must_succeed(error == 0, action);
}

std::optional<ibv_wc> poll_one(ibv_cq* queue) {
  ibv_wc completion;
  const int count = ibv_poll_cq(queue, 1, &completion);
  if (count < 0) stop(Status::device_error, "cannot poll a completion queue");
  return count == 1 ? std::optional(completion) : std::nullopt;
}

}  // namespace

Link::Link(cm::Id id, bool self_managed, std::uint32_t depth)
    : id_(std::move(id)), type_(id_.type()) {
  if (self_managed && type_ == QpType::xrc_receive) {
    ibv_xrcd_init_attr attributes = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1,
                                     O_CREAT};
    own_domain_ = {ibv_open_xrcd(id_.device(), &attributes),
                   [](ibv_xrcd* domain) { return ibv_close_xrcd(domain); }};
    must_succeed(own_domain_ != nullptr, "open an XRC domain");
  }
  if (type_ == QpType::xrc_receive)
    must(id_.create_srq({.depth = depth, .xrc_domain = own_domain_.get()}));
  if (self_managed) {
    create_own_qp(depth);
  } else {
    must(id_.create_qp({.send_depth = depth, .receive_depth = depth}));
  }
  qp_ = own_qp_ ? own_qp_.get() : id_.qp();
  srq_ = id_.srq();
  sends_ = own_sends_ ? own_sends_.get() : id_.send_completions();
  receives_ = own_receives_ ? own_receives_.get() : id_.receive_completions();
}

void Link::create_own_qp(std::uint32_t depth) {
  constexpr ibv_qp_type types[] = {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_SEND,
                                   IBV_QPT_XRC_RECV};
  const auto new_queue = [&](Owned<ibv_cq>& queue) {
    queue.reset(ibv_create_cq(id_.device(), static_cast<int>(depth), nullptr, nullptr, 0));
    must_succeed(queue != nullptr, "create a completion queue");
    return queue.get();
  };
  ibv_qp_init_attr_ex attributes = {
      .qp_type = types[raw(type_)], .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = own_domain_.get()};
  if (type_ != QpType::xrc_receive) {
    attributes.comp_mask = IBV_QP_INIT_ATTR_PD;
    attributes.pd = id_.protection_domain();
    attributes.send_cq = new_queue(own_sends_);
    attributes.cap = {.max_send_wr = depth, .max_send_sge = 1};
  }
  if (type_ != QpType::xrc_receive && type_ != QpType::xrc_send) {
    attributes.recv_cq = new_queue(own_receives_);
    attributes.cap.max_recv_wr = depth;
    attributes.cap.max_recv_sge = 1;
  }
  own_qp_.reset(ibv_create_qp_ex(id_.device(), &attributes));
  must_succeed(own_qp_ != nullptr, fmt::format("create a queue pair ({})", to_string(type_)));
  move_own_qp(IBV_QPS_INIT);
}

void Link::move_own_qp(ibv_qp_state state) {
  auto transition = must(id_.qp_attributes(state));
  must_post(ibv_modify_qp(own_qp_.get(), &transition.attributes, transition.mask),
            "change a queue pair's state");
}

void Link::activate() {
  if (!own_qp_) return;
  move_own_qp(IBV_QPS_RTR);
  move_own_qp(IBV_QPS_RTS);
}

cm::ConnectOptions Link::offer(std::span<const std::byte> private_data) const {
  return {.private_data = private_data, .qp_number = cm::QpNumber{qp_->qp_num}};
}

void Link::aim(const cm::Event& event) {
  ibv_ah_attr path = event.path;
  if (path_) old_paths_.push_back(std::move(path_));
  path_ = {ibv_create_ah(id_.protection_domain(), &path), ibv_destroy_ah};
  must_succeed(path_ != nullptr, "create an address handle");
  remote_qp_ = raw(event.qp_number);
  remote_qkey_ = raw(event.qkey);
}

void Link::aim_at_sender(ibv_wc& completion, std::span<std::byte> buffer, cm::QKey qkey) {
  if (path_) return;
  path_.reset(ibv_create_ah_from_wc(id_.protection_domain(), &completion,
                                    reinterpret_cast<ibv_grh*>(buffer.data()), id_.port_number()));
  must_succeed(path_ != nullptr, "create an address handle for the reply");
  remote_qp_ = completion.src_qp;
  remote_qkey_ = raw(qkey);
}

std::span<std::byte> Link::allocate(std::size_t size) {
  std::vector<std::byte>& bytes = memory_.emplace_back(std::max<std::size_t>(size, 1));
  const bool is_reliable = type_ != QpType::ud && type_ != QpType::uc;
  const unsigned access =
      IBV_ACCESS_LOCAL_WRITE | (is_reliable ? IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE : 0);
  ibv_mr* region = ibv_reg_mr_iova2(id_.protection_domain(), bytes.data(), bytes.size(),
                                    reinterpret_cast<std::uintptr_t>(bytes.data()), access);
  must_succeed(region != nullptr, fmt::format("register {} bytes", size));
  regions_.emplace_back(region, ibv_dereg_mr);
  return {bytes.data(), size};
}

const ibv_mr& Link::region_of(std::span<std::byte> data) const {
  return **std::ranges::find_if(regions_, [&](const Owned<ibv_mr>& region) {
    const auto start = reinterpret_cast<std::uintptr_t>(region->addr);
    return reinterpret_cast<std::uintptr_t>(data.data()) - start <
           region->length + (data.empty() ? 1 : 0);
  });
}

RemoteRange Link::advertise(std::span<std::byte> data) const {
  return {htobe64(reinterpret_cast<std::uintptr_t>(data.data())), htobe32(region_of(data).rkey),
          htobe32(static_cast<std::uint32_t>(data.size()))};
}

void Link::post_receive(std::span<std::byte> buffer) {
  ibv_sge segment = {reinterpret_cast<std::uintptr_t>(buffer.data()),
                     static_cast<std::uint32_t>(buffer.size()), region_of(buffer).lkey};
  ibv_recv_wr request = {
      .wr_id = segment.addr, .sg_list = &segment, .num_sge = buffer.empty() ? 0 : 1};
  ibv_recv_wr* refused = nullptr;
  must_post(srq_ != nullptr ? ibv_post_srq_recv(srq_, &request, &refused)
                            : ibv_post_recv(qp_, &request, &refused),
            "post a receive");
}

void Link::post(ibv_send_wr request, std::span<std::byte> data) {
  ibv_sge segment = {reinterpret_cast<std::uintptr_t>(data.data()),
                     static_cast<std::uint32_t>(data.size())};
  if (!data.empty()) segment.lkey = region_of(data).lkey;
  request.sg_list = &segment;
  request.num_sge = data.empty() ? 0 : 1;
  request.send_flags = IBV_SEND_SIGNALED;
  if (type_ == QpType::ud) request.wr.ud = {path_.get(), remote_qp_, remote_qkey_};
  if (type_ == QpType::xrc_send) request.qp_type.xrc.remote_srqn = remote_srq_;
  ibv_send_wr* refused = nullptr;
  must_post(ibv_post_send(qp_, &request, &refused), "post a send");
}

void Link::post_send(std::span<std::byte> data, std::optional<std::uint32_t> immediate) {
  ibv_send_wr request = {.opcode = immediate ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND};
  request.imm_data = htobe32(immediate.value_or(0));
  post(request, data);
}

void Link::post_rdma(ibv_wr_opcode opcode, std::span<std::byte> data, const RemoteRange& remote) {
  ibv_send_wr request = {.opcode = opcode};
  request.wr.rdma = {be64toh(remote.address), be32toh(remote.key)};
  post(request, data);
}

std::optional<ibv_wc> Link::poll_receive() { return poll_one(receives_); }
std::optional<ibv_wc> Link::poll_send() { return poll_one(sends_); }

std::uint32_t Link::mtu() const {
  ibv_port_attr attributes = {};
  must_post(ibv_query_port(id_.device(), id_.port_number(), &attributes), "query the port");
  return 128U << attributes.active_mtu;
}

void rest_after(Seconds idle) {
  if (idle < std::chrono::milliseconds(20)) return std::this_thread::yield();
  std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace weft::tool
