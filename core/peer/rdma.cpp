#include "core/peer/rdma.hpp"

#include "core/base/log.hpp"

namespace weft::peer {
namespace {

/// Below this, a second registration and completion cost more than the wire time that they save.
constexpr std::size_t least_striped_size = 128 << 10;
/// Up to this, a copy costs less than finding the buffer's registration.
constexpr std::size_t longest_copied_access = 8 << 10;
constexpr Duration connection_wait = std::chrono::milliseconds(50);
constexpr Duration pause_between_waits = std::chrono::seconds(2);

/// A peer that cannot get a connection must not make every transfer wait for one.
bool counts_on_connection(Peer& peer) {
  const Time now = Clock::now();
  Time& until = peer.promotion.awaited_until;
  if (now >= until + pause_between_waits) until = now + connection_wait;
  return now < until;
}

bool carries_rdma(const Connection* connection) {
  return connection != nullptr && connection->traffic.may_read() &&
         !(connection->is_stripe() && connection->traffic.closing());
}

Connection* find_carrier(const Peer& peer, std::uint32_t serial) {
  const auto is_it = [&](const Connection* connection) {
    return carries_rdma(connection) && connection->link.serial == serial;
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

bool Rdma::plan(Peer& peer, const Request& request, RdmaState& state) {
  const std::size_t size = request.local.size();
  const bool is_large = size >= least_striped_size;
  if (is_large) connector_.want_stripes(peer);
  const auto use = lane::writes(request.kind) ? memory::Use::source : memory::Use::destination;
  std::array<unsigned, memory::max_stripes> rates{};
  const auto add = [&](const Connection* connection) {
    if (state.stripes.size() < rates.size() && carries_rdma(connection) &&
        request.remote.has_key(connection->path.remote) &&
        pin(connection->path.local, request.local, use, state.keys) != nullptr) {
      rates.at(state.stripes.size()) = rate_of(*connection);
      state.stripes.push_back({connection->link.serial, 0, size});
    }
  };
  add(peer.connections.outbound);
  if (is_large) std::ranges::for_each(peer.connections.stripes, add);
  if (state.stripes.size() > 1) {
    const auto ends = divide(size, std::span(rates).first(state.stripes.size()));
    for (std::size_t i = 0; i < ends.size(); ++i) {
      state.stripes[i].next = i == 0 ? 0 : ends[i - 1];
      state.stripes[i].end = ends[i];
    }
  }
  return !state.stripes.empty();
}

Rdma::Progress Rdma::start(Peer& peer, const Request& request, RdmaState& state) {
  Progress progress = Progress::started;
  for (RdmaState::Stripe& stripe : state.stripes) {
    while (stripe.next != stripe.end) {
      Connection* connection = find_carrier(peer, stripe.connection);
      if (connection == nullptr) return Progress::impossible;
      const Path path = connection->path;
      const memory::Registration* local = state.keys.find(path.local);
      const std::size_t started = connection->link.lane->start_rdma(
          connection->link,
          {.kind = request.kind,
           .local = request.local.subspan(stripe.next, stripe.end - stripe.next),
           .local_key = local != nullptr ? std::optional(local->local_key()) : std::nullopt,
           .remote = request.remote.address + stripe.next,
           .remote_key = request.remote.key(path.remote),
           .token = request.token});
      if (started == 0) {
        progress = Progress::waiting;
        break;
      }
      RailStatistics& counts = rails_.counts().rails[path.local];
      (lane::writes(request.kind) ? counts.sent.bytes : counts.read_bytes) += started;
      stripe.next += started;
      ++state.in_flight;
    }
  }
  return progress;
}

Rdma::Progress Rdma::fetch(Peer& peer, const Request& request, RdmaState& state) {
  if (state.stripes.empty()) {
    const bool has_keys = request.remote.means == memory::RemoteBuffer::Means::rdma;
    if (!carries_rdma(peer.connections.outbound)) {
      const Progress progress = await_connection(peer);
      return has_keys ? progress : Progress::impossible;
    }
    if (!has_keys || !plan(peer, request, state)) return Progress::impossible;
  }
  return start(peer, request, state);
}

bool Rdma::reaches(const Peer& peer, const memory::RemoteBuffer& remote) {
  const Connection* main = peer.connections.outbound;
  return carries_rdma(main) && remote.has_key(main->path.remote);
}

bool Rdma::lacks_stripe_key(const Peer& peer, const memory::RemoteBuffer& remote,
                            std::size_t size) {
  return size >= least_striped_size &&
         std::ranges::any_of(peer.connections.stripes, [&](const Connection* stripe) {
           return !remote.has_key(stripe->path.remote);
         });
}

Rdma::Progress Rdma::access(Peer& peer, const Request& request, RdmaState& state) {
  if (state.stripes.empty()) {
    if (!reaches(peer, request.remote)) return Progress::impossible;
    if (request.local.size() <= longest_copied_access || !plan(peer, request, state)) {
      state.stripes.push_back({peer.connections.outbound->link.serial, 0, request.local.size()});
    }
  }
  return start(peer, request, state);
}

memory::RemoteBuffer Rdma::expose_region(const Peer& peer, ByteView bytes, memory::Use use,
                                         memory::RailKeys& keys) {
  memory::RemoteBuffer buffer{.address = reinterpret_cast<std::uintptr_t>(bytes.data()),
                              .means = memory::RemoteBuffer::Means::rdma};
  const auto add_key = [&](unsigned rail) {
    if (keys.find(rail) == nullptr) {
      auto pinned = rails_[rail].cache().acquire_alone(bytes.data(), bytes.size(), use);
      if (!pinned) {
        rails_[rail].examine();
        if (rails_[rail].health() != lane::Rail::Health::up) return false;
        fall_back("pinning",
                  "some puts and gets need this process's help, since their memory "
                  "cannot be pinned: " +
                      pinned.error().message);
        return false;
      }
      keys.add(rail, std::move(*pinned));
    }
    buffer.add_key(rail, keys.find(rail)->remote_key());
    return true;
  };
  const Connection* main = peer.connections.inbound;
  if (!add_key(main != nullptr ? main->path.local : peer.path().local)) return {};
  for (unsigned rail = 0; bytes.size() >= least_striped_size && rail < rails_.size(); ++rail) {
    if (!buffer.has_key(rail) && buffer.key_count() < memory::max_stripes &&
        rails_.table().entries.at(rail).role == RailRole::active) {
      add_key(rail);
    }
  }
  return buffer;
}

bool Rdma::needs_flush() {
  for (std::size_t rail = 1; rail < rails_.size(); ++rail) {
    if (rails_[rail].port().device != rails_[0].port().device) return true;
  }
  return false;
}

}  // namespace weft::peer
