#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <vector>

#include "core/base/mapping.hpp"
#include "core/memory/registration_cache.hpp"
#include "core/verbs/queue_pair.hpp"
#include "tests/waiting.hpp"

namespace weft::memory {

using test::eventually;
using verbs::CompletionQueue;
using verbs::Device;
using verbs::MemoryRegion;
using verbs::Port;
using verbs::QueuePair;

constexpr std::size_t buffer_size = 64 << 10;
constexpr std::size_t mebibyte = 1 << 20;

template <typename Value>
Value must(Result<Value> result) {
  if (!result) throw std::runtime_error(result.error().message);
  return std::move(*result);
}

/// A cache, and an RC queue pair connected to itself that shows what the HCA sees.
class RegistrationCacheTest : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_FALSE(Device::names().empty()) << "run this under `weft soft` or tests/roce/run";
    port = must(Port::open(Device::names().front(), 1));
    cache = RegistrationCache::create(port.device, 64 * mebibyte);
    completions_ = must(CompletionQueue::create(*port.device, 4));
    queue_pair_ = must(QueuePair::create(*port.device, {.send_completions = completions_.get(),
                                                        .receive_completions = completions_.get(),
                                                        .send_depth = 1,
                                                        .receive_depth = 1}));
    ASSERT_TRUE(queue_pair_.activate({.port = port.number,
                                      .pkey_index = port.pkey_index,
                                      .remote_qp = queue_pair_.number(),
                                      .path = port.path_to(port.gid, port.lid),
                                      .mtu = port.mtu}));
  }

  /// Registers the buffer and lets go of it. Returns whether it was cached already.
  bool hits(const void* address, std::size_t size = buffer_size, Use use = Use::source) {
    const std::uint64_t before = cache->counters().hits;
    must(cache->acquire(address, size, use));
    return cache->counters().hits != before;
  }

  ibv_wc_status transfer(ibv_wr_opcode opcode, const void* local, std::uint32_t local_key,
                         const void* remote, std::uint32_t remote_key, std::uint32_t size) {
    ibv_sge segment{reinterpret_cast<std::uintptr_t>(local), size, local_key};
    ibv_send_wr request{
        .sg_list = &segment, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED};
    request.wr.rdma = {reinterpret_cast<std::uintptr_t>(remote), remote_key};
    ibv_send_wr* refused = nullptr;
    ibv_wc completion{.status = IBV_WC_GENERAL_ERR};
    EXPECT_EQ(ibv_post_send(queue_pair_.get(), &request, &refused), 0);
    EXPECT_TRUE(eventually([&] { return ibv_poll_cq(completions_.get(), 1, &completion) != 0; }));
    return completion.status;
  }

  void copy_by_rdma(const void* from, void* to, std::size_t size = buffer_size) {
    const Registration source = must(cache->acquire(from, size, Use::source));
    const Registration destination = must(cache->acquire(to, size, Use::destination));
    EXPECT_EQ(
        transfer(IBV_WR_RDMA_READ, to, destination.local_key(), from, source.remote_key(), size),
        IBV_WC_SUCCESS);
  }

  /// Whether the HCA both reads what the processor wrote there, and writes what it then reads.
  bool carries_new_bytes(void* buffer) {
    std::memset(buffer, ++pattern_, buffer_size);
    copy_by_rdma(buffer, scratch_.data());
    const bool read = std::memcmp(buffer, scratch_.data(), buffer_size) == 0;
    std::memset(scratch_.data(), ++pattern_, buffer_size);
    copy_by_rdma(scratch_.data(), buffer);
    return read && std::memcmp(buffer, scratch_.data(), buffer_size) == 0;
  }

  Port port;
  std::shared_ptr<RegistrationCache> cache;

 private:
  CompletionQueue completions_;
  QueuePair queue_pair_;
  std::vector<char> scratch_ = std::vector<char>(buffer_size);
  int pattern_ = 0;
};

}  // namespace weft::memory
