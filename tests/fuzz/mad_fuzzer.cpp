// Feeds any bytes to the MAD decoder, and what it accepts to an engine with ids in every role.

#include <algorithm>
#include <cstdlib>
#include <tuple>
#include <vector>

#include "core/cm/in_band_engine.hpp"

namespace weft::cm {
namespace {

void require(bool holds) {
  if (!holds) std::abort();
}

void check_round_trip(std::span<const std::byte> bytes) {
  const auto message = decode(bytes);
  if (!message) return;
  const Mad written = encode(*message);
  const auto again = decode(written);
  require(again && encode(*again) == written);
  // Writing may clear reserved bits, and must set none.
  for (std::size_t at = 0; at < mad_size; ++at) require((written[at] & ~bytes[at]) == std::byte{0});
}

/// A MAD of the kind and for the id that the first two bytes choose, with the rest as its body.
Mad shape(std::span<const std::byte> bytes, const std::vector<Mad>& sent) {
  constexpr std::size_t attribute_at = 17;
  constexpr std::size_t body_at = 24;
  Mad mad = encode({});
  mad[attribute_at] = static_cast<std::byte>(Request::attribute + verbs::raw(bytes[0]) % 9);
  std::ranges::copy(bytes.subspan(2), mad.begin() + body_at);
  if (const std::size_t choice = verbs::raw(bytes[1]); choice / 2 < sent.size()) {
    std::copy_n(&sent[choice / 2][body_at], 4, &mad[body_at + choice % 2 * 4]);
  }
  return mad;
}

void drive_engine(std::span<const std::byte> bytes) {
  constexpr std::size_t step = 64;
  constexpr PeerKey peer = 2;
  const ConnectOptions offer{.qp_number = QpNumber{7}};
  std::vector<Mad> sent;
  InBandEngine engine({.self = 1,
                       .port = {.mtu = IBV_MTU_2048},
                       .send = [&](PeerKey, const Mad& mad) { sent.push_back(mad); },
                       .patience = std::chrono::seconds(1)});
  Time now;
  std::vector<Connection*> ids;
  for (const Service& service : {Service{0, QpType::rc, true}, Service{1, QpType::ud}}) {
    ids.push_back(*engine.listen(service));
    ids.push_back(*engine.connect({peer}, service, offer, now));
  }
  for (; bytes.size() >= step; bytes = bytes.subspan(step)) {
    const Mad mad = shape(bytes.first(step), sent);
    check_round_trip(mad);
    engine.receive(peer, mad, now);
    engine.tick(now += std::chrono::milliseconds(40));
    while (const auto event = engine.pop_event()) {
      // Either call may fail: what the peer has sent since can have ended the connection.
      if (event->kind == EventKind::connect_response) std::ignore = engine.establish(*event->id);
      if (event->kind != EventKind::connect_request) continue;
      ids.push_back(event->id);
      if (ids.size() % 3 != 0) std::ignore = engine.accept(*event->id, offer, now);
    }
  }
  for (Connection* id : ids) engine.release(*id, now);
  while (engine.next_deadline() != never) engine.tick(engine.next_deadline());
  require(engine.id_count() == 0 && !engine.knows(peer) && !engine.is_disconnecting());
}

}  // namespace
}  // namespace weft::cm

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const auto bytes = std::as_bytes(std::span(data, size));
  weft::cm::check_round_trip(bytes);
  weft::cm::drive_engine(bytes);
  return 0;
}
