// MPI_Ibcast and MPI_Bcast_init.
#include <atomic>
#include <mutex>
#include <vector>

#include "plugin/ompi/coll/packed_buffer.hpp"
#include "plugin/ompi/coll/teams.hpp"
#include "plugin/ompi/communicator.hpp"
#include "plugin/ompi/error.hpp"
#include "plugin/ompi/host/entry.h"
#include "plugin/ompi/process.hpp"

namespace weft::ompi {
namespace {

/// The state of one request.
class PendingBroadcast {
 public:
  struct Arguments {
    void* buffer;
    std::size_t count;
    MPI_Datatype type;
    int root;
    MPI_Comm communicator;

    std::size_t size() const { return count * weft_host_type_size(type); }
  };

  /// `own` is null unless the request is persistent.
  static PendingBroadcast& make(const Arguments& arguments, CommunicatorTeam& ranks,
                                std::unique_ptr<CommunicatorTeam> own) {
    std::unique_ptr<PendingBroadcast> made(new PendingBroadcast(arguments, ranks));
    made->own_ = std::move(own);
    made->request_ =
        weft_host_open_coll_request(arguments.communicator, made->own_ != nullptr, made.get());
    if (made->request_ == nullptr) throw std::bad_alloc();
    return *made.release();
  }
  PendingBroadcast(const PendingBroadcast&) = delete;
  PendingBroadcast& operator=(const PendingBroadcast&) = delete;
  ~PendingBroadcast() {
    own_.reset();
    weft_host_release_communicator(communicator_);
  }

  MPI_Request request() const { return request_; }
  void start();
  void restart() {
    ranks_.team().accepts_pending(pending_.call.size);  // Until it does, it uses plain messages.
    start();
  }
  /// True once it has ended.
  bool advance() {
    if (!has_ended()) ranks_.team().progress();
    return has_ended();
  }
  /// The request may be gone after this.
  void complete() {
    note_pending(-1);
    if (!is_root() && pending_.status == Status::ok) bytes_.unpack();
    weft_host_status_of(request_)->MPI_ERROR = ranks_.error_code(pending_.status);
    weft_host_complete_request(request_);
  }

 private:
  PendingBroadcast(const Arguments& arguments, CommunicatorTeam& ranks)
      : communicator_(arguments.communicator),
        ranks_(ranks),
        bytes_(arguments.buffer, arguments.count, arguments.type),
        pending_{{.kind = Collective::Kind::broadcast,
                  .size = arguments.size(),
                  .root = static_cast<std::uint32_t>(arguments.root),
                  .result = bytes_.data()}} {
    weft_host_retain_communicator(communicator_);
  }

  void note_pending(int change) const {
    if (Process::is_open()) Communicator::of(communicator_).activity().add_pending(change);
  }
  bool is_root() const { return std::cmp_equal(ranks_.rank(), pending_.call.root); }
  bool has_ended() const {
    return pending_.status.load(std::memory_order_acquire) != Status::again;
  }

  MPI_Comm communicator_;
  std::unique_ptr<CommunicatorTeam> own_;
  CommunicatorTeam& ranks_;
  PackedBuffer bytes_;
  PendingCollective pending_;
  MPI_Request request_ = MPI_REQUEST_NULL;
};

/// The broadcasts that are under way. A thread takes them out while it advances them, since that
/// may run Open MPI's progress again, or start further ones.
class UnderWay {
 public:
  /// Never destroyed: MPI may end in an exit handler.
  static UnderWay& get() {
    static auto* const only = new UnderWay;
    return *only;
  }

  void add(PendingBroadcast& broadcast) {
    const std::lock_guard lock(mutex_);
    weft_host_want_coll_progress();
    broadcasts_.push_back(&broadcast);
    has_any_.store(true, std::memory_order_relaxed);
  }

  int advance() {
    if (!has_any_.load(std::memory_order_relaxed)) return 0;
    std::unique_lock lock(mutex_);
    std::vector<PendingBroadcast*> taken = std::exchange(broadcasts_, {});
    lock.unlock();
    const std::size_t ended = std::erase_if(taken, [](PendingBroadcast* broadcast) {
      if (!broadcast->advance()) return false;
      broadcast->complete();
      return true;
    });
    lock.lock();
    taken.insert(taken.end(), broadcasts_.begin(), broadcasts_.end());
    broadcasts_ = std::move(taken);
    has_any_.store(!broadcasts_.empty(), std::memory_order_relaxed);
    return static_cast<int>(ended);
  }

 private:
  std::mutex mutex_;
  std::vector<PendingBroadcast*> broadcasts_;
  std::atomic<bool> has_any_{false};
};

void PendingBroadcast::start() {
  note_pending(1);
  if (is_root()) bytes_.pack();
  ranks_.team().start(pending_);
  has_ended() ? complete() : UnderWay::get().add(*this);
}

}  // namespace
}  // namespace weft::ompi

using namespace weft::ompi;

int weft_coll_start_broadcast(void* buffer, size_t count, MPI_Datatype type, int root,
                              MPI_Comm communicator, void** state, MPI_Request* request) noexcept {
  return code_of([&]() -> int {
    const PendingBroadcast::Arguments arguments{buffer, count, type, root, communicator};
    if (arguments.size() == 0) return weft_not_served;
    CommunicatorTeam& ranks = CommunicatorTeam::of(communicator, state);
    if (!ranks.team().accepts_pending(arguments.size())) return weft_not_served;
    PendingBroadcast& broadcast = PendingBroadcast::make(arguments, ranks, nullptr);
    *request = broadcast.request();
    broadcast.start();
    return MPI_SUCCESS;
  });
}

// Ranks may start persistent requests in different orders, so each has a team of its own.
int weft_coll_prepare_broadcast(void* buffer, size_t count, MPI_Datatype type, int root,
                                MPI_Comm communicator, MPI_Request* request) noexcept {
  return code_of([&]() -> int {
    const PendingBroadcast::Arguments arguments{buffer, count, type, root, communicator};
    if (arguments.size() == 0 || !CommunicatorTeam::could_serve(communicator, arguments.size()))
      return weft_not_served;
    auto own =
        std::make_unique<CommunicatorTeam>(communicator, weft_host_reserve_tag(communicator));
    CommunicatorTeam& ranks = *own;
    *request = PendingBroadcast::make(arguments, ranks, std::move(own)).request();
    return MPI_SUCCESS;
  });
}

int weft_coll_restart(void* broadcast) noexcept {
  return code_of([&] { static_cast<PendingBroadcast*>(broadcast)->restart(); });
}

void weft_coll_free(void* broadcast) noexcept { delete static_cast<PendingBroadcast*>(broadcast); }

int weft_coll_progress() noexcept { return UnderWay::get().advance(); }
