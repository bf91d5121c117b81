#include "core/cm/datagram_carrier.hpp"

#include <endian.h>

#include <cstring>

#include "core/base/identity.hpp"

namespace weft::cm {
namespace {

constexpr QKey carrier_qkey{0x5745434D};               // "WECM"
constexpr std::uint32_t trailer_version = 0x57434D01;  // "WCM", 1
constexpr std::size_t most_unsent = 4096;
constexpr int most_batches = 16;
/// Longer than on the lanes: an application with many requests to answer creates a QP for each.
constexpr Duration first_carrier_retry = std::chrono::milliseconds(200);

/// Follows the MAD in every datagram. Big-endian.
struct Trailer {
  std::uint32_t version;
  std::uint32_t reserved;
  std::uint64_t destination_cookie;
  std::uint64_t source_cookie;
  verbs::Gid source_gid;
};
static_assert(sizeof(Trailer) == 40);

}  // namespace

DatagramCarrier::DatagramCarrier(const verbs::Port& port, Duration patience)
    : Carrier({.self = random_id(),
               .port = port,
               .send = [this](PeerKey peer, const Mad& mad) { send(peer, mad); },
               .patience = patience,
               .first_retry = first_carrier_retry}) {}

Result<std::unique_ptr<DatagramCarrier>> DatagramCarrier::open(const verbs::Port& port,
                                                               Duration patience) {
  std::unique_ptr<DatagramCarrier> carrier(new DatagramCarrier(port, patience));
  const auto opened = verbs::move_into(
      carrier->datagrams_,
      verbs::DatagramPort::open(
          port, {.qkey = carrier_qkey, .datagram_size = mad_size + sizeof(Trailer)}));
  if (!opened) return fail(opened);
  carrier->address_.qp_number = carrier->datagrams_->number();
  carrier->datagrams_->arm();
  return carrier;
}

Result<Remote> DatagramCarrier::reach(const Address& address) {
  const Remote remote{address.cookie, address.host, address.lid};
  Peer& peer = peers_[address.cookie];
  if (peer.handle.get() != nullptr) {
    // Sends may still use the handle, so it cannot be replaced.
    if (peer.address.host == address.host && peer.address.qp_number == address.qp_number)
      return remote;
    return fail(Status::invalid_argument, "{} has the cookie of another channel, {}",
                to_string(address), to_string(peer.address));
  }
  peer.address = address;
  const auto made = verbs::move_into(
      peer.handle,
      verbs::AddressHandle::create(*port().device, port().path_to(address.host, address.lid)));
  if (!made) return fail(made);
  return remote;
}

void DatagramCarrier::send(PeerKey peer, const Mad& mad) {
  if (unsent_.empty() && try_send(peer, mad)) return;
  if (unsent_.size() < most_unsent) unsent_.emplace_back(peer, mad);
}

/// False if the send queue is full. Any other failure is a loss, which the engine repairs.
bool DatagramCarrier::try_send(PeerKey key, const Mad& mad) {
  const Peer& peer = peers_.at(key);
  if (!reach(peer.address)) return true;
  const Trailer trailer{htobe32(trailer_version), 0, htobe64(key), htobe64(address_.cookie),
                        address_.host};
  return datagrams_->send({peer.handle.get(), peer.address.qp_number, carrier_qkey}, mad,
                          std::as_bytes(std::span(&trailer, 1))) != Status::again;
}

bool DatagramCarrier::take(const verbs::Datagram& datagram, Time now) {
  Trailer trailer;
  if (datagram.payload.size() != mad_size + sizeof trailer) return false;
  std::memcpy(&trailer, datagram.payload.data() + mad_size, sizeof trailer);
  const PeerKey key = be64toh(trailer.source_cookie);
  if (be32toh(trailer.version) != trailer_version ||
      be64toh(trailer.destination_cookie) != address_.cookie || key == 0) {
    return false;
  }
  if (!peers_.contains(key)) {
    peers_[key].address = {trailer.source_gid, 0, datagram.source_lid, datagram.source_qp, key};
  }
  return engine_.receive(key, datagram.payload.first(mad_size), now);
}

void DatagramCarrier::progress(bool arm) {
  if (arm) datagrams_->arm();
  const Time now = Clock::now();
  // Bounded, so that a flood cannot hold the channel's lock or the service thread.
  more_waiting_ = true;
  for (int round = 0; round < most_batches && more_waiting_; ++round) {
    const auto batch = datagrams_->receive();
    for (const verbs::Datagram& datagram : batch) dropped_ += take(datagram, now) ? 0 : 1;
    more_waiting_ = !batch.empty();
  }
  while (!unsent_.empty() && try_send(unsent_.front().first, unsent_.front().second))
    unsent_.pop_front();
  engine_.tick(now);
  forget_idle_peers(now);
}

void DatagramCarrier::forget_idle_peers(Time now) {
  if (now < next_sweep_ || !unsent_.empty() || !datagrams_->is_idle()) return;
  next_sweep_ = now + std::chrono::seconds(1);
  std::erase_if(peers_, [this](const auto& peer) { return !engine_.knows(peer.first); });
}

Time DatagramCarrier::next_deadline() const {
  if (unsent_.empty() && !more_waiting_) return engine_.next_deadline();
  return std::min(engine_.next_deadline(), Clock::now() + std::chrono::milliseconds(1));
}

}  // namespace weft::cm
