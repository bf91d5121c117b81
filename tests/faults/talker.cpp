#include "tests/faults/talker.hpp"

#include <gtest/gtest.h>

#include <array>
#include <stdexcept>
#include <thread>

namespace weft::faults {
namespace {

using Steady = std::chrono::steady_clock;

void require_started(Status status) {
  if (status == Status::ok) return;
  throw std::runtime_error("an operation did not start: " + std::string(to_string(status)));
}

iovec whole(Bytes& bytes) { return {bytes.data(), bytes.size()}; }

}  // namespace

void await(const std::function<bool()>& done) {
  const auto start = Steady::now();
  while (!done()) {
    const auto waited = Steady::now() - start;
    if (waited > 90s) throw std::runtime_error("what the test waits for never happened");
    if (waited > 50us) std::this_thread::sleep_for(std::min<Steady::duration>(waited / 16, 2ms));
  }
}

Result<> Talker::open() {
  close();
  addresses_ = std::make_unique<AddressTable>();
  auto opened = Endpoint::open({addresses_.get(), &regions, &settings, thread_safe});
  if (!opened) return tl::unexpected(opened.error());
  endpoint_ = std::move(*opened);
  return {};
}

void Talker::close() {
  endpoint_.reset();
  requests_.clear();
}

bool Talker::poll() {
  if (!endpoint_) return false;
  std::array<Completion, 64> batch;
  std::size_t count = 0;
  for (int tries = 0; tries < 8 && count == 0; ++tries) count = endpoint_->poll(batch);
  for (const Completion& completion : std::span(batch).first(count)) {
    auto* request = static_cast<Request*>(completion.context);
    if (request == nullptr || request->outcome) throw std::runtime_error("a stray completion");
    request->outcome = completion;
  }
  return count != 0;
}

void Talker::poll_until(const std::function<bool()>& done) {
  await([&] {
    while (!done()) {
      if (!poll()) return false;
    }
    return true;
  });
}

void Talker::poll_for(std::chrono::milliseconds time) {
  const auto until = Steady::now() + time;
  poll_until([&] { return Steady::now() >= until; });
}

void Talker::start_send(Request& request, PeerId peer, iovec part, std::uint64_t seed,
                        Flags flags) {
  require_started(endpoint().send(
      {peer, {&part, 1}, 0, seed, &request, flags | Flags::report | Flags::has_data}));
}

void Talker::start_receive(Request& request, PeerId peer, iovec part) {
  require_started(endpoint().receive({.peer = peer, .segments = {&part, 1}, .context = &request}));
}

Request& Talker::send(PeerId peer, std::size_t size, std::uint64_t seed, Flags flags) {
  Request& request = add(pattern(size, seed));
  start_send(request, peer, whole(request.bytes), seed, flags);
  return request;
}

Request& Talker::send_from(PeerId peer, std::span<std::uint8_t> memory, std::uint64_t seed,
                           Flags flags) {
  Request& request = add({});
  start_send(request, peer, {memory.data(), memory.size()}, seed, flags);
  return request;
}

Request& Talker::receive(PeerId peer, std::size_t size) {
  Request& request = add(Bytes(size));
  start_receive(request, peer, whole(request.bytes));
  return request;
}

Request& Talker::receive_into(PeerId peer, std::span<std::uint8_t> memory) {
  Request& request = add({});
  start_receive(request, peer, {memory.data(), memory.size()});
  return request;
}

void Talker::start_access(Status (Endpoint::*start)(const Access&), const Access& access) {
  Status status = Status::again;
  poll_until([&] { return (status = (endpoint().*start)(access)) != Status::again; });
  require_started(status);
}

Request& Talker::write(PeerId peer, RemoteRange range, std::uint64_t seed, Flags flags) {
  Request& request = add(pattern(range.size, seed));
  const iovec part = whole(request.bytes);
  start_access(&Endpoint::write,
               {peer, {&part, 1}, {&range, 1}, 0, &request, flags | Flags::report});
  return request;
}

Request& Talker::read(PeerId peer, RemoteRange range, Flags flags) {
  Request& request = add(Bytes(range.size));
  const iovec part = whole(request.bytes);
  start_access(&Endpoint::read,
               {peer, {&part, 1}, {&range, 1}, 0, &request, flags | Flags::report});
  return request;
}

Completion Talker::finish(Request& request) {
  poll_until([&] { return request.outcome.has_value(); });
  const Completion outcome = request.outcome.value_or(Completion{});
  if (outcome.operation == Operation::receive && outcome.status == Status::ok &&
      !request.bytes.empty()) {
    EXPECT_EQ(outcome.length, request.bytes.size());
    EXPECT_TRUE(request.bytes == pattern(request.bytes.size(), outcome.data))
        << "wrong data in " << outcome.length << " bytes from " << outcome.peer;
  }
  requests_.remove_if([&](const Request& other) { return &other == &request; });
  return outcome;
}

Completion Talker::succeed(Request& request) {
  const Completion outcome = finish(request);
  if (outcome.status == Status::ok) return outcome;
  throw std::runtime_error("an operation ended with \"" + std::string(to_string(outcome.status)) +
                           "\": " + endpoint().failure(outcome.peer));
}

void Talker::exchange(PeerId peer, std::size_t size) {
  Request& received = receive(peer, size);
  succeed(send(peer, size, ++exchanges_));
  succeed(received);
}

void Talker::stream(PeerId peer, std::size_t count, const std::function<void()>& midway) {
  constexpr std::array<std::size_t, 7> sizes = {8, 0, 200, 1500, 9000, 64, 70'000};
  std::vector<Request*> sends;
  std::vector<Request*> receives;
  for (std::size_t i = 0; i < count; ++i) {
    if (i == count / 2 && midway) midway();
    receives.push_back(&receive(peer, sizes[i % sizes.size()]));
    sends.push_back(&send(peer, sizes[i % sizes.size()], i));
  }
  for (std::size_t i = 0; i < count; ++i) {
    EXPECT_EQ(succeed(*receives[i]).data, i);
    succeed(*sends[i]);
  }
}

void Talker::warm_up(PeerId peer) {
  const auto on_datagrams = [&] { return statistics().lane(Lane::ud).messages; };
  const bool can_leave = settings.lanes.rc || settings.lanes.xrc;
  for (bool settled = false; !settled;) {
    const std::uint64_t before = on_datagrams();
    exchange(peer, 8);
    settled = !can_leave || on_datagrams() == before;
    Request& theirs = receive(peer, 8);
    succeed(send(peer, 8, settled ? 1 : 0, Flags::confirm));
    settled &= succeed(theirs).data == 1;
  }
}

}  // namespace weft::faults
