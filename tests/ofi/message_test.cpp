#include <array>
#include <cstring>
#include <set>

#include "tests/ofi/party.hpp"

namespace weft::ofi_test {
namespace {

constexpr std::uint64_t wide_tag = 0xfedc'ba98'7654'3210;
constexpr std::uint64_t wide_data = 0x8000'0000'0000'0001;

void inject_tagged(const Party& from, const std::string& text, std::uint64_t tag) {
  from.post(
      [&] { return fi_tinjectdata(from.endpoint, text.data(), text.size(), wide_data, 0, tag); });
}

void receive_tagged(const Party& party, std::string& buffer, std::uint64_t tag,
                    std::uintptr_t number = 0) {
  must(fi_trecv(party.endpoint, buffer.data(), buffer.size(), nullptr, 0, tag, 0, context(number)));
}

fi_cq_err_entry probe(const Party& party, std::uint64_t tag, std::uint64_t flags) {
  const fi_msg_tagged message{.addr = FI_ADDR_UNSPEC, .tag = tag, .context = context(5)};
  must(fi_trecvmsg(party.endpoint, &message, flags));
  return party.next();
}

/// Reading a queue takes another path under each threading level.
class Messages : public testing::TestWithParam<fi_threading> {
 protected:
  Pair pair{{.threading = GetParam()}};
  Party& a = pair.a;
  Party& b = pair.b;
};
INSTANTIATE_TEST_SUITE_P(Threading, Messages, testing::Values(FI_THREAD_DOMAIN, FI_THREAD_SAFE));

TEST_P(Messages, EverySizeArrivesWithItsTagDataAndLength) {
  for (const std::size_t size : {0, 1, 257, 5000, 70'000, 1'000'003}) {
    const std::string sent = pattern(size);
    std::string received(size + 1, '\0');
    receive_tagged(b, received, wide_tag, 1);
    a.post([&] {
      return fi_tsenddata(a.endpoint, sent.data(), size, nullptr, wide_data, 0, wide_tag,
                          context(2));
    });
    const fi_cq_err_entry arrival = b.next();
    EXPECT_EQ(arrival.op_context, context(1));
    EXPECT_EQ(arrival.flags, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
    EXPECT_EQ(arrival.len, size);
    EXPECT_EQ(arrival.tag, wide_tag);
    EXPECT_EQ(arrival.data, wide_data);
    EXPECT_TRUE(received == sent + '\0');
    const fi_cq_err_entry departure = a.next();
    EXPECT_EQ(departure.op_context, context(2));
    EXPECT_EQ(departure.flags, FI_TAGGED | FI_SEND);
  }
}

TEST_P(Messages, SegmentsAreGatheredAndScattered) {
  std::string sent = "warp and weft";
  std::string received(sent.size(), '.');
  const std::array<iovec, 5> from = {{{&sent[9], 4}, {&sent[4], 5}, {sent.data(), 4}}};
  const std::array<iovec, 2> to = {{{received.data(), 2}, {&received[2], 11}}};
  must(fi_recvv(b.endpoint, to.data(), nullptr, to.size(), FI_ADDR_UNSPEC, nullptr));
  EXPECT_EQ(fi_sendv(a.endpoint, from.data(), nullptr, 5, 0, nullptr), -FI_EINVAL);
  a.post([&] { return fi_sendv(a.endpoint, from.data(), nullptr, 3, 0, nullptr); });
  EXPECT_EQ(b.next().flags, FI_MSG | FI_RECV);
  EXPECT_EQ(received, "weft and warp");
}

TEST_P(Messages, AnErrorKeepsItsPlaceAmongOtherCompletions) {
  std::array<std::string, 3> buffers = {"....", "..", "...."};
  for (std::size_t index = 0; index != buffers.size(); ++index) {
    inject_tagged(a, "weft", index);
  }
  until([&] { return probe(b, 2, FI_PEEK).err == 0; });
  for (std::size_t index = 0; index != buffers.size(); ++index) {
    receive_tagged(b, buffers[index], index, index);
  }
  std::array<fi_cq_tagged_entry, 8> entries{};
  EXPECT_EQ(fi_cq_read(b.queue, entries.data(), entries.size()), 1);
  EXPECT_EQ(fi_cq_read(b.queue, entries.data(), entries.size()), -FI_EAVAIL);
  fi_cq_err_entry failure;
  std::memset(&failure, 0x5a, sizeof failure);  // MPICH leaves it uninitialised.
  EXPECT_EQ(fi_cq_readerr(b.queue, &failure, 0), 1);
  EXPECT_EQ(failure.err, FI_ETRUNC);
  EXPECT_EQ(failure.len, 2);
  EXPECT_EQ(failure.olen, 2);
  EXPECT_EQ(failure.tag, 1);
  EXPECT_EQ(failure.data, wide_data);
  EXPECT_EQ(b.next().op_context, context(2));
  EXPECT_EQ(fi_cq_readerr(b.queue, &failure, 0), -FI_EAGAIN);
  EXPECT_EQ(buffers[1], "we");
}

TEST_P(Messages, APeekFindsClaimsOrDiscards) {
  EXPECT_EQ(probe(b, 1, FI_PEEK).err, FI_ENOMSG);
  inject_tagged(a, "dropped", 1);
  inject_tagged(a, "claimed", 2);
  until([&] { return probe(b, 2, FI_PEEK).err == 0; });
  EXPECT_EQ(probe(b, 1, FI_PEEK | FI_DISCARD).err, 0);
  EXPECT_EQ(probe(b, 1, FI_PEEK).err, FI_ENOMSG);

  const fi_cq_err_entry claim = probe(b, 2, FI_PEEK | FI_CLAIM);
  EXPECT_EQ(claim.len, 7);
  EXPECT_EQ(claim.data, wide_data);
  std::string received(7, '.');
  const iovec segment{received.data(), received.size()};
  const fi_msg_tagged message{&segment, nullptr, 1, 12345, 99, 0, context(5)};
  must(fi_trecvmsg(b.endpoint, &message, FI_CLAIM));
  EXPECT_EQ(b.next().tag, 2);
  EXPECT_EQ(received, "claimed");
}

TEST_P(Messages, ACancelledReceiveEndsInError) {
  std::string buffer = "....";
  receive_tagged(b, buffer, 1, 9);
  must(fi_cancel(&b.endpoint->fid, context(9)));
  const fi_cq_err_entry entry = b.next();
  EXPECT_EQ(entry.err, FI_ECANCELED);
  EXPECT_EQ(entry.op_context, context(9));
  EXPECT_EQ(fi_cancel(&b.endpoint->fid, context(9)), -FI_ENOENT);
}

TEST_P(Messages, OneBufferTakesMessagesUntilTooLittleIsLeft) {
  const std::size_t minimum = 100;
  must(fi_setopt(&b.endpoint->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum,
                 sizeof minimum));
  std::string buffer(256, '.');
  const iovec segment{buffer.data(), buffer.size()};
  const fi_msg message{&segment, nullptr, 1, FI_ADDR_UNSPEC, context(3)};
  must(fi_recvmsg(b.endpoint, &message, FI_MULTI_RECV));
  for (unsigned index = 0; index != 3; ++index) {
    const std::string sent = pattern(64, index);
    a.post([&] { return fi_inject(a.endpoint, sent.data(), sent.size(), 0); });
    const fi_cq_err_entry entry = b.next();
    EXPECT_EQ(std::string(static_cast<char*>(entry.buf), entry.len), sent);
    EXPECT_EQ((entry.flags & FI_MULTI_RECV) != 0, index == 2);
  }
}

TEST_P(Messages, TheQueueGrowsAndServesManyEndpoints) {
  constexpr std::uintptr_t count = 600;
  const std::array endpoints = {b.endpoint, b.open_endpoint(), b.open_endpoint()};
  for (fid_ep* endpoint : {endpoints[1], endpoints[2]}) a.insert(b.name(endpoint));
  for (std::uintptr_t index = 0; index != count; ++index) {
    must(fi_trecv(endpoints[index % 3], nullptr, 0, nullptr, 0, index, 0, context(index)));
    a.post([&] { return fi_tinject(a.endpoint, nullptr, 0, index % 3, index); });
  }
  std::set<void*> contexts;
  for (std::uintptr_t index = 0; index != count; ++index) contexts.insert(b.next().op_context);
  EXPECT_EQ(contexts.size(), count);
  EXPECT_TRUE(a.has_no_entry());
}

TEST_P(Messages, AFailedPeerIsNamedInTheErrorsText) {
  inject_tagged(a, "hello", 1);
  until([&] { return probe(b, 1, FI_PEEK).err == 0; });
  std::string buffer = "....";
  receive_tagged(a, buffer, 2);
  b.close(&b.endpoint->fid);
  const fi_cq_err_entry entry = a.next();
  EXPECT_EQ(entry.err, FI_ECONNRESET);
  const std::string text = fi_cq_strerror(a.queue, entry.prov_errno, entry.err_data, nullptr, 0);
  EXPECT_NE(text.find("closed"), std::string::npos) << text;
}

TEST(Completions, SelectiveOnesComeOnlyWhenAskedFor) {
  const Pair pair({.queue_flags = FI_SELECTIVE_COMPLETION, .counted = FI_SEND});
  const Party& a = pair.a;
  const fi_msg_tagged silent{.addr = 0};
  const fi_msg_tagged reported{.addr = 0, .context = context(1)};
  a.post([&] { return fi_tsendmsg(a.endpoint, &silent, 0); });
  a.post([&] { return fi_tsend(a.endpoint, "", 0, nullptr, 0, 0, context(8)); });
  a.post([&] { return fi_tsendmsg(a.endpoint, &reported, FI_COMPLETION | FI_DELIVERY_COMPLETE); });
  EXPECT_EQ(fi_tsendmsg(a.endpoint, &reported, FI_FENCE), -FI_EBADFLAGS);
  std::uint64_t defaults = FI_TRANSMIT | FI_COMPLETION;
  must(fi_control(&a.endpoint->fid, FI_SETOPSFLAG, &defaults));
  EXPECT_EQ(a.next().op_context, context(1));
  a.post([&] { return fi_tsend(a.endpoint, "", 0, nullptr, 0, 0, context(2)); });
  EXPECT_EQ(a.next().op_context, context(2));
  must(fi_cntr_wait(a.counter, 4, patience_ms));
  EXPECT_TRUE(a.has_no_entry());
}

TEST(Completions, EachFormatFillsItsOwnSizeAndNoMore) {
  const std::array<std::pair<fi_cq_format, std::size_t>, 4> words_by_format = {
      {{FI_CQ_FORMAT_CONTEXT, 1},
       {FI_CQ_FORMAT_MSG, 3},
       {FI_CQ_FORMAT_DATA, 5},
       {FI_CQ_FORMAT_TAGGED, 6}}};
  for (const auto& [format, words] : words_by_format) {
    const Pair pair({.format = format});
    std::string buffer = "....";
    receive_tagged(pair.b, buffer, wide_tag, 4);
    inject_tagged(pair.a, "weft", wide_tag);
    std::vector<std::uint64_t> found(7, 0x5a);
    until([&] { return fi_cq_read(pair.b.queue, found.data(), 1) == 1; });
    std::vector<std::uint64_t> expected = {4,         FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA,
                                           4,         address_of(buffer.data()),
                                           wide_data, wide_tag};
    expected.resize(words);
    expected.resize(found.size(), 0x5a);
    EXPECT_EQ(found, expected);
  }
}

TEST(Receives, WithoutDirectedReceiveTheSourceIsIgnored) {
  const Pair pair({.capabilities = FI_MSG});
  must(fi_recv(pair.b.endpoint, nullptr, 0, nullptr, 77, context(1)));
  pair.a.post([&] { return fi_injectdata(pair.a.endpoint, nullptr, 0, 6, 0); });
  EXPECT_EQ(pair.b.next().data, 6);
}

}  // namespace
}  // namespace weft::ofi_test
