#pragma once

#include "plugin/ompi/buffer.hpp"
#include "plugin/ompi/communicator.hpp"
#include "plugin/ompi/pml/pool.hpp"
#include "plugin/ompi/request.hpp"

namespace weft::ompi {

/// Fills in all of a status but its error.
[[gnu::always_inline]] inline void describe_message(MPI_Status& status, std::size_t length,
                                                    std::uint64_t tag, std::uint64_t sender) {
  status.MPI_SOURCE = static_cast<int>(sender);
  status.MPI_TAG = static_cast<int>(tag);
  status._ucount = length;
  status._cancelled = 0;
}

class ReceiveRequest final : public Request, public Completer, public Pooled<ReceiveRequest> {
 public:
  ReceiveRequest() : Request(false) {}

  /// A request that only the application holds, and that has no buffer yet.
  [[gnu::always_inline]] static ReceiveRequest& open(int rank, int tag, MPI_Comm communicator,
                                                     bool persistent) {
    const Envelope from = Communicator::of(communicator).from(rank, tag);
    ReceiveRequest& request = take();
    request.prepare(from, rank, communicator, persistent);
    request.set_holders(1);
    return request;
  }
  /// All of MPI_Irecv, if nothing is unusual about it. Otherwise false.
  static bool try_post(void* base, std::size_t count, MPI_Datatype type, int rank, int tag,
                       MPI_Comm communicator, MPI_Request* handle);
  void set_buffer(Buffer buffer) { buffer_ = std::move(buffer); }

  /// Starts the one receive of a request that is not persistent.
  void post();
  /// Reserves the first waiting message that matches, if there is one, and describes it in the
  /// status. The endpoint knows it by this request from then on.
  Status claim();
  /// Starts to receive that message.
  void post_claimed();

  void restart() override;
  void cancel() override;
  void end(Status status, const Receipt& receipt) override;

 private:
  [[gnu::always_inline]] void prepare(const Envelope& from, int rank, MPI_Comm communicator,
                                      bool persistent) {
    from_.peer = from.peer;
    from_.tag = from.tag;
    from_.ignore = from.ignore;
    rank_ = rank;
    communicator_ = communicator;
    weft_host_retain_communicator(communicator);
    weft_host_open_request(handle(), communicator, persistent);
  }
  void start(Flags claim);
  [[gnu::cold]] void note_failure(Status status);
  void retire() override;

  Buffer buffer_;
  Envelope from_;
  MPI_Comm communicator_ = nullptr;
  int rank_ = 0;
  Waiter* claiming_ = nullptr;
};

/// Starts a probe, whose answer the next polls bring.
Status post_peek(const Envelope& from, Flags claim, void* context);

}  // namespace weft::ompi
