// `weft mcast`: sends to a multicast group or receives from it, as mckey does.

#include <endian.h>

#include <memory>
#include <thread>

#include "tools/weft/ping/commands.hpp"
#include "tools/weft/ping/conversation.hpp"

namespace weft::tool {
namespace {

/// Marks immediate data as a sequence number. mckey puts its 24-bit QP number there.
constexpr std::uint32_t sequence_mark = 0x8000'0000;
constexpr std::uint64_t deepest_queue = 512;

struct McastOptions {
  std::string group;
  std::string bind;
  bool send = false;
  bool send_only = false;
  bool ipoib = false;
  std::uint64_t count = 10;
  std::uint64_t size = 100;
  double pause = 3;
  double timeout = 60;
};

void join_group(Conversation& conversation, const cm::Address& group, cm::JoinMode mode) {
  must(conversation.first().id().join(group, mode));
  const cm::Event joined = must(conversation.channel().expect(cm::EventKind::multicast_joined));
  conversation.first().aim(joined);
  say("joined {} as {} with LID {:#x} and qkey {:#010x}", to_string(group),
      to_string(std::bit_cast<verbs::Gid>(joined.path.grh.dgid)), joined.path.dlid,
      raw(joined.qkey));
}

void send_to_group(Conversation& conversation, const McastOptions& options) {
  const auto data = conversation.first().allocate(options.size);
  std::this_thread::sleep_for(Seconds(options.pause));
  for (std::uint32_t sequence = 0; sequence < options.count; ++sequence) {
    fill_pattern(data, sequence);
    conversation.take_events();
    conversation.send(data, sequence | sequence_mark);
  }
  say("{} datagrams of {} bytes sent", options.count, options.size);
}

void receive_from_group(Conversation& conversation, const McastOptions& options,
                        std::size_t buffer_size) {
  std::uint64_t checked = 0;
  for (std::uint64_t received = 0; received < options.count; ++received) {
    const auto arrival = conversation.receive(conversation.timeout());
    if (!arrival) {
      stop(Status::timed_out,
           "only {} of {} datagrams arrived; check that a sender runs and that the switches pass "
           "multicast",
           received, options.count);
    }
    const auto payload = buffer_of(*arrival).subspan(verbs::grh_size);
    const std::uint32_t immediate = be32toh(arrival->imm_data);
    if ((arrival->wc_flags & IBV_WC_WITH_IMM) != 0 && (immediate & sequence_mark) != 0) {
      check_pattern(payload, payload.size(), immediate & ~sequence_mark);
      ++checked;
    }
    conversation.first().post_receive({buffer_of(*arrival).data(), buffer_size});
  }
  say("{} datagrams received; {} were Weft's, and intact", options.count, checked);
}

void run_mcast(const McastOptions& options) {
  require_range("--count", options.count, 0, sequence_mark - 1);
  require_range("--pause", options.pause, 0, 86400);
  require_range("--timeout", options.timeout, 0.001, 86400);
  const cm::Address group = must(cm::Address::parse(options.group));
  if (!group.is_multicast()) {
    stop(Status::invalid_argument, "{} is not a multicast address, such as 239.1.2.3",
         options.group);
  }
  const auto depth =
      static_cast<std::uint32_t>(std::clamp<std::uint64_t>(options.count, 1, deepest_queue));
  // Without an address to bind to, the in-band engine takes Weft's port and needs no route.
  const bool by_address = !options.bind.empty();
  Conversation conversation(
      {.channel = {.engine = by_address ? cm::Engine::rdmacm : cm::Engine::in_band,
                   .timeout =
                       std::chrono::ceil<std::chrono::milliseconds>(Seconds(options.timeout))},
       .depth = depth});
  cm::Id id = must(conversation.channel().create_id(
      {.space = options.ipoib ? cm::PortSpace::ipoib : cm::PortSpace::udp}));
  if (!options.bind.empty()) must(id.bind(must(cm::Address::parse(options.bind))));
  if (id.device() == nullptr) {
    must(id.resolve(group));
    must(conversation.channel().expect(cm::EventKind::address_resolved));
  }
  Link& link = conversation.add_link(std::move(id));
  conversation.require_fit(options.size);

  const bool sends = options.send || options.send_only;
  const std::size_t buffer_size = verbs::grh_size + link.mtu();
  if (!sends) {
    const auto buffers = link.allocate(depth * buffer_size);
    for (std::size_t at = 0; at < buffers.size(); at += buffer_size)
      link.post_receive(buffers.subspan(at, buffer_size));
  }
  join_group(conversation, group, options.send_only ? cm::JoinMode::send_only : cm::JoinMode::full);
  sends ? send_to_group(conversation, options)
        : receive_from_group(conversation, options, buffer_size);
  must(link.id().leave(group));
}

}  // namespace

Command mcast_command() {
  const auto options = std::make_shared<McastOptions>();
  return {
      .name = "mcast",
      .summary = "Test multicast, with Weft or with stock mckey",
      .options = {{.name = "GROUP",
                   .help = "A multicast address, such as 239.1.2.3",
                   .target = &options->group,
                   .required = true},
                  {"--send", "Send to the group; the default is to receive", &options->send},
                  {"--send-only", "Send, as a member that receives nothing", &options->send_only},
                  {"--bind", "Use the port that has this IP address", &options->bind, "ADDR"},
                  {"--ipoib", "Join IPoIB's group of that address, with its qkey", &options->ipoib},
                  {"--count", "Datagrams to send or wait for (10)", &options->count, "N"},
                  {.name = "--size",
                   .help = "Bytes in a datagram sent (100)",
                   .target = &options->size,
                   .value_name = "SIZE",
                   .is_size = true},
                  {"--pause", "Time for the switches between joining and sending (3)",
                   &options->pause, "SECONDS"},
                  {"--timeout", "Give up when nothing arrives for this long (60)",
                   &options->timeout, "SECONDS"}},
      .run = [options] { return run_tester([&] { run_mcast(*options); }); }};
}

}  // namespace weft::tool
