#include "tests/unit/cm/ends.hpp"

#include <cstdlib>
#include <thread>

namespace weft::cm {
namespace {

std::optional<ibv_wc> await_completion(ibv_cq* queue, std::chrono::milliseconds limit) {
  const auto end = std::chrono::steady_clock::now() + limit;
  ibv_wc completion;
  while (ibv_poll_cq(queue, 1, &completion) != 1) {
    if (std::chrono::steady_clock::now() > end) return std::nullopt;
    std::this_thread::sleep_for(100us);
  }
  return completion;
}

}  // namespace

Mailbox::Mailbox(ibv_pd* protection_domain)
    : region_(ibv_reg_mr(protection_domain, memory_.data(), memory_.size(), IBV_ACCESS_LOCAL_WRITE),
              ibv_dereg_mr) {}

void Mailbox::post_receive(ibv_qp* qp, ibv_srq* srq) {
  offset_ = qp != nullptr && qp->qp_type == IBV_QPT_UD ? verbs::grh_size : 0;
  ibv_sge segment = {reinterpret_cast<std::uintptr_t>(memory_.data()), slot_size, region_->lkey};
  ibv_recv_wr request = {.sg_list = &segment, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  ASSERT_EQ(srq != nullptr ? ibv_post_srq_recv(srq, &request, &refused)
                           : ibv_post_recv(qp, &request, &refused),
            0);
}

void Mailbox::send(ibv_qp* qp, std::string_view text, const Event* event,
                   std::uint32_t srq_number) {
  text.copy(&memory_[slot_size], slot_size);
  ibv_sge segment = {reinterpret_cast<std::uintptr_t>(&memory_[slot_size]),
                     static_cast<std::uint32_t>(text.size()), region_->lkey};
  ibv_send_wr request = {
      .sg_list = &segment, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
  std::unique_ptr<ibv_ah, int (*)(ibv_ah*)> handle(nullptr, ibv_destroy_ah);
  if (event != nullptr) {
    ibv_ah_attr path = event->path;
    handle.reset(ibv_create_ah(qp->pd, &path));
    ASSERT_TRUE(handle);
    request.wr.ud = {handle.get(), raw(event->qp_number), raw(event->qkey)};
  }
  request.qp_type.xrc.remote_srqn = srq_number;
  ibv_send_wr* refused = nullptr;
  ASSERT_EQ(ibv_post_send(qp, &request, &refused), 0);
  ASSERT_EQ(await_completion(qp->send_cq, 60s).value().status, IBV_WC_SUCCESS);
}

std::string Mailbox::receive(ibv_cq* queue, std::chrono::milliseconds limit) {
  const auto completion = await_completion(queue, limit);
  if (!completion) return "nothing";
  if (completion->status == IBV_WC_WR_FLUSH_ERR) return "flushed";
  if (completion->status != IBV_WC_SUCCESS) return ibv_wc_status_str(completion->status);
  return {&memory_[offset_], completion->byte_len - offset_};
}

std::vector<Engine> engines_to_test() {
  if (std::getenv("WEFT_TEST_RDMA_ADDRESS") == nullptr) return {Engine::in_band};
  return {Engine::in_band, Engine::rdmacm};
}

Address Ends::local() const {
  const char* host = std::getenv("WEFT_TEST_RDMA_ADDRESS");
  return is_in_band() || host == nullptr ? Address{} : value_of(Address::parse(host));
}

bool Ends::has_xrc() {
  Id id = value_of(server.create_id());
  value_of(id.bind(local()));
  ibv_device_attr attributes = {};
  ibv_query_device(id.device(), &attributes);
  return (attributes.device_cap_flags & IBV_DEVICE_XRC) != 0;
}

void Ends::listen(const IdOptions& options) {
  listener = value_of(server.create_id(options));
  value_of(listener.bind(local()));
  value_of(listener.listen());
}

Id Ends::resolve(const IdOptions& options) {
  Id id = value_of(client.create_id(options));
  value_of(id.resolve(listener.local_address()));
  value_of(client.expect(EventKind::address_resolved));
  return id;
}

Id Ends::next_request() { return value_of(server.expect(EventKind::connect_request)).request; }

void Ends::accept(Id& passive) {
  value_of(passive.accept());
  value_of(client.expect(EventKind::established));
  value_of(server.expect(EventKind::established));
}

void Ends::connect(const IdOptions& options) {
  listen(options);
  near = resolve(options);
  value_of(near.create_qp());
  value_of(near.connect());
  far = next_request();
  value_of(far.create_qp());
  accept(far);
}

}  // namespace weft::cm
