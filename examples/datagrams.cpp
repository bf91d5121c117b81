// A UD id looks up its server's QP number and qkey.

#include <cstdio>

#include "support.hpp"

using namespace weft::cm;

int main() {
  Channel server = must(Channel::open());
  Channel client = must(Channel::open());

  Id listener = must(server.create_id({.space = PortSpace::udp, .qkey = QKey{0x7E57}}));
  must(listener.listen());
  Id near = resolved_id(client, {.space = PortSpace::udp}, listener.local_address());
  must(near.create_qp());
  must(near.connect());

  Id far = must(server.expect(EventKind::connect_request)).request;
  must(far.create_qp());
  Postbox postbox(far.protection_domain());
  postbox.post_receive(far.qp());
  must(far.accept());

  const Event found = must(client.expect(EventKind::established));
  std::printf("the server is QP %#x with qkey %#x\n", raw(found.qp_number), raw(found.qkey));
  postbox.send_datagram(near.qp(), "one datagram", found);
  postbox.print_arrival(far.receive_completions(), weft::verbs::grh_size);
}
