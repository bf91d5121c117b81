// The QP type is apart from the port space: UC in the IB space, and a pairing that cannot be.

#include <cstdio>

#include "support.hpp"

using namespace weft::cm;

int main() {
  Channel server = must(Channel::open());
  Channel client = must(Channel::open());

  const auto impossible = server.create_id({.space = PortSpace::tcp, .type = QpType::uc});
  if (impossible) give_up("the TCP space took a UC id");
  std::printf("refused: %s\n", impossible.error().message.c_str());

  const IdOptions unreliable{.space = PortSpace::ib, .type = QpType::uc};
  Id listener = must(server.create_id(unreliable));
  must(listener.listen());
  Id near = resolved_id(client, unreliable, listener.local_address());
  must(near.create_qp());
  must(near.connect());

  Id far = must(server.expect(EventKind::connect_request)).request;
  std::printf("the request's id is %s\n", std::string(to_string(far.type())).c_str());
  must(far.create_qp());
  Postbox postbox(far.protection_domain());
  postbox.post_receive(far.qp());
  must(far.accept());
  must(client.expect(EventKind::established));

  postbox.send(near.qp(), "over UC");
  postbox.print_arrival(far.receive_completions());
}
