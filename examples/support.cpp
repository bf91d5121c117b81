#include "support.hpp"

#include <cstdio>
#include <cstdlib>
#include <thread>

namespace {

constexpr std::size_t half = 256;

void check(bool succeeded, const char* action) {
  if (!succeeded) give_up(std::string("cannot ") + action);
}

ibv_wc await_completion(ibv_cq* queue) {
  ibv_wc completion;
  for (int polls = 0; ibv_poll_cq(queue, 1, &completion) != 1; ++polls) {
    check(polls < 60'000, "get a completion within a minute");
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  if (completion.status != IBV_WC_SUCCESS) give_up(ibv_wc_status_str(completion.status));
  return completion;
}

}  // namespace

void give_up(const std::string& message) {
  std::fprintf(stderr, "error: %s\n", message.c_str());
  std::exit(1);
}

weft::cm::Id resolved_id(weft::cm::Channel& channel, const weft::cm::IdOptions& options,
                         const weft::cm::Address& address) {
  weft::cm::Id id = must(channel.create_id(options));
  must(id.resolve(address));
  must(channel.expect(weft::cm::EventKind::address_resolved));
  return id;
}

Postbox::Postbox(ibv_pd* protection_domain)
    : memory_(2 * half),
      region_(
          ibv_reg_mr(protection_domain, memory_.data(), memory_.size(), IBV_ACCESS_LOCAL_WRITE)) {
  check(region_ != nullptr, "register memory");
}

Postbox::~Postbox() { ibv_dereg_mr(region_); }

ibv_sge Postbox::segment(std::size_t offset, std::size_t size) const {
  return {reinterpret_cast<std::uintptr_t>(&memory_[offset]), static_cast<std::uint32_t>(size),
          region_->lkey};
}

void Postbox::post_receive(ibv_qp* qp) {
  ibv_sge room = segment(0, half);
  ibv_recv_wr request = {.sg_list = &room, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  check(ibv_post_recv(qp, &request, &refused) == 0, "post a receive");
}

void Postbox::post_receive(ibv_srq* srq) {
  ibv_sge room = segment(0, half);
  ibv_recv_wr request = {.sg_list = &room, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  check(ibv_post_srq_recv(srq, &request, &refused) == 0, "post a shared receive");
}

void Postbox::post(ibv_qp* qp, std::string_view text, ibv_send_wr request) {
  ibv_sge data = segment(half, text.copy(&memory_[half], half));
  request.sg_list = &data;
  request.num_sge = 1;
  request.opcode = IBV_WR_SEND;
  request.send_flags = IBV_SEND_SIGNALED;
  ibv_send_wr* refused = nullptr;
  check(ibv_post_send(qp, &request, &refused) == 0, "post a send");
  await_completion(qp->send_cq);
}

void Postbox::send(ibv_qp* qp, std::string_view text, std::uint32_t srq_number) {
  ibv_send_wr request = {};
  request.qp_type.xrc.remote_srqn = srq_number;
  post(qp, text, request);
}

void Postbox::send_datagram(ibv_qp* qp, std::string_view text, const weft::cm::Event& destination) {
  ibv_ah_attr path = destination.path;
  ibv_ah* handle = ibv_create_ah(qp->pd, &path);
  check(handle != nullptr, "create an address handle");
  ibv_send_wr request = {};
  request.wr.ud = {handle, raw(destination.qp_number), raw(destination.qkey)};
  post(qp, text, request);
  ibv_destroy_ah(handle);
}

void Postbox::print_arrival(ibv_cq* completions, std::size_t skip) {
  const auto size = static_cast<int>(await_completion(completions).byte_len - skip);
  std::printf("received \"%.*s\"\n", size, &memory_[skip]);
}
