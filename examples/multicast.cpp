// A full member and a send-only member of a group, in the UDP space and then in IPoIB's.
// The second needs an InfiniBand link, and a route for the group through its IPoIB interface.

#include <cstdio>

#include "support.hpp"

using namespace weft::cm;

static void talk_in(PortSpace space) {
  Channel channel = must(Channel::open());
  const Address group = must(Address::parse("239.1.2.3"));

  // This one joins first; its QP is attached when it is made.
  Id receiver = resolved_id(channel, {.space = space}, group);
  must(receiver.join(group));
  must(channel.expect(EventKind::multicast_joined));
  must(receiver.create_qp());
  Postbox postbox(receiver.protection_domain());
  postbox.post_receive(receiver.qp());

  Id sender = resolved_id(channel, {.space = space}, group);
  must(sender.create_qp());
  must(sender.join(group, JoinMode::send_only));
  const Event joined = must(channel.expect(EventKind::multicast_joined));
  std::printf("in the %s space the qkey is %#x\n", std::string(to_string(space)).c_str(),
              raw(joined.qkey));

  postbox.send_datagram(sender.qp(), "to the group", joined);
  postbox.print_arrival(receiver.receive_completions(), weft::verbs::grh_size);
  must(receiver.leave(group));
}

int main() {
  talk_in(PortSpace::udp);
  talk_in(PortSpace::ipoib);
}
