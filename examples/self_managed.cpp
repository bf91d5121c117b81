// The client creates its own QP and moves it with the attributes that its id works out.

#include "support.hpp"

using namespace weft::cm;

static void move_qp(ibv_qp* qp, const Id& id, ibv_qp_state state) {
  auto transition = must(id.qp_attributes(state));
  if (ibv_modify_qp(qp, &transition.attributes, transition.mask) != 0)
    give_up("cannot move the QP");
}

int main() {
  Channel server = must(Channel::open());
  Channel client = must(Channel::open());
  Id listener = must(server.create_id());
  must(listener.listen());

  Id near = resolved_id(client, {}, listener.local_address());
  ibv_cq* completions = ibv_create_cq(near.device(), 2, nullptr, nullptr, 0);
  ibv_qp_init_attr wanted = {
      .send_cq = completions,
      .recv_cq = completions,
      .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
      .qp_type = IBV_QPT_RC};
  ibv_qp* qp = completions != nullptr ? ibv_create_qp(near.protection_domain(), &wanted) : nullptr;
  if (qp == nullptr) give_up("cannot create the QP");
  move_qp(qp, near, IBV_QPS_INIT);
  must(near.connect({.qp_number = QpNumber{qp->qp_num}}));

  Id far = must(server.expect(EventKind::connect_request)).request;
  must(far.create_qp());
  Postbox postbox(far.protection_domain());
  postbox.post_receive(far.qp());
  must(far.accept());

  must(client.expect(EventKind::connect_response));
  move_qp(qp, near, IBV_QPS_RTR);
  move_qp(qp, near, IBV_QPS_RTS);
  must(near.establish());
  must(server.expect(EventKind::established));

  postbox.send(qp, "from a QP of my own");
  postbox.print_arrival(far.receive_completions());
  ibv_destroy_qp(qp);
  ibv_destroy_cq(completions);
}
