#include "plugin/ompi/osc/transfer.hpp"

#include "plugin/ompi/error.hpp"
#include "plugin/ompi/host/entry.h"
#include "plugin/ompi/request.hpp"

namespace weft::ompi {

class WindowRequest final : public Request {
 public:
  explicit WindowRequest(MPI_Win window) : Request(true) {
    weft_host_open_window_request(handle(), window);
    set_holders(2);
  }

  void finish(int code) {
    status().MPI_ERROR = code;
    complete();
  }

 private:
  void retire() override { delete this; }
};

void Transfer::run(const RemoteBuffer& target, MPI_Request* request,
                   const std::function<void(Transfer&)>& start) {
  Targets& targets = target.window().targets();
  auto* transfer = new Transfer(targets, target.rank());
  targets.begin(target.rank());
  const int code = code_of([&] {
    start(*transfer);
    if (request == nullptr) return;
    transfer->request_ = new WindowRequest(target.window().handle());
    *request = transfer->request_->handle();
  });
  transfer->release();
  check(code);
}

std::byte* Transfer::source(const Buffer& origin) {
  if (origin.packer() == nullptr) return origin.start();
  packed_.resize(origin.size());
  origin.pack(packed_);
  return packed_.data();
}

std::byte* Transfer::sink(Buffer origin, std::size_t size) {
  if (origin.packer() == nullptr) return origin.start();
  to_unpack_.resize(size);
  unpacked_ = std::move(origin);
  return to_unpack_.data();
}

void Transfer::end(Status status, const Receipt&) {
  if (status != Status::ok) error_ = targets_.communicator().error_code(status, rank_);
  release();
}

void Transfer::release() {
  if (--holders_ != 0) return;
  const int code = error_;
  if (code == MPI_SUCCESS && !to_unpack_.empty()) unpacked_.unpack(to_unpack_);
  if (request_ != nullptr) request_->finish(code);
  targets_.end(rank_, request_ != nullptr ? MPI_SUCCESS : code);
  delete this;
}

namespace {

void post_accesses(Transfer& transfer, const RemoteBuffer& target, std::byte* bytes,
                   std::size_t size, Status (Endpoint::*start)(const Access&) noexcept) {
  target.for_each_batch(size, size, [&](const RemoteBuffer::Batch& batch) {
    const iovec local{bytes + batch.offset, batch.size};
    transfer.post([&](PeerId peer, void* context) {
      return (Process::get().endpoint().*start)({peer, {&local, 1}, batch.ranges, 0, context});
    });
  });
}

}  // namespace

void post_put(Transfer& transfer, const RemoteBuffer& target, std::byte* from, std::size_t size) {
  post_accesses(transfer, target, from, size, &Endpoint::write);
}

void post_get(Transfer& transfer, const RemoteBuffer& target, std::byte* into, std::size_t size) {
  post_accesses(transfer, target, into, size, &Endpoint::read);
}

}  // namespace weft::ompi

using namespace weft::ompi;

int weft_osc_put(const void* origin, int count, MPI_Datatype type, int rank, MPI_Aint displacement,
                 int target_count, MPI_Datatype target_type, MPI_Win window,
                 MPI_Request* request) noexcept {
  return code_of([&] {
    const RemoteBuffer target(Window::of(window), rank, displacement, target_count, target_type);
    const Buffer from(origin, count, type);
    if (from.size() > target.size()) throw MpiError{MPI_ERR_TRUNCATE};
    Transfer::run(target, request, [&](Transfer& transfer) {
      post_put(transfer, target, transfer.source(from), from.size());
    });
  });
}

int weft_osc_get(void* origin, int count, MPI_Datatype type, int rank, MPI_Aint displacement,
                 int target_count, MPI_Datatype target_type, MPI_Win window,
                 MPI_Request* request) noexcept {
  return code_of([&] {
    const RemoteBuffer target(Window::of(window), rank, displacement, target_count, target_type);
    Buffer into(origin, count, type);
    if (target.size() > into.size()) throw MpiError{MPI_ERR_TRUNCATE};
    Transfer::run(target, request, [&](Transfer& transfer) {
      post_get(transfer, target, transfer.sink(std::move(into), target.size()), target.size());
    });
  });
}
