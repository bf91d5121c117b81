// Sends in every mode. A short one that is not synchronous is injected, and needs no request.
// In a burst of MPI_Isend they share frames, and the last leaves when any of them is waited for.
#include "plugin/ompi/buffer.hpp"
#include "plugin/ompi/communicator.hpp"
#include "plugin/ompi/error.hpp"
#include "plugin/ompi/host/entry.h"
#include "plugin/ompi/pml/pool.hpp"
#include "plugin/ompi/request.hpp"

namespace weft::ompi {
namespace {

std::atomic<bool> may_hold_back{false};

// Offers a contiguous buffer to `send`, a call of the endpoint that needs no request. The first
// send to a rank never goes this way, so that its caller learns if there is no way to it.
template <auto send, auto success>
[[gnu::always_inline]] inline bool try_unreported(const void* base, std::size_t count,
                                                  MPI_Datatype type, int rank, int tag,
                                                  MPI_Comm communicator) {
  if (!weft_host_is_contiguous(type, count)) return false;
  const std::size_t size = count * weft_host_type_size(type);
  const std::optional<Envelope> to = Communicator::of(communicator).to_known(rank, tag);
  return to && (Process::get().endpoint().*send)(to->peer, Buffer::first_byte(base, type), size,
                                                 to->tag, to->sender) == success;
}

template <auto inject>
[[gnu::always_inline]] inline bool try_inject(const void* base, std::size_t count,
                                              MPI_Datatype type, int rank, int tag,
                                              weft_send_mode mode, MPI_Comm communicator) {
  return count * weft_host_type_size(type) <= max_inject_size && mode != weft_synchronous_send &&
         try_unreported<inject, Status::ok>(base, count, type, rank, tag, communicator);
}

// Many that are too long for that still leave at once. A buffered one does not, or a missing buffer
// would be an error only while the lane is full.
[[gnu::always_inline]] inline bool try_send_now(const void* base, std::size_t count,
                                                MPI_Datatype type, int rank, int tag,
                                                weft_send_mode mode, MPI_Comm communicator) {
  return count * weft_host_type_size(type) > max_inject_size && mode != weft_synchronous_send &&
         mode != weft_buffered_send &&
         try_unreported<&Endpoint::send_now, true>(base, count, type, rank, tag, communicator);
}

[[gnu::noinline]] Status post_any_send(const Buffer& buffer, const Envelope& to, bool synchronous,
                                       void* context) {
  Endpoint& endpoint = Process::get().endpoint();
  const Flags flags = Flags::report | Flags::tagged | Flags::has_data |
                      (synchronous ? Flags::synchronous : Flags::none);
  if (buffer.packer() != nullptr) {
    return endpoint.send({to.peer, {}, to.tag, to.sender, context, flags}, *buffer.packer());
  }
  const iovec bytes{buffer.start(), buffer.size()};
  return endpoint.send({to.peer, {&bytes, 1}, to.tag, to.sender, context, flags});
}

[[gnu::always_inline]] inline Status post_send(const Buffer& buffer, const Envelope& to,
                                               weft_send_mode mode, void* context) {
  const bool synchronous = mode == weft_synchronous_send;
  if (synchronous || buffer.packer() != nullptr) [[unlikely]]
    return post_any_send(buffer, to, synchronous, context);
  return Process::get().endpoint().send_tagged(buffer.start(), buffer.size(), to.peer, to.tag,
                                               to.sender, context);
}

/// Sends a copy that lies in the attached buffer. Nobody waits for it, and the endpoint logs the
/// failure of its peer.
class BufferedSend final : public Completer {
 public:
  static Status start(const Buffer& buffer, const Envelope& to) {
    Process& process = Process::get();
    auto send = std::make_unique<BufferedSend>();
    send->copy_.reset(take_room(buffer.size()));
    buffer.pack({send->copy_.get(), buffer.size()});
    const Status status = process.insist([&] {
      return process.endpoint().send_tagged(send->copy_.get(), buffer.size(), to.peer, to.tag,
                                            to.sender, send->context());
    });
    if (status == Status::ok) std::ignore = send.release();
    return status;
  }

  void end(Status, const Receipt&) override { delete this; }

 private:
  struct GiveBack {
    void operator()(std::byte* room) const { weft_host_return_attached(room); }
  };

  // Earlier sends may be over and yet hold their room, until they are polled.
  static std::byte* take_room(std::size_t size) {
    if (size == 0) return nullptr;
    void* room = weft_host_take_attached(size);
    if (room != nullptr) return static_cast<std::byte*>(room);
    constexpr int most_rounds = 1024;
    for (int round = 0; round < most_rounds && Process::get().progress() != 0;) ++round;
    room = weft_host_take_attached(size);
    if (room == nullptr) throw MpiError{MPI_ERR_BUFFER};
    return static_cast<std::byte*>(room);
  }

  std::unique_ptr<std::byte, GiveBack> copy_;
};

class SendRequest final : public Request, public Completer, public Pooled<SendRequest> {
 public:
  SendRequest() : Request(false) {}

