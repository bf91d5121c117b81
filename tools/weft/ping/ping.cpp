// `weft ping`: connects two ids, and checks and times what passes between them.

#include <algorithm>
#include <memory>

#include "tools/weft/ping/commands.hpp"
#include "tools/weft/ping/directory.hpp"
#include "tools/weft/ping/protocols.hpp"

namespace weft::tool {
namespace {

constexpr std::uint16_t default_ping_port = 7174;
constexpr std::uint64_t endless = UINT64_MAX;

struct PingOptions {
  std::string server;
  std::string listen;
  std::string protocol = "weft";
  std::string engine;
  std::string qp;
  bool self_managed = false;
  std::optional<std::uint64_t> count;
  std::optional<std::uint64_t> size;
  std::uint64_t connections = 1;
  double timeout = 20;
};

struct PingProtocol {
  std::string_view name;
  std::string_view qp;
  std::uint64_t count;
  std::uint64_t most_count;
  std::uint64_t size;
  void (*client)(Conversation&, const PingPlan&);
  void (*server)(Conversation&, const PingPlan&);
};

constexpr PingProtocol ping_protocols[] = {
    {"weft", "rc", 100, UINT32_MAX - 1, 64, echo_client, echo_server},
    {"rping", "rc", endless, endless, 64, rping_client, rping_server},
    {"udaddy", "ud", 10, 4096, 100, udaddy_client, udaddy_server},
};

cm::IdOptions id_options(std::string_view qp, bool listens) {
  if (qp == "rc") return {.space = cm::PortSpace::tcp};
  if (qp == "ud") return {.space = cm::PortSpace::udp};
  if (qp == "uc") return {.space = cm::PortSpace::ib, .type = cm::QpType::uc};
  return {.space = cm::PortSpace::ib,
          .type = listens ? cm::QpType::xrc_receive : cm::QpType::xrc_send};
}

PingPlan plan_ping(const PingOptions& options, const PingProtocol& protocol) {
  const bool is_stock = protocol.name != "weft";
  if (options.server.empty() == options.listen.empty()) {
    stop(Status::invalid_argument, "give either --listen ADDR or the server's ADDR");
  }
  if (is_stock &&
      (options.connections != 1 || (!options.qp.empty() && options.qp != protocol.qp))) {
    stop(Status::invalid_argument, "{} makes one connection, with --qp {}", protocol.name,
         protocol.qp);
  }
  PingPlan plan{.count = options.count.value_or(protocol.count),
                .size = options.size.value_or(protocol.size),
                .connections = options.connections};
  if (protocol.name == "rping" && plan.count == 0) plan.count = endless;
  require_range("--count", plan.count, 0, protocol.most_count);
  require_range("--size", plan.size, is_stock ? 1 : 0, longest_ping);
  require_range("--connections", plan.connections, 1, most_connections);
  require_range("--timeout", options.timeout, 0.001, 86400);
  plan.server = must(cm::Address::parse(options.server + options.listen, default_ping_port));
  return plan;
}

void run_ping(const PingOptions& options) {
  const auto& protocol = *std::ranges::find(ping_protocols, options.protocol, &PingProtocol::name);
  PingPlan plan = plan_ping(options, protocol);
  const bool listens = !options.listen.empty();
  const bool in_band =
      options.engine.empty() ? protocol.name == "weft" : options.engine == "in-band";
  const auto timeout = std::chrono::ceil<std::chrono::milliseconds>(Seconds(options.timeout));
  Conversation conversation(
      {.channel = {.engine = in_band ? cm::Engine::in_band : cm::Engine::rdmacm,
                   .timeout = timeout},
       .id = id_options(options.qp.empty() ? protocol.qp : options.qp, listens),
       .self_managed = options.self_managed,
       .depth = protocol.name == "udaddy" ? std::max<std::uint32_t>(plan.count, 1) : 4});
  if (!listens) {
    if (in_band && !plan.server.is_in_band()) plan.server = ask_directory(plan.server, timeout);
    return protocol.client(conversation, plan);
  }
  const cm::Address listener =
      conversation.listen(in_band ? cm::Address{.port = plan.server.port} : plan.server);
  std::optional<Directory> directory;
  if (in_band) {
    directory.emplace(plan.server, listener);
    say("listening on {} as {}", to_string(directory->address()), to_string(listener));
  } else {
    say("listening on {}", to_string(listener));
  }
  protocol.server(conversation, plan);
}

}  // namespace

Command ping_command() {
  const auto options = std::make_shared<PingOptions>();
  return {.name = "ping",
          .summary = "Test connections, with Weft or with stock rping and udaddy",
          .options = {{"ADDR", "The server: HOST, HOST:PORT (7174) or the weft: address it printed",
                       &options->server},
                      {"--listen", "Serve one client at this address of the host", &options->listen,
                       "ADDR"},
                      {"--qp",
                       "The QP type, the same on both sides (rc)",
                       &options->qp,
                       "TYPE",
                       {"rc", "uc", "ud", "xrc"}},
                      {"--self-managed", "Create and move the QP outside the connection manager",
                       &options->self_managed},
                      {"--count", "Messages to send (100; rping: until interrupted; udaddy: 10)",
                       &options->count, "N"},
                      {.name = "--size",
                       .help = "Bytes in a message (64; udaddy: 100)",
                       .target = &options->size,
                       .value_name = "SIZE",
                       .is_size = true},
                      {"--connections",
                       "Connections to make at once; the first carries the messages (1)",
                       &options->connections, "N"},
                      {"--protocol",
                       "What the other side speaks (weft)",
                       &options->protocol,
                       "NAME",
                       {"weft", "rping", "udaddy"}},
                      {"--engine",
                       "The connection manager (in-band; rping and udaddy: rdmacm)",
                       &options->engine,
                       "NAME",
                       {"in-band", "rdmacm"}},
                      {"--timeout", "Give up on a peer that is silent this long (20)",
                       &options->timeout, "SECONDS"}},
          .footer =
              "An in-band server hands out its fabric address over TCP at ADDR.\n"
              "Example: weft ping --listen 0.0.0.0 --qp xrc, then weft ping --qp xrc HOST",
          .run = [options] { return run_tester([&] { run_ping(*options); }); }};
}

}  // namespace weft::tool
