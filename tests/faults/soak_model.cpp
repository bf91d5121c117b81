#include "tests/faults/soak_model.hpp"

#include <csignal>
#include <cstring>
#include <stdexcept>
#include <thread>

namespace weft::faults {
namespace {

using Kind = Step::Kind;

constexpr RegionKey soak_key = 1;

bool uses_slot(const Step& step) { return step.kind == Kind::write || step.kind == Kind::read; }

Bytes bytes_of(std::uint64_t word) {
  Bytes bytes(sizeof word);
  std::memcpy(bytes.data(), &word, sizeof word);
  return bytes;
}

}  // namespace

Player::Player(Process& me, std::uint64_t seed)
    : me_(me), whims_(seed + me.rank), region_(me.size * area_size) {
  EXPECT_TRUE(me_.regions.expose({region_.data(), region_.size(), true, true, 0, soak_key}));
  if (me.rank != 1) {
    EXPECT_TRUE(me_.regions.pin(soak_key));
  }
}

Player::~Player() { EXPECT_TRUE(me_.regions.withdraw(soak_key)); }

void Player::play(const Round& round) {
  std::vector<Cursor> cursors;
  for (const Flow& flow : round.flows) {
    if (flow.from == me_.rank) cursors.push_back({&flow, false});
    if (flow.to == me_.rank) cursors.push_back({&flow, true});
  }
  if (round.killed) me_.seat(*round.killed).doomed = true;
  me_.all_see(round.faults);
  std::int64_t until_disturbance = 1 + whims_() % 4;
  me_.poll_until([&] {
    for (std::uint64_t burst = whims_() % 24; burst != 0 && !cursors.empty(); --burst) {
      advance(cursors[whims_() % cursors.size()]);
      std::erase_if(cursors, [](const Cursor& at) { return at.next == at.flow->steps.size(); });
    }
    if (--until_disturbance == 0) disturb(round);
    pending_.remove_if([&](Pending& pending) { return settle(pending); });
    return cursors.empty() && pending_.empty() && until_disturbance <= 0;
  });
  if (round.killed == me_.rank) me_.poll_until([] { return false; });
  me_.barrier();
  me_.poll_for(round.rest);
}

void Player::disturb(const Round& round) {
  if (me_.rank == 0 && !round.shock.empty() && me_.lanes != "shm") soft_control(round.shock);
  if (round.absent == me_.rank) std::this_thread::sleep_for(30ms);
  if (round.stopped == me_.rank) {
    me_.seat(me_.rank).wanted_signal = SIGCONT;
    ::raise(SIGSTOP);
  }
  if (round.killed == me_.rank) me_.seat(me_.rank).wanted_signal = SIGKILL;
}

void Player::advance(Cursor& cursor) {
  const Step& step = cursor.flow->steps[cursor.next];
  const PeerId peer = cursor.receives ? cursor.flow->from : cursor.flow->to;
  if (cursor.receives && step.kind != Kind::message) return void(++cursor.next);
  if (uses_slot(step) && std::exchange(mirrors_[peer].busy.at(step.slot), true)) return;
  Pending& pending = pending_.emplace_back(Pending{{}, &step, peer, cursor.receives});
  Status status = Status::ok;
  if (step.kind == Kind::message) {
    status = cursor.receives ? start_receive(pending) : start_send(pending);
  } else {
    const bool is_atomic = step.kind == Kind::add || step.kind == Kind::fetch_add;
    status = is_atomic ? start_atomic(pending) : start_access(pending);
  }
  if (status == Status::again) {
    if (uses_slot(step)) mirrors_[peer].busy.at(step.slot) = false;
    return pending_.pop_back();
  }
  if (status != Status::ok) throw std::runtime_error(std::string(to_string(status)));
  ++cursor.next;
}

std::vector<iovec> Player::scatter(Bytes& bytes) {
  const std::size_t cut = whims_() % (bytes.size() + 1);
  if (whims_() % 6 != 0) return {{bytes.data(), bytes.size()}};
  return {{bytes.data(), cut}, {nullptr, 0}, {bytes.data() + cut, bytes.size() - cut}};
}

Status Player::start_send(Pending& pending) {
  const Step& step = *pending.step;
  Request& request = pending.request;
  request.bytes = pattern(step.size, step.seed);
  const Status status =
      me_.endpoint().send({pending.peer, scatter(request.bytes), step.tag, step.seed, &request,
                           step.flags | Flags::report | Flags::tagged | Flags::has_data});
  if (has(step.flags, Flags::inject)) fill_pattern(request.bytes, 0);
  return status;
}

Status Player::start_receive(Pending& pending) {
  const Step& step = *pending.step;
  Request& request = pending.request;
  request.bytes.resize(step.room);
  pending.expected = pattern(std::min(step.size, step.room), step.seed);
  pending.expected->resize(step.room);
  if (step.room < step.size) pending.status = Status::truncated;
  const bool any_source = step.any_source && !may_fail(pending.peer);
  return me_.endpoint().receive({any_source ? any_peer : pending.peer, scatter(request.bytes),
                                 step.tag, step.ignore, &request, Flags::report | Flags::tagged});
}

Status Player::start_access(Pending& pending) {
  const Step& step = *pending.step;
  Request& request = pending.request;
  const std::size_t offset = step.slot * slot_size + step.offset;
  const std::span mirrored(&mirrors_[pending.peer].slots[offset], step.size);
  RemoteRange range{me_.rank * area_size + sizeof(std::uint64_t) + offset, step.size, soak_key};
  request.bytes = pattern(step.size, step.seed);
  if (step.kind == Kind::forbidden) {
    range.address = region_.size() - step.size + 1;
    pending.status = Status::access_denied;
    pending.expected = request.bytes;
  } else if (step.kind == Kind::read) {
    pending.expected = Bytes(mirrored.begin(), mirrored.end());
  }
  const std::vector<iovec> parts = scatter(request.bytes);
  const Flags order = whims_() % 2 == 0 ? Flags::unordered : Flags::none;
  const Access access{pending.peer, parts, {&range, 1}, 0, &request, order | Flags::report};
  const bool writes = step.kind == Kind::forbidden ? step.seed % 2 == 0 : step.kind == Kind::write;
  const Status status = writes ? me_.endpoint().write(access) : me_.endpoint().read(access);
  if (status == Status::ok && step.kind == Kind::write) fill_pattern(mirrored, step.seed);
  return status;
}

Status Player::start_atomic(Pending& pending) {
  std::uint64_t addend = pending.step->seed;
  std::uint64_t& sum = mirrors_[pending.peer].sum;
  const bool fetches = pending.step->kind == Kind::fetch_add;
  Request& request = pending.request;
  request.bytes.resize(sizeof sum);
  if (fetches) pending.expected = bytes_of(sum);
  const iovec operand{&addend, sizeof addend};
  const iovec result{request.bytes.data(), sizeof sum};
  const RemoteRange range{me_.rank * area_size, sizeof sum, soak_key};
  const Status status = me_.endpoint().atomic({.peer = pending.peer,
                                               .operands = {&operand, 1},
                                               .results = {&result, fetches ? 1U : 0U},
                                               .ranges = {&range, 1},
                                               .context = &request});
  if (status == Status::ok) sum += addend;
  return status;
}

bool Player::may_fail(PeerId peer) { return me_.seat(peer).doomed; }

bool Player::settle(Pending& pending) {
  if (!pending.request.outcome) return false;
  const Completion& outcome = *pending.request.outcome;
  const Step& step = *pending.step;
  if (uses_slot(step)) mirrors_[pending.peer].busy.at(step.slot) = false;
  SCOPED_TRACE(testing::Message() << "operation " << static_cast<int>(outcome.operation) << " of "
                                  << step.size << " bytes with " << pending.peer);
  if (outcome.status != pending.status) {
    const std::string failure = me_.endpoint().failure(pending.peer);
    EXPECT_TRUE(may_fail(pending.peer) && !failure.empty() &&
                outcome.status != Status::protocol_error)
        << to_string(outcome.status) << ": " << failure;
  } else {
    EXPECT_TRUE(!pending.expected || pending.request.bytes == *pending.expected) << "wrong data";
    if (pending.receives) {
      EXPECT_EQ(std::tuple(outcome.peer, outcome.tag, outcome.data, outcome.length),
                std::tuple(pending.peer, step.tag, step.seed, std::min(step.size, step.room)));
    }
  }
  if (testing::Test::HasFailure()) throw std::runtime_error("the model was violated");
  // Whoever still uses the buffer now moves wrong data.
  std::fill(pending.request.bytes.begin(), pending.request.bytes.end(), 0xdd);
  return true;
}

}  // namespace weft::faults
