#include "plugin/ompi/osc/transfer.hpp"

#include "plugin/ompi/error.hpp"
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

void Transfer::run(const RemoteBuffer& remote, MPI_Request* request,
                   const std::function<void(Transfer&)>& start) {
  auto* transfer = new Transfer(remote.target());
  remote.target().begin();
  const int code = code_of([&] {
    start(*transfer);
    if (request == nullptr) return;
    transfer->request_ = new WindowRequest(remote.window().handle());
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
  if (status != Status::ok) error_ = target_.error_code(status);
  release();
}

void Transfer::release() {
  if (--holders_ != 0) return;
  const int code = error_;
  if (code == MPI_SUCCESS && !to_unpack_.empty()) unpacked_.unpack(to_unpack_);
  if (request_ != nullptr) request_->finish(code);
  target_.finish(request_ != nullptr ? MPI_SUCCESS : code);
  delete this;
}

}  // namespace weft::ompi
