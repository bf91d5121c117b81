#include "core/protocol/rendezvous_sender.hpp"

namespace weft::protocol {

RendezvousSender::RendezvousSender(peer::Transport& transport, Outbox& outbox,
                                   RegionTable::Impl& regions, const Settings& settings)
    : transport_(transport),
      outbox_(outbox),
      regions_(regions),
      eager_limit_(std::clamp(settings.eager_limit, max_inject_size, max_eager_size)),
      shm_eager_limit_(std::clamp(settings.shm_eager_limit, max_inject_size, max_eager_size)) {}

void RendezvousSender::end(Outgoing& transfer, std::uint64_t fetched, Status status) {
  if (transfer.head.is_request_to_send()) {
    transport_.peers().count_fetched(*transfer.peer, std::min(fetched, transfer.head.length));
  }
  outbox_.end(transfer, status);
}

bool RendezvousSender::on_fin(Partner& peer, const Control& fin) {
  Outgoing* transfer = outbox_.find_awaiting(peer, fin.header.id);
  if (transfer == nullptr) return false;
  end(*transfer, fin.length, static_cast<Status>(fin.code));
  return true;
}

bool RendezvousSender::on_clear_to_send(Partner& peer, const Control& clear) {
  Outgoing* transfer = outbox_.find_awaiting(peer, clear.header.id);
  if (transfer == nullptr || !transfer->head.is_request_to_send() ||
      clear.length > transfer->head.length) {
    return false;
  }
  transfer->head = {.length = clear.length, .reply_to = clear.other, .purpose = Purpose::reply};
  transfer->stage = Outgoing::Stage::unsent;
  transfer->keys = {};
  outbox_.enqueue(*transfer);
  return true;
}

// Nothing stops a peer from reading memory whose key it has, so the read counts only if the region
// is still there afterwards.
bool RendezvousSender::on_verify(Partner& peer, const Control& verify) {
  Outgoing* transfer = outbox_.find_awaiting(peer, verify.header.id);
  if (transfer == nullptr || !transfer->from_region()) return false;
  const bool stands =
      regions_.lease(transfer->ranges.view(), {.read = true}, transfer->admitted).has_value();
  const Status status = stands ? Status::ok : Status::access_denied;
  if (!stands) transfer->keys.revoke();
  end(*transfer, verify.length, status);
  outbox_.send_status(peer, PacketKind::verified, verify.other, status);
  return true;
}

bool RendezvousSender::on_share(Partner& peer, const Control& share) {
  // If the receiver claimed the ticket first, it copies this part itself, and may have finished.
  if (!peer::SingleCopy::claim_from(peer, share.code)) return true;
  const Outgoing* transfer = outbox_.find_awaiting(peer, share.header.id);
  if (transfer == nullptr || transfer->from_region() || !transfer->source.contiguous() ||
      share.offset > transfer->source.size() ||
      share.length > transfer->source.size() - share.offset) {
    return false;
  }
  const bool copied = peer::SingleCopy::write(
      peer, {transfer->source.start() + share.offset, share.length}, share.address);
  outbox_.send_status(peer, PacketKind::shared, share.other,
                      copied ? Status::ok : Status::system_error);
  return true;
}

}  // namespace weft::protocol
