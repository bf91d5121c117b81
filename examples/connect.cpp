// Listen, resolve, connect with private data, accept, send and disconnect.
// With the IP address of a local RDMA port as argument, it runs on librdmacm.

#include <cstdio>

#include "support.hpp"

using namespace weft::cm;

int main(int argc, char** argv) {
  const ChannelOptions options{.engine = argc > 1 ? Engine::rdmacm : Engine::in_band};
  Channel server = must(Channel::open(options));
  Channel client = must(Channel::open(options));

  Id listener = must(server.create_id());
  must(listener.bind(argc > 1 ? must(Address::parse(argv[1])) : Address{}));
  must(listener.listen());
  // Between processes, pass this text on and read it with Address::parse.
  std::printf("listening on %s\n", to_string(listener.local_address()).c_str());

  Id near = must(client.create_id());
  must(near.resolve(listener.local_address()));
  must(client.expect(EventKind::address_resolved));
  must(near.create_qp());
  must(near.connect({.private_data = std::as_bytes(std::span("rank 7"))}));

  Event request = must(server.expect(EventKind::connect_request));
  std::printf("request from %.56s\n", reinterpret_cast<const char*>(request.private_data.data()));
  Id far = std::move(request.request);
  must(far.create_qp());
  Postbox postbox(far.protection_domain());
  postbox.post_receive(far.qp());
  must(far.accept());
  must(client.expect(EventKind::established));
  must(server.expect(EventKind::established));

  postbox.send(near.qp(), "hello");
  postbox.print_arrival(far.receive_completions());

  must(near.disconnect());
  must(server.expect(EventKind::disconnected));
  must(client.expect(EventKind::disconnected));
}
