#include "plugin/ompi/pml/receive.hpp"

#include "plugin/ompi/error.hpp"
#include "plugin/ompi/host/entry.h"

namespace weft::ompi {
namespace {

[[gnu::noinline]] Status post_any_receive(const Buffer& buffer, const Envelope& from, Flags claim,
                                          void* context) {
  Endpoint& endpoint = Process::get().endpoint();
  const Flags flags = Flags::report | Flags::tagged | claim;
  if (buffer.packer() != nullptr) {
    return endpoint.receive({from.peer, {}, from.tag, from.ignore, context, flags},
                            *buffer.packer());
  }
  const iovec bytes{buffer.start(), buffer.size()};
  return endpoint.receive({from.peer, {&bytes, 1}, from.tag, from.ignore, context, flags});
}

[[gnu::always_inline]] inline Status post_receive(const Buffer& buffer, const Envelope& from,
                                                  Flags claim, void* context) {
  if (claim != Flags::none || buffer.packer() != nullptr) [[unlikely]]
    return post_any_receive(buffer, from, claim, context);
  return Process::get().endpoint().receive_tagged(buffer.start(), buffer.size(), from.ignore,
                                                  from.peer, from.tag, context);
}

/// The MPI error of a receive from `rank`. One from any source fails only once it has a sender.
int receive_error(MPI_Comm communicator, Status status, int rank, MPI_Status& outcome) {
  if (rank != MPI_ANY_SOURCE) outcome.MPI_SOURCE = rank;
  return Communicator::of(communicator).error_code(status, outcome.MPI_SOURCE);
}

[[gnu::noinline]] int start_any_receive(void* base, std::size_t count, MPI_Datatype type, int rank,
                                        int tag, MPI_Comm communicator,
                                        MPI_Request* handle) noexcept {
  return code_of([&] {
    Buffer sink(base, count, type);
    ReceiveRequest& request = ReceiveRequest::open(rank, tag, communicator, false);
    request.set_buffer(std::move(sink));
    *handle = request.handle();
    request.post();
  });
}

}  // namespace

Status post_peek(const Envelope& from, Flags claim, void* context) {
  return Process::get().endpoint().receive(
      {from.peer, {}, from.tag, from.ignore, context, Flags::tagged | Flags::peek | claim});
}

[[gnu::noinline]] void ReceiveRequest::start(Flags claim) {
  const Status status =
      Process::get().insist([&] { return post_receive(buffer_, from_, claim, context()); });
  if (status != Status::ok) [[unlikely]]
    end(status, {.data = static_cast<std::uint64_t>(rank_), .tag = from_.tag});
}

[[gnu::always_inline]] inline bool ReceiveRequest::try_post(void* base, std::size_t count,
                                                            MPI_Datatype type, int rank, int tag,
                                                            MPI_Comm communicator,
                                                            MPI_Request* handle) {
  const std::optional<Envelope> from = Communicator::of(communicator).from_known(rank, tag);
  if (!from || !weft_host_is_contiguous(type, count)) [[unlikely]]
    return false;
  ReceiveRequest* request = try_take();
  if (request == nullptr) [[unlikely]]
    return false;
  request->buffer_.assign_contiguous(base, count, type);
  const Buffer& sink = request->buffer_;
  std::byte* const start = sink.start();
  const std::size_t size = sink.size();
  request->prepare(*from, rank, communicator, false);
  request->set_holders(2);
  *handle = request->handle();
  if (Process::get().endpoint().receive_tagged(start, size, from->ignore, from->peer, from->tag,
                                               request->context()) != Status::ok) [[unlikely]] {
    request->start(Flags::none);
  }
  return true;
}

void ReceiveRequest::post() {
  set_holders(2);
  start(Flags::none);
}

Status ReceiveRequest::claim() {
  Waiter answer;
  claiming_ = &answer;
  answer.run([this](void*) { return post_peek(from_, Flags::claim, context()); });
  claiming_ = nullptr;
  describe_message(status(), answer.length, answer.tag, answer.data);
  return answer.status;
}

void ReceiveRequest::post_claimed() {
  set_holders(2);
  start(Flags::claim);
}

void ReceiveRequest::restart() {
  weft_host_restart_request(handle());
  hold();
  status().MPI_ERROR = code_of([&] {
    if (buffer_.packer() != nullptr) buffer_.packer()->rewind();
  });
  status().MPI_ERROR == MPI_SUCCESS ? start(Flags::none) : complete();
}

void ReceiveRequest::cancel() {
  if (Process::get().endpoint().cancel(context()) == Status::ok) Process::get().progress();
}

[[gnu::flatten]] void ReceiveRequest::end(Status ended, const Receipt& receipt) {
  if (claiming_ != nullptr) [[unlikely]]
    return claiming_->end(ended, receipt);
  describe_message(status(), receipt.length, receipt.tag, receipt.data);
  if (ended != Status::ok) [[unlikely]]
    note_failure(ended);
  complete();
}

[[gnu::noinline]] void ReceiveRequest::note_failure(Status ended) {
  MPI_Status& outcome = status();
  if (ended == Status::cancelled) {
    describe_message(outcome, 0, MPI_ANY_TAG, MPI_ANY_SOURCE);
    outcome._cancelled = 1;
  } else {
    outcome.MPI_ERROR = receive_error(communicator_, ended, rank_, outcome);
  }
}

void ReceiveRequest::retire() {
  buffer_.clear();
  weft_host_release_communicator(communicator_);
  give_back();
}

}  // namespace weft::ompi

using namespace weft::ompi;

int weft_pml_receive(void* buffer, size_t count, MPI_Datatype type, int rank, int tag,
                     MPI_Comm communicator, MPI_Status* status) noexcept {
  return code_of([&]() __attribute__((always_inline)) {
    const Envelope from = Communicator::of(communicator).from(rank, tag);
    const Buffer sink(buffer, count, type);
    Waiter message;
    message.run(
        [&](void* context) { return post_receive(sink, from, weft::Flags::none, context); });
    MPI_Status ignored;
    MPI_Status& outcome = status == MPI_STATUS_IGNORE ? ignored : *status;
    describe_message(outcome, message.length, message.tag, message.data);
    if (message.status == weft::Status::ok) [[likely]]
      return MPI_SUCCESS;
    return receive_error(communicator, message.status, rank, outcome);
  });
}

int weft_pml_ireceive(void* buffer, size_t count, MPI_Datatype type, int rank, int tag,
                      MPI_Comm communicator, MPI_Request* request) noexcept {
  if (ReceiveRequest::try_post(buffer, count, type, rank, tag, communicator, request)) [[likely]]
    return MPI_SUCCESS;
  return start_any_receive(buffer, count, type, rank, tag, communicator, request);
}

int weft_pml_receive_init(void* buffer, size_t count, MPI_Datatype type, int rank, int tag,
                          MPI_Comm communicator, MPI_Request* request) noexcept {
  return code_of([&] {
    Buffer sink(buffer, count, type);
    ReceiveRequest& receive = ReceiveRequest::open(rank, tag, communicator, true);
    receive.set_buffer(std::move(sink));
    *request = receive.handle();
  });
}
