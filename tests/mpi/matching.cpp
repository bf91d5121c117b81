// Which receive gets which message: wildcards, order, communicators, truncation and probes.

#include <array>

#include "tests/mpi/job.hpp"
#include "tests/mpi/payload.hpp"

namespace weft::mpi_test {
namespace {

constexpr std::size_t longest_mixed = 150'000;

// Mostly short, so that short messages get many chances to overtake a long one.
std::size_t mixed_size(std::uint64_t key) {
  constexpr std::array<std::size_t, 8> limits = {1, 16, 64, 300, 2000, 9000, 40'000, longest_mixed};
  return key / limits.size() % limits.at(key % limits.size());
}

std::uint64_t mixed_key(const Job& job, int source, std::size_t index) {
  return key_of({job.seed, static_cast<std::uint64_t>(source), index});
}

void start_mixed_sends(const Job& job, int to, std::vector<Payload>& outgoing,
                       std::vector<MPI_Request>& requests) {
  for (std::size_t i = 0; i < job.rounds; ++i) {
    const std::uint64_t key = mixed_key(job, job.rank, i);
    outgoing.push_back(filled(mixed_size(key), key, i % 8));
    requests.push_back(outgoing.back().start_send(to, static_cast<int>(i % 3)));
  }
}

void wildcards_keep_each_senders_order(const Job& job) {
  std::vector<Payload> outgoing;
  std::vector<MPI_Request> requests;
  start_mixed_sends(job, 0, outgoing, requests);
  std::vector<std::size_t> seen(job.size);
  for (std::size_t left = job.rank == 0 ? job.rounds * job.size : 0; left > 0; --left) {
    Payload incoming(longest_mixed, left % 8);
    const MPI_Status status = incoming.receive(MPI_ANY_SOURCE, MPI_ANY_TAG);
    const std::size_t i = seen.at(status.MPI_SOURCE)++;
    const std::uint64_t key = mixed_key(job, status.MPI_SOURCE, i);
    expect_equal(status.MPI_TAG, i % 3, "the tag of the sender's next message");
    expect_equal(bytes_in(status), mixed_size(key), "the length of the sender's next message");
    incoming.check(key, mixed_size(key));
  }
  wait_all(requests);
}

void receives_match_in_the_order_posted(const Job& job) {
  std::vector<Payload> incoming(job.rounds, Payload(longest_mixed));
  std::vector<MPI_Request> requests;
  for (std::size_t i = 0; i < job.rounds; ++i) {
    const std::uint64_t choice = key_of({job.seed, i});
    const int source = choice % 2 == 0 ? MPI_ANY_SOURCE : job.previous();
    const int tag = choice % 4 < 2 ? MPI_ANY_TAG : static_cast<int>(i % 3);
    requests.push_back(incoming[i].start_receive(source, tag));
  }
  MPI_Barrier(MPI_COMM_WORLD);
  std::vector<Payload> outgoing;
  start_mixed_sends(job, job.next(), outgoing, requests);
  wait_all(requests);
  for (std::size_t i = 0; i < job.rounds; ++i) {
    const std::uint64_t key = mixed_key(job, job.previous(), i);
    incoming[i].check(key, mixed_size(key));
  }
}

void tags_are_received_in_any_order(const Job& job) {
  int* highest = nullptr;
  int found = 0;
  MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &highest, &found);
  constexpr int tags = 200;
  std::vector<Payload> outgoing;
  std::vector<MPI_Request> requests;
  for (int i = 0; i < tags; ++i) {
    outgoing.push_back(filled(i % 50 == 0 ? 70'000 : i, i));
    requests.push_back(outgoing.back().start_send(job.next(), *highest - i));
  }
  for (int i = tags - 1; i >= 0; --i) {
    Payload incoming(outgoing[i].count());
    expect_equal(incoming.receive(job.previous(), *highest - i).MPI_TAG, *highest - i, "the tag");
    incoming.check(i);
  }
  wait_all(requests);
}

void communicators_keep_messages_apart(const Job& job) {
  MPI_Comm reversed = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, 0, -job.rank, &reversed);
  Payload on_world = filled(40, 1);
  Payload on_reversed = filled(40, 2);
  std::vector requests = {on_world.start_send(job.next(), 0),
                          on_reversed.start_send(job.last() - job.next(), 0, reversed)};
  Payload incoming(40);
  const MPI_Status status = incoming.receive(MPI_ANY_SOURCE, MPI_ANY_TAG, reversed);
  expect_equal(status.MPI_SOURCE, job.last() - job.previous(), "the rank in the communicator");
  incoming.check(2);
  incoming.receive(MPI_ANY_SOURCE, MPI_ANY_TAG);
  incoming.check(1);
  wait_all(requests);
  MPI_Comm_free(&reversed);
}

void a_short_buffer_reports_truncation(const Job& job) {
  MPI_Comm comm = world_that_returns_errors();
  for (const std::size_t size : {100, 3000}) {
    Payload outgoing = filled(size, size);
    MPI_Request request = outgoing.start_send(job.next(), 0, comm);
    Payload incoming(size / 2);
    int error = MPI_Recv(incoming.data(), incoming.count(), MPI_BYTE, job.previous(), 0, comm,
                         MPI_STATUS_IGNORE);
    MPI_Error_class(error, &error);
    expect_equal(error, MPI_ERR_TRUNCATE, "the error class");
    incoming.fill(0).check(0);  // MPI leaves the content open, but not the bytes around it.
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
  exchange(3000, job.next(), job.previous(), 7, 0, comm);
  MPI_Comm_free(&comm);
}

void a_probe_tells_source_tag_and_length(const Job& job) {
  for (const std::size_t size : {0, 24, 6000, 200'000}) {
    int found = 0;
    MPI_Status status;
    MPI_Iprobe(MPI_ANY_SOURCE, 9, MPI_COMM_WORLD, &found, &status);
    expect(found == 0, "a tag that nobody sends is not found");
    Payload outgoing = filled(size, size);
    MPI_Request request = outgoing.start_send(job.next(), 8);
    while (found == 0) MPI_Iprobe(job.previous(), 8, MPI_COMM_WORLD, &found, &status);
    MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
    expect_equal(bytes_in(status), size, "the probed length");
    Payload incoming(size);
    incoming.receive(status.MPI_SOURCE, status.MPI_TAG);
    incoming.check(size);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
}

void a_matched_probe_claims_its_message(const Job& job) {
  for (const std::size_t size : {16, 6000, 200'000}) {
    Payload first = filled(size, 1);
    Payload second = filled(size, 2);
    std::vector requests = {first.start_send(job.next(), 7), second.start_send(job.next(), 7)};
    MPI_Message claimed = MPI_MESSAGE_NULL;
    MPI_Status status;
    MPI_Mprobe(MPI_ANY_SOURCE, 7, MPI_COMM_WORLD, &claimed, &status);
    expect_equal(status.MPI_SOURCE, job.previous(), "the probed source");
    expect_equal(bytes_in(status), size, "the probed length");
    Payload incoming(size);
    incoming.receive(job.previous(), 7);
    incoming.check(2);
    MPI_Mrecv(incoming.data(), incoming.count(), MPI_BYTE, &claimed, MPI_STATUS_IGNORE);
    incoming.check(1);
    wait_all(requests);
  }
}

}  // namespace

Cases matching_cases() {
  return {
      {"matching", "wildcards keep each sender's order", wildcards_keep_each_senders_order},
      {"matching", "receives match in the order posted", receives_match_in_the_order_posted},
      {"matching", "the highest tags are received in any order", tags_are_received_in_any_order},
      {"matching", "communicators keep messages apart", communicators_keep_messages_apart},
      {"matching", "a short buffer reports truncation", a_short_buffer_reports_truncation},
      {"probes", "a probe tells source, tag and length", a_probe_tells_source_tag_and_length},
      {"probes", "a matched probe claims its message", a_matched_probe_claims_its_message},
  };
}

}  // namespace weft::mpi_test
