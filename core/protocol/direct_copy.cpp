#include "core/protocol/direct_copy.hpp"

namespace weft::protocol {
namespace {

using peer::SingleCopy;

constexpr std::size_t least_halved_copy = 32 << 10;

bool goes_in_frames(const DirectOperation& operation) {
  return operation.range.size <= max_ordered_size;
}

/// Where the part starts that the neighbour is invited to copy.
std::size_t assisted_from(const DirectOperation& operation) {
  return goes_in_frames(operation) ? 0 : operation.range.size / 2;
}

}  // namespace

bool DirectCopy::copy(Partner& peer, const Invitation& access, std::size_t from,
                      std::size_t until) {
  const std::span<std::byte> part = access.operation.bytes().subspan(from, until - from);
  return access.operation.is_write
             ? SingleCopy::write(peer, part, access.remote + from, access.epoch)
             : SingleCopy::read(peer, part, access.remote + from, access.epoch);
}

bool DirectCopy::invite(Partner& peer, Invitation& invitation) {
  const DirectOperation& operation = invitation.operation;
  const RemoteRange& range = operation.range;
  const bool in_frames = goes_in_frames(operation);
  bool& seems_absent = peer.accesses->seems_absent;
  seems_absent = seems_absent && !SingleCopy::has_read_all_frames(peer);
  if (seems_absent || SingleCopy::is_asleep(peer) ||
      (in_frames ? has(operation.flags, Flags::inject) : range.size < least_halved_copy)) {
    return false;
  }
  const std::size_t carried = in_frames && operation.is_write ? range.size : 0;
  const std::size_t size = sizeof(Assist) + carried;
  const lane::Frame frame = transport_.reserve(peer, {size, sizeof(Assist)});
  if (frame.size() < size) return false;
  invitation.ticket = transport_.single_copy().issue_ticket();
  if (invitation.ticket == 0) return false;

  const std::size_t from = assisted_from(operation);
  const Assist assist{{PacketKind::assist, 0, static_cast<std::uint16_t>(size), invitation.ticket},
                      range.key,
                      range.address + from,
                      in_frames ? 0 : reinterpret_cast<std::uintptr_t>(operation.local + from),
                      range.size - from,
                      operation.is_write};
  copy_mostly_short(store(frame.data(), assist), operation.local, carried);
  transport_.commit(peer, size);
  return true;
}

void DirectCopy::await_answer(Partner& peer, const Invitation& invitation) {
  Accesses& accesses = *peer.accesses;
  if (accesses.invitations.empty()) accesses.is_overdue = false;
  accesses.invitations.push(invitation);
  if (!accesses.inviting.is_linked()) inviting_.push_back(accesses);
}

DirectStart DirectCopy::start(Partner& peer, const DirectOperation& operation, const Grant& grant) {
  if (!SingleCopy::reaches(peer)) return DirectStart::checked;
  Invitation access{operation, grant.address_of(operation.range), grant.epoch};
  std::size_t copied = 0;
  if (invite(peer, access)) {
    copied = assisted_from(operation);
    access.own_part_failed = copied != 0 && !copy(peer, access, 0, copied);
    if (copied == 0 || !transport_.single_copy().claim_own(access.ticket)) {
      await_answer(peer, access);
      return DirectStart::started;
    }
    peer.accesses->seems_absent = true;
  }
  if (access.own_part_failed || !copy(peer, access, copied, operation.range.size)) {
    return DirectStart::checked;
  }
  ending_.succeed(peer, operation);
  return DirectStart::started;
}

// False if the neighbour has won its ticket.
bool DirectCopy::take_back_first(Partner& peer) {
  Ring<Invitation>& invitations = peer.accesses->invitations;
  if (invitations.empty() || !transport_.single_copy().claim_own(invitations.front().ticket)) {
    return false;
  }
  const Invitation access = invitations.pop();
  copy(peer, access, 0, access.operation.range.size) ? ending_.succeed(peer, access.operation)
                                                     : ending_.restart(peer, access.operation);
  return true;
}

// Answers come in order, so the neighbour has passed over any earlier invitation.
bool DirectCopy::on_assisted(Partner& peer, ByteView packet) {
  Assisted answer;
  take(packet, answer);
  if (!peer.accesses) return false;
  Ring<Invitation>& invitations = peer.accesses->invitations;
  while (invitations.empty() || invitations.front().ticket != answer.header.id) {
    if (!take_back_first(peer)) return false;
  }
  const DirectOperation& operation = invitations.front().operation;
  const bool in_frames = goes_in_frames(operation);
  if (packet.size() != (in_frames && !operation.is_write ? operation.range.size : 0)) return false;
  peer.accesses->is_overdue = false;
  if (answer.has_copied == 0 || invitations.front().own_part_failed) {
    ending_.restart(peer, operation);
  } else {
    copy_mostly_short(operation.local, packet.data(), packet.size());
    ending_.succeed(peer, operation, in_frames);
  }
  invitations.pop_in_place();
  return true;
}

bool DirectCopy::is_idle() const {
  return std::ranges::all_of(inviting_,
                             [](const Accesses& one) { return one.invitations.empty(); });
}

bool DirectCopy::tick() {
  bool has_taken = false;
  for (auto next = inviting_.begin(); next != inviting_.end();) {
    Accesses& accesses = *next++;
    if (std::exchange(accesses.is_overdue, true)) {
      while (take_back_first(accesses.peer)) has_taken = accesses.seems_absent = true;
    }
    if (accesses.invitations.empty()) accesses.inviting.unlink();
  }
  return has_taken;
}

void DirectCopy::fail(Partner& peer) {
  for (Ring<Invitation>& invitations = peer.accesses->invitations; !invitations.empty();) {
    const Invitation access = invitations.pop();
    if (!transport_.single_copy().claim_own(access.ticket)) SingleCopy::bar_writes(peer);
    ending_.fail(peer, access.operation);
  }
}

void DirectCopy::mark_awaited() {
  for (Accesses& accesses : inviting_) accesses.peer.silence.awaited = true;
}

}  // namespace weft::protocol
