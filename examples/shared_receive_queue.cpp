// Two XRC connections deliver into one SRQ. With QpType::rc on both sides it is a basic SRQ.

#include <cstring>

#include "support.hpp"

using namespace weft::cm;

int main() {
  Channel server = must(Channel::open());
  Channel client = must(Channel::open());

  // The XRC domain, protection domain and CQ are all supplied.
  Id listener = must(server.create_id({.space = PortSpace::ib, .type = QpType::xrc_receive}));
  must(listener.create_srq({.depth = 8}));
  must(listener.listen());
  Postbox postbox(listener.protection_domain());

  std::vector<Id> connected;
  for (const char* text : {"from the first", "from the second"}) {
    Id near = resolved_id(client, {.space = PortSpace::ib, .type = QpType::xrc_send},
                          listener.local_address());
    must(near.create_qp());
    must(near.connect());

    Id far = must(server.expect(EventKind::connect_request)).request;
    must(far.share_srq(listener));
    must(far.create_qp());
    const std::uint32_t number = far.srq_number();
    must(far.accept({.private_data = std::as_bytes(std::span(&number, 1))}));

    std::uint32_t destination = 0;
    const Event established = must(client.expect(EventKind::established));
    std::memcpy(&destination, established.private_data.data(), sizeof destination);
    must(server.expect(EventKind::established));

    postbox.post_receive(listener.srq());
    postbox.send(near.qp(), text, destination);
    postbox.print_arrival(listener.receive_completions());
    connected.push_back(std::move(near));
    connected.push_back(std::move(far));
  }
}
