#pragma once

#include <functional>
#include <vector>

#include "plugin/ompi/osc/remote_buffer.hpp"

namespace weft::ompi {

class WindowRequest;

/// One put, get or accumulate, which may take many of the endpoint's operations. It lives until the
/// last of them has ended.
class Transfer final : private Completer {
 public:
  /// Has `start` begin the operations. Unless `request` is null, it gets one for their end.
  static void run(const RemoteBuffer& remote, MPI_Request* request,
                  const std::function<void(Transfer&)>& start);

  Target& target() const { return target_; }

  /// The packed bytes of `origin`, which stay until the transfer ends.
  std::byte* source(const Buffer& origin);
  /// Room for `size` packed bytes, which are in `origin` once the transfer has ended.
  std::byte* sink(Buffer origin, std::size_t size);

  /// Begins one operation by `start(peer, context)`.
  template <typename Start>
  void post(Start start) {
    Process::get().progress_until([this] { return holders_ <= most_operations; });
    ++holders_;
    const Status status = Process::get().insist([&] { return start(target_.peer(), context()); });
    if (status != Status::ok) end(status, {});
  }

 private:
  /// Bounds the memory that a type of many pieces takes.
  static constexpr std::size_t most_operations = 1024;

  explicit Transfer(Target& target) : target_(target) {}
  ~Transfer() = default;

  void end(Status status, const Receipt& receipt) override;
  void release();

  Target& target_;
  std::atomic<std::size_t> holders_{1};
  std::atomic<int> error_{MPI_SUCCESS};
  WindowRequest* request_ = nullptr;
  std::vector<std::byte> packed_;
  std::vector<std::byte> to_unpack_;
  Buffer unpacked_;
};

}  // namespace weft::ompi
