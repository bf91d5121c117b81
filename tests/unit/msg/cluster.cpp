#include "tests/unit/msg/cluster.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <stdexcept>

namespace weft::test {

Settings with_lanes(const std::string& lanes) {
  Settings settings;
  settings.eager_limit = 16 * 1024;  // So that small tests reach the way of large messages.
  choose_lanes(settings, lanes);
  return settings;
}

Cluster::Cluster(std::size_t size, const Settings& settings, bool thread_safe)
    : Cluster(std::vector<Settings>(size, settings), thread_safe) {}

Cluster::Cluster(const std::vector<Settings>& settings, bool thread_safe) {
  for (const Settings& own : settings) {
    Rank& rank = ranks_.emplace_back();
    auto endpoint = Endpoint::open({&addresses_, &rank.regions, &own, thread_safe});
    if (!endpoint) throw std::runtime_error(endpoint.error().message);
    EXPECT_EQ(addresses_.insert(endpoint->address()).value(), ranks_.size() - 1);
    rank.endpoint = std::move(*endpoint);
  }
}

void Cluster::poll() {
  std::array<Completion, 16> batch;
  for (Rank& rank : ranks_) {
    if (!rank.endpoint) continue;
    const std::size_t count = rank.endpoint->poll(batch);
    rank.completions.insert(rank.completions.end(), batch.begin(), batch.begin() + count);
  }
}

void Cluster::run_until(const std::function<bool()>& done) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  while (!done()) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("it never happened");
    poll();
  }
}

Completion Cluster::wait(PeerId rank, const void* context) {
  std::deque<Completion>& completions = ranks_.at(rank).completions;
  auto found = completions.end();
  run_until([&] {
    found = std::find_if(completions.begin(), completions.end(),
                         [&](const Completion& each) { return each.context == context; });
    return found != completions.end();
  });
  const Completion completion = *found;
  completions.erase(found);
  return completion;
}

void Cluster::send(PeerId from, PeerId to, const Bytes& bytes, std::uint64_t tag, Flags flags) {
  const iovec part{const_cast<std::uint8_t*>(bytes.data()), bytes.size()};
  const Send send{to,
                  {&part, 1},
                  tag,
                  from + 100,
                  const_cast<Bytes*>(&bytes),
                  flags | Flags::report | Flags::tagged | Flags::has_data};
  ASSERT_EQ((*this)[from].send(send), Status::ok);
}

void Cluster::receive(PeerId rank, PeerId from, Bytes& bytes, std::uint64_t tag,
                      std::uint64_t ignore, Flags flags) {
  const iovec part{bytes.data(), bytes.size()};
  ASSERT_EQ((*this)[rank].receive(
                {from, {&part, 1}, tag, ignore, &bytes, flags | Flags::report | Flags::tagged}),
            Status::ok);
}

void Cluster::expect_delivery(PeerId from, PeerId to, std::size_t size, std::uint64_t tag) {
  SCOPED_TRACE(testing::Message() << size << " bytes from " << from << " to " << to);
  const Bytes sent = pattern(size, size + from);
  Bytes received(size);
  receive(to, from, received, tag);
  send(from, to, sent, tag);
  const Completion completion = wait(to, &received);
  EXPECT_EQ(completion.status, Status::ok);
  EXPECT_EQ(completion.length, size);
  EXPECT_EQ(completion.tag, tag);
  EXPECT_EQ(completion.data, from + 100);
  EXPECT_EQ(completion.peer, from);
  EXPECT_TRUE(received == sent);
  EXPECT_EQ(wait(from, &sent).status, Status::ok);
}

}  // namespace weft::test
