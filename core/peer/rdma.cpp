#include "core/peer/rdma.hpp"

#include "core/base/log.hpp"

namespace weft::peer {
namespace {

/// Below this, a second registration and completion cost more than the wire time that they save.
constexpr std::size_t least_striped_size = 128 << 10;
constexpr Duration connection_wait = std::chrono::milliseconds(50);
constexpr Duration pause_between_waits = std::chrono::seconds(2);

/// A peer that cannot get a connection must not make every transfer wait for one.
bool counts_on_connection(Peer& peer) {
  const Time now = Clock::now();
  Time& until = peer.promotion.awaited_until;
  if (now >= until + pause_between_waits) until = now + connection_wait;
  return now < until;
}

bool can_read_on(const Connection* connection) {
  return connection != nullptr && connection->traffic.may_read() &&
         !(connection->is_stripe() && connection->traffic.closing());
}

Connection* find_reader(const Peer& peer, std::uint32_t serial) {
  const auto is_it = [&](const Connection* connection) {
    return can_read_on(connection) && connection->link.serial == serial;
  };
  if (is_it(peer.connections.outbound)) return peer.connections.outbound;
  const auto found = std::ranges::find_if(peer.connections.stripes, is_it);
  return found == peer.connections.stripes.end() ? nullptr : *found;
}

unsigned rate_of(const Connection& connection) {
  const auto own = static_cast<unsigned>(connection.rail.port().gigabits_per_second);
  const Paths* paths = connection.peer.paths.get();
  const unsigned theirs = paths != nullptr ? paths->ports[connection.path.remote].gigabits : own;
  return std::max(std::min(own, theirs), 1U);
}

}  // namespace

const memory::Registration* Rdma::pin(unsigned rail, ByteView bytes, memory::Use use,
                                      memory::RailKeys& keys) {
  if (const memory::Registration* known = keys.find(rail)) return known;
  memory::RegistrationCache& cache = rails_[rail].cache();
  if (rails_[rail].health() != lane::Rail::Health::up || !cache.pays_to_register(bytes.size())) {
    return nullptr;
  }
  auto registration = cache.acquire(bytes.data(), bytes.size(), use);
  if (registration) return &keys.add(rail, std::move(*registration));
  rails_[rail].examine();
  if (rails_[rail].health() == lane::Rail::Health::up) {
    fall_back("registration", "some large messages are copied instead of moved by RDMA: " +
                                  registration.error().message);
  }
  return nullptr;
}

// The peer reads through the connection on which it sends to us, and asks for one if it has none.
memory::RemoteBuffer Rdma::expose(Peer& peer, ByteView bytes, memory::RailKeys& keys) {
  Connection* main = peer.connections.inbound;
  if (!peer.reach.connection_lane || (main == nullptr && !counts_on_connection(peer))) return {};
  memory::RemoteBuffer buffer{.address = reinterpret_cast<std::uintptr_t>(bytes.data()),
                              .means = memory::RemoteBuffer::Means::rdma};
  const auto add_key = [&](unsigned rail) {
    const memory::Registration* pinned = pin(rail, bytes, memory::Use::source, keys);
    if (pinned != nullptr && !buffer.has_key(rail)) buffer.add_key(rail, pinned->remote_key());
    return pinned != nullptr;
  };
  if (!add_key(main != nullptr ? main->path.local : peer.path().local)) return {};
  if (main != nullptr) main->lent = true;
  if (bytes.size() < least_striped_size) return buffer;
  for (Connection* stripe : peer.connections.stripes) {
    if (buffer.key_count() < memory::max_stripes) stripe->lent |= add_key(stripe->path.local);
  }
  return buffer;
}

Rdma::Progress Rdma::await_connection(Peer& peer) {
  const Connection* main = peer.connections.outbound;
  if (main != nullptr && main->traffic.established()) return Progress::impossible;
  if (!peer.reach.connection_lane || Clock::now() < peer.promotion.not_before) {
    return Progress::impossible;
  }
  connector_.want(peer);
  return counts_on_connection(peer) ? Progress::waiting : Progress::impossible;
}

bool Rdma::plan(Peer& peer, const Request& request, RdmaRead& state) {
  const bool is_large = request.into.size() >= least_striped_size;
  if (is_large) connector_.want_stripes(peer);
  std::array<unsigned, memory::max_stripes> rates{};
  const auto add = [&](const Connection* connection) {
    if (state.stripes.size() < rates.size() && can_read_on(connection) &&
        request.from.has_key(connection->path.remote) &&
        pin(connection->path.local, request.into, memory::Use::destination, state.keys) !=
            nullptr) {
      rates.at(state.stripes.size()) = rate_of(*connection);
      state.stripes.push_back({connection->link.serial, 0, request.into.size()});
    }
  };
  add(peer.connections.outbound);
  if (is_large) std::ranges::for_each(peer.connections.stripes, add);
  if (state.stripes.size() > 1) {
    const auto ends = divide(request.into.size(), std::span(rates).first(state.stripes.size()));
    for (std::size_t i = 0; i < ends.size(); ++i) {
      state.stripes[i].next = i == 0 ? 0 : ends[i - 1];
      state.stripes[i].end = ends[i];
    }
  }
  return state.is_planned = !state.stripes.empty();
}

Rdma::Progress Rdma::read(Peer& peer, const Request& request, RdmaRead& state) {
  if (!state.is_planned) {
    const bool has_keys = request.from.means == memory::RemoteBuffer::Means::rdma;
    if (!can_read_on(peer.connections.outbound)) {
      const Progress progress = await_connection(peer);
      return has_keys ? progress : Progress::impossible;
    }
    if (!has_keys || !plan(peer, request, state)) return Progress::impossible;
  }
  Progress progress = Progress::started;
  for (RdmaRead::Stripe& stripe : state.stripes) {
    while (stripe.next != stripe.end) {
      Connection* connection = find_reader(peer, stripe.connection);
      if (connection == nullptr) return Progress::impossible;
      const Path path = connection->path;
      const std::size_t started = connection->link.lane->read(
          connection->link, {.into = request.into.data() + stripe.next,
                             .local_key = state.keys.find(path.local)->local_key(),
                             .from = request.from.address + stripe.next,
                             .remote_key = request.from.key(path.remote),
                             .size = stripe.end - stripe.next,
                             .token = request.token});
      if (started == 0) {
        progress = Progress::waiting;
        break;
      }
      rails_.counts().rails[path.local].read_bytes += started;
      stripe.next += started;
      ++state.in_flight;
    }
  }
  return progress;
}

}  // namespace weft::peer
