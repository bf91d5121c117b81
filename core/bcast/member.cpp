#include "core/bcast/member.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace weft::bcast {

Member::Member(Position position, Network& network, MemberOptions options)
    : position_(std::move(position)),
      network_(network),
      require_multicast_(options.require_multicast),
      agreement_(position_, network, std::move(options.agreement)),
      stream_(position_, network) {}

void Member::broadcast(std::span<std::byte> buffer, Rank root, void* context) {
  transfers_.push_back({buffer, root, context});
  if (state_ == GroupState::failed) complete(failure_);
}

void Member::allgather(std::span<std::byte> buffer, std::span<const std::size_t> sizes,
                       void* context) {
  transfers_.push_back({.buffer = buffer, .context = context, .shares = sizes});
  if (state_ == GroupState::failed) complete(failure_);
}

std::optional<BroadcastCompletion> Member::take_completion() {
  if (completions_.empty()) return std::nullopt;
  const BroadcastCompletion completion = completions_.front();
  completions_.pop_front();
  return completion;
}

void Member::leave() {
  left_ = true;
  stream_.leave();
  if (state_ == GroupState::forming || !transfers_.empty()) {
    abort(fmt::format("member {} left the group with work unfinished", position_.label()));
  }
}

bool Member::receive_multicast(Rank sender, const Packet& packet, Time now) {
  return sender == position_.self() || receive(packet, sender, std::nullopt, now);
}

bool Member::receive_reliable(Rank sender, const Packet& packet, Time now) {
  const std::optional<Edge> edge = position_.edge_to(sender);
  return edge && receive(packet, sender, edge, now);
}

bool Member::receive(const Packet& packet, Rank sender, std::optional<Edge> edge, Time now) {
  if (state_ == GroupState::failed) return true;
  switch (packet.kind) {
    case Kind::data:
    case Kind::announce:
    case Kind::request:
    case Kind::report:
      return stream_.receive(packet, sender, edge, now);
    case Kind::abort:
      if (edge) abort(position_.all_edges() & ~edge_bit(*edge), as_text(packet.payload));
      return edge.has_value();
    default:
      return agreement_.receive(packet, edge);
  }
}

void Member::neighbour_failed(Edge edge, std::string_view cause) {
  if (stream_.reports().has_left(edge)) return;  // Nobody on that side needs or owes anything.
  abort(position_.all_edges() & ~edge_bit(edge),
        fmt::format("member {} is gone, says member {}: {}",
                    position_.tree().label(position_.neighbours()[edge].rank), position_.label(),
                    cause));
}

void Member::advance(Time now) {
  if (state_ == GroupState::forming) {
    agreement_.advance(now);
    if (const Vote* verdict = agreement_.verdict()) adopt(*verdict);
  }
  if (state_ == GroupState::forming || state_ == GroupState::failed) return;
  run_transfers(now);
  if (state_ == GroupState::failed) return;
  if (left_ && stream_.has_unconsumed()) {
    return abort(
        fmt::format("member {} left the group before its last broadcast; all members "
                    "must make the same calls",
                    position_.label()));
  }
  stream_.advance(now);
}

Time Member::deadline() const {
  if (state_ == GroupState::failed) return never;
  return std::min(
      {agreement_.deadline(), stream_.deadline(), shares_ ? shares_->deadline() : never});
}

bool Member::finished() const {
  return left_ && (state_ == GroupState::failed || stream_.reports().finished());
}

void Member::adopt(const Vote& verdict) {
  if (!verdict.veto.empty() && require_multicast_) return stop(Status::unreachable, verdict.veto);
  const bool multicast = verdict.veto.empty() && position_.tree().node_count() > 1;
  state_ = multicast ? GroupState::multicast : GroupState::tree;
  cause_ = verdict.veto;
  fragment_size_ = verdict.fragment_size;
  stream_.start(multicast);
}

void Member::run_transfers(Time now) {
  while (!transfers_.empty()) {
    Transfer& transfer = transfers_.front();
    if (!transfer.shares.empty()) {
      if (exchange_shares(transfer, now)) continue;
      return;
    }
    // A root finds a fragment waiting only if another member takes itself for the root too.
    const bool sends = transfer.root == position_.self() && transfer.status == Status::ok &&
                       stream_.front() == nullptr;
    if (!transfer.buffer.empty() && !(sends ? publish(transfer, now) : consume(transfer))) return;
    complete(transfer.status);
  }
}

bool Member::publish(Transfer& transfer, Time now) {
  while (stream_.has_room()) {
    const std::size_t size = std::min(fragment_size_, transfer.buffer.size() - transfer.offset);
    const auto bytes = transfer.buffer.subspan(transfer.offset, size);
    transfer.offset += size;
    const bool last = transfer.offset == transfer.buffer.size();
    stream_.publish(bytes, last);
    if (last) return true;
    stream_.advance(now);  // It travels while the next one is copied.
  }
  return false;
}

bool Member::consume(Transfer& transfer) {
  while (const Fragment* fragment = stream_.front()) {
    if (fragment->root != transfer.root) transfer.status = Status::invalid_argument;
    if (transfer.status == Status::ok && transfer.offset < transfer.buffer.size()) {
      std::memcpy(transfer.buffer.data() + transfer.offset, fragment->bytes.data(),
                  std::min(fragment->bytes.size(), transfer.buffer.size() - transfer.offset));
    }
    transfer.offset += fragment->bytes.size();
    const bool last = fragment->last;
    stream_.pop();
    if (!last) continue;
    if (transfer.status == Status::ok && transfer.offset != transfer.buffer.size()) {
      transfer.status = Status::truncated;
    }
    return true;
  }
  return false;
}

bool Member::exchange_shares(const Transfer& transfer, Time now) {
  if (!shares_) {
    shares_.emplace(stream_, position_.self(), transfer.buffer, transfer.shares, fragment_size_);
  }
  const Status status = shares_->advance(now);
  if (status == Status::ok) complete(status);
  if (status == Status::truncated) {
    abort(fmt::format("member {} passed other sizes to an allgather than another member",
                      position_.label()));
  }
  return status == Status::ok;
}

void Member::abort(EdgeSet neighbours, std::string_view cause) {
  if (state_ == GroupState::failed) return;
  network_.send_to_each(neighbours, {.kind = Kind::abort, .payload = as_payload(cause)});
  stop(Status::peer_failed, cause);
}

void Member::stop(Status status, std::string_view cause) {
  state_ = GroupState::failed;
  failure_ = status;
  cause_ = cause;
  while (!transfers_.empty()) complete(status);
}

void Member::complete(Status status) {
  completions_.push_back({transfers_.front().context, status});
  transfers_.pop_front();
  shares_.reset();
}

}  // namespace weft::bcast