  [[gnu::always_inline]] static SendRequest& open(const void* base, std::size_t count,
                                                  MPI_Datatype type, int rank, int tag,
                                                  weft_send_mode mode, MPI_Comm communicator,
                                                  bool persistent) {
    const Envelope to = Communicator::of(communicator).to(rank, tag);
    Buffer buffer(base, count, type);
    SendRequest& request = take();
    request.buffer_ = std::move(buffer);
    request.to_ = to;
    request.rank_ = rank;
    request.mode_ = mode;
    request.communicator_ = communicator;
    weft_host_retain_communicator(communicator);
    weft_host_open_request(request.handle(), communicator, persistent);
    request.set_holders(persistent ? 1 : 2);
    return request;
  }

  [[gnu::always_inline]] void post() {
    const Status status =
        Process::get().insist([&] { return post_send(buffer_, to_, mode_, context()); });
    if (status != Status::ok) [[unlikely]]
      end(status, {});
  }

  void restart() override {
    weft_host_restart_request(handle());
    hold();
    const int code = code_of([&] {
      if (buffer_.packer() != nullptr) buffer_.packer()->rewind();
      mode_ == weft_buffered_send ? end(BufferedSend::start(buffer_, to_), {}) : post();
    });
    if (code != MPI_SUCCESS) finish(code);
  }

  void end(Status status, const Receipt&) override {
    finish(status == Status::ok ? MPI_SUCCESS
                                : Communicator::of(communicator_).error_code(status, rank_));
  }

 private:
  [[gnu::always_inline]] void finish(int code) {
    MPI_Status& outcome = status();
    outcome.MPI_SOURCE = static_cast<int>(to_.sender);
    outcome.MPI_TAG = static_cast<int>(to_.tag);
    outcome.MPI_ERROR = code;
    outcome._ucount = buffer_.size();
    complete();
  }

  void retire() override {
    buffer_.clear();
    weft_host_release_communicator(communicator_);
    give_back();
  }

  Buffer buffer_;
  Envelope to_;
  MPI_Comm communicator_ = nullptr;
  int rank_ = 0;
  weft_send_mode mode_ = weft_standard_send;
};

[[gnu::noinline]] int send_and_wait(const void* base, std::size_t count, MPI_Datatype type,
                                    int rank, int tag, weft_send_mode mode,
                                    MPI_Comm handle) noexcept {
  if (try_send_now(base, count, type, rank, tag, mode, handle)) return MPI_SUCCESS;
  return code_of([&] {
    Communicator& communicator = Communicator::of(handle);
    const Envelope to = communicator.to(rank, tag);
    const Buffer buffer(base, count, type);
    const Status status =
        mode == weft_buffered_send
            ? BufferedSend::start(buffer, to)
            : Waiter().run([&](void* context) { return post_send(buffer, to, mode, context); });
    return status == Status::ok ? MPI_SUCCESS : communicator.error_code(status, rank);
  });
}

[[gnu::noinline]] int start_send(const void* base, std::size_t count, MPI_Datatype type, int rank,
                                 int tag, weft_send_mode mode, MPI_Comm communicator,
                                 MPI_Request* handle) noexcept {
  if (try_send_now(base, count, type, rank, tag, mode, communicator)) {
    *handle = weft_host_completed_request();
    return MPI_SUCCESS;
  }
  if (mode == weft_buffered_send) [[unlikely]] {
    *handle = weft_host_completed_request();
    return send_and_wait(base, count, type, rank, tag, mode, communicator);
  }
  return code_of([&]() __attribute__((always_inline)) {
    SendRequest& request =
        SendRequest::open(base, count, type, rank, tag, mode, communicator, false);
    *handle = request.handle();
    request.post();
  });
}

}  // namespace
}  // namespace weft::ompi

using namespace weft::ompi;

int weft_pml_send(const void* buffer, size_t count, MPI_Datatype type, int rank, int tag,
                  weft_send_mode mode, MPI_Comm communicator) noexcept {
  if (try_inject<&weft::Endpoint::inject>(buffer, count, type, rank, tag, mode, communicator))
      [[likely]]
    return MPI_SUCCESS;
  return send_and_wait(buffer, count, type, rank, tag, mode, communicator);
}

int weft_pml_isend(const void* buffer, size_t count, MPI_Datatype type, int rank, int tag,
                   weft_send_mode mode, MPI_Comm communicator, MPI_Request* request) noexcept {
  if (try_inject<&weft::Endpoint::inject_more>(buffer, count, type, rank, tag, mode, communicator))
      [[likely]] {
    may_hold_back.store(true, std::memory_order_release);
    *request = weft_host_injected_request();
    return MPI_SUCCESS;
  }
  return start_send(buffer, count, type, rank, tag, mode, communicator, request);
}

void weft_pml_flush() noexcept {
  if (!may_hold_back.load(std::memory_order_acquire)) return;
  may_hold_back.store(false, std::memory_order_relaxed);
  Process::get().endpoint().flush();
}

int weft_pml_send_init(const void* buffer, size_t count, MPI_Datatype type, int rank, int tag,
                       weft_send_mode mode, MPI_Comm communicator, MPI_Request* request) noexcept {
  return code_of([&] {
    *request = SendRequest::open(buffer, count, type, rank, tag, mode, communicator, true).handle();
  });
}
