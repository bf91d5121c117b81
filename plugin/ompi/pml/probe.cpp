// Probes, matched probes, and the receives that follow those.
#include "plugin/ompi/error.hpp"
#include "plugin/ompi/host/entry.h"
#include "plugin/ompi/pml/receive.hpp"

namespace weft::ompi {
namespace {

/// Whether a probe has found a message. After a miss, the rest of Open MPI gets its turn.
bool has_found(Status status, int rank, MPI_Comm communicator) {
  if (status == Status::ok) return true;
  if (status != Status::not_found) {
    throw MpiError{Communicator::of(communicator).error_code(status, rank)};
  }
  weft_host_progress();
  return false;
}

void copy_status(const MPI_Status& from, MPI_Status* to) {
  if (to == MPI_STATUS_IGNORE) return;
  const int error = to->MPI_ERROR;  // A call that has a result of its own leaves this alone.
  *to = from;
  to->MPI_ERROR = error;
}

bool peek(int rank, int tag, MPI_Comm communicator, MPI_Status* status) {
  const Envelope from = Communicator::of(communicator).from(rank, tag);
  Waiter answer;
  answer.run([&](void* context) { return post_peek(from, Flags::none, context); });
  if (!has_found(answer.status, rank, communicator)) return false;
  if (status != MPI_STATUS_IGNORE)
    describe_message(*status, answer.length, answer.tag, answer.data);
  return true;
}

struct Release {
  void operator()(ReceiveRequest* request) const { request->release(); }
};

bool claim_message(int rank, int tag, MPI_Comm communicator, MPI_Message* message,
                   MPI_Status* status) {
  *message = MPI_MESSAGE_NULL;
  std::unique_ptr<ReceiveRequest, Release> request(
      &ReceiveRequest::open(rank, tag, communicator, false));
  if (!has_found(request->claim(), rank, communicator)) return false;
  copy_status(request->status(), status);
  ReceiveRequest* claimed = request.release();
  MPI_Message opened = weft_host_open_message(communicator, &claimed->status(), claimed);
  if (opened == nullptr) throw std::bad_alloc();
  *message = opened;
  return true;
}

}  // namespace
}  // namespace weft::ompi

using namespace weft::ompi;

int weft_pml_iprobe(int rank, int tag, MPI_Comm communicator, int* found,
                    MPI_Status* status) noexcept {
  *found = 0;
  return code_of([&] { *found = peek(rank, tag, communicator, status) ? 1 : 0; });
}

int weft_pml_probe(int rank, int tag, MPI_Comm communicator, MPI_Status* status) noexcept {
  return code_of([&] {
    while (!peek(rank, tag, communicator, status)) {
    }
  });
}

int weft_pml_improbe(int rank, int tag, MPI_Comm communicator, int* found, MPI_Message* message,
                     MPI_Status* status) noexcept {
  *found = 0;
  return code_of([&] { *found = claim_message(rank, tag, communicator, message, status) ? 1 : 0; });
}

int weft_pml_mprobe(int rank, int tag, MPI_Comm communicator, MPI_Message* message,
                    MPI_Status* status) noexcept {
  return code_of([&] {
    while (!claim_message(rank, tag, communicator, message, status)) {
    }
  });
}

int weft_pml_imreceive(void* buffer, size_t count, MPI_Datatype type, MPI_Message* message,
                       MPI_Request* request) noexcept {
  return code_of([&] {
    Buffer sink(buffer, count, type);
    auto& receive = *static_cast<ReceiveRequest*>(weft_host_close_message(message));
    receive.set_buffer(std::move(sink));
    *request = receive.handle();
    receive.post_claimed();
  });
}

int weft_pml_mreceive(void* buffer, size_t count, MPI_Datatype type, MPI_Message* message,
                      MPI_Status* status) noexcept {
  MPI_Request request = nullptr;
  const int started = weft_pml_imreceive(buffer, count, type, message, &request);
  if (started != MPI_SUCCESS) return started;
  Process::get().progress_until([&] { return weft_host_is_complete(request); });
  const MPI_Status outcome = Request::of(request).status();
  weft_host_free_request(&request);
  copy_status(outcome, status);
  return outcome.MPI_ERROR;
}
