// The program's request is a receive from this process itself, so the host waits for it, tests it
// and starts it as any other. When the broadcast ends, Weft sends the message.
#include "plugin/mpi/requests.hpp"

#include <mutex>
#include <unordered_map>

#include "plugin/mpi/host.hpp"

namespace weft::mpi {
namespace {

// Declared here, since the headers of older releases lack them.
using PollFunction = int(void* hook);
constexpr int null_stream = 0x3c000000;
auto* const start_hook = host_function<int(PollFunction*, void*, int)>("PMPIX_Async_start");
auto* const state_of_hook = host_function<void*(void*)>("PMPIX_Async_get_state");

class Broadcast : public std::enable_shared_from_this<Broadcast> {
 public:
  Broadcast(std::shared_ptr<Communicator> owner, std::shared_ptr<Communicator> ranks,
            Message message, int root)
      : runtime_(*Runtime::get()),
        owner_(std::move(owner)),
        ranks_(std::move(ranks)),
        type_(copy_of(message.type)),
        bytes_({message.buffer, message.count, type_}, message.size().value(), MPI_COMM_SELF),
        pending_{{.kind = Collective::Kind::broadcast,
                  .size = bytes_.bytes().size(),
                  .root = static_cast<std::uint32_t>(root),
                  .result = bytes_.bytes().data()}},
        is_root_(ranks_->rank() == root) {}
  Broadcast(const Broadcast&) = delete;
  Broadcast& operator=(const Broadcast&) = delete;
  ~Broadcast() {
    PMPI_Type_free(&type_);
    runtime_.give_back_tag(tag_);
  }

  /// `receive` is PMPI_Irecv or PMPI_Recv_init.
  void make_request(decltype(PMPI_Irecv)* receive, MPI_Request* request) const {
    check(receive(nullptr, 0, MPI_BYTE, rank_in(MPI_COMM_WORLD), tag_, runtime_.private_world(),
                  request));
  }

  void start() {
    if (is_root_) bytes_.gather();
    ranks_->team().start(pending_);
    if (has_ended()) return end();
    check(start_hook(poll, new std::shared_ptr(shared_from_this()), null_stream));
  }

  void restart() {
    ranks_->team().accepts_pending(pending_.call.size);  // Until it does, it uses plain messages.
    start();
  }

 private:
  static MPI_Datatype copy_of(MPI_Datatype type) {
    MPI_Datatype copy = MPI_DATATYPE_NULL;
    check(PMPI_Type_contiguous(1, type, &copy));
    check(PMPI_Type_commit(&copy));
    return copy;
  }

  /// It must not make the host progress. Gives 1 when the hook is to go.
  static int poll(void* hook) {
    auto* self = static_cast<std::shared_ptr<Broadcast>*>(state_of_hook(hook));
    (*self)->ranks_->team().progress();
    if (!(*self)->has_ended()) return 0;
    (*std::unique_ptr<std::shared_ptr<Broadcast>>(self))->end();
    return 1;
  }

  bool has_ended() const {
    return pending_.status.load(std::memory_order_acquire) != Status::again;
  }

  // A message that is too long makes the request fail.
  void end() {
    static const char too_long = 0;
    const Status status = pending_.status;
    int code = status == Status::ok ? MPI_SUCCESS : error_class_of(status);
    try {
      if (code == MPI_SUCCESS && !is_root_) bytes_.scatter();
    } catch (const CallFailed& failure) {
      code = failure.code;
    }
    if (code != MPI_SUCCESS) PMPI_Comm_call_errhandler(owner_->handle(), code);
    MPI_Request sent = MPI_REQUEST_NULL;
    PMPI_Isend(&too_long, code == MPI_SUCCESS ? 0 : 1, MPI_BYTE, rank_in(MPI_COMM_WORLD), tag_,
               runtime_.private_world(), &sent);
    PMPI_Request_free(&sent);
  }

  Runtime& runtime_;
  std::shared_ptr<Communicator> owner_;
  std::shared_ptr<Communicator> ranks_;
  int tag_ = runtime_.take_tag();
  MPI_Datatype type_;
  MessageBytes bytes_;
  PendingCollective pending_;
  bool is_root_;
};

struct Prepared {
  /// Never destroyed: MPI may end in an exit handler.
  static Prepared& get() {
    static auto* const only = new Prepared;
    return *only;
  }

  std::shared_ptr<Broadcast> find(MPI_Request request, bool forget) {
    if (!is_used.load(std::memory_order_relaxed)) return nullptr;
    const std::lock_guard lock(mutex);
    const auto found = broadcasts.find(request);
    if (found == broadcasts.end()) return nullptr;
    return forget ? broadcasts.extract(found).mapped() : found->second;
  }

  std::atomic<bool> is_used{false};
  std::mutex mutex;
  std::unordered_map<MPI_Request, std::shared_ptr<Broadcast>> broadcasts;
};

}  // namespace

bool start_broadcast(Communicator& ranks, const Message& message, int root, MPI_Request* request) {
  const std::size_t size = ranks.size_of_broadcast(message, root);
  if (size == 0 || start_hook == nullptr || !ranks.team().accepts_pending(size)) return false;
  const auto broadcast = std::make_shared<Broadcast>(ranks.shared_from_this(),
                                                     ranks.shared_from_this(), message, root);
  broadcast->make_request(PMPI_Irecv, request);
  broadcast->start();
  return true;
}

// Ranks may start persistent requests in different orders, so each has a team of its own.
bool prepare_broadcast(Communicator& ranks, const Message& message, int root,
                       MPI_Request* request) {
  Runtime& runtime = *Runtime::get();
  const std::size_t size = ranks.size_of_broadcast(message, root);
  if (size == 0 || size > runtime.agreement().policy.bcast_max_size ||
      size_of(ranks.handle()) == 1 || start_hook == nullptr)
    return false;
  const auto own = std::make_shared<Communicator>(runtime, ranks.handle());
  if (!own->messenger().open()) return false;
  own->messenger().await_others();
  const auto broadcast = std::make_shared<Broadcast>(ranks.shared_from_this(), own, message, root);
  broadcast->make_request(PMPI_Recv_init, request);
  Prepared& prepared = Prepared::get();
  const std::lock_guard lock(prepared.mutex);
  prepared.broadcasts[*request] = broadcast;
  prepared.is_used = true;
  return true;
}

void on_started(std::span<const MPI_Request> requests) {
  for (MPI_Request request : requests) {
    if (const auto broadcast = Prepared::get().find(request, false)) broadcast->restart();
  }
}

void on_free(MPI_Request request) { Prepared::get().find(request, true); }

}  // namespace weft::mpi
