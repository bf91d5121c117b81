#pragma once

#include <list>
#include <map>

#include "core/base/bytes.hpp"
#include "core/base/ring.hpp"
#include "core/lane/port_table.hpp"
#include "core/lane/receive_queue.hpp"
#include "core/verbs/queue_pair.hpp"

namespace weft::lane {

/// A rail's UD queue pair. It may lose datagrams, and loses all while it is closed or has failed.
class UdQueuePair {
 public:
  static constexpr std::uint32_t send_depth = 128;
  static constexpr std::uint32_t max_receive_depth = 768;

  struct Destination {
    Destination() = default;
    explicit Destination(const PortEntry& port)
        : gid(port.gid), lid(port.lid), queue_pair(port.queue_pair) {}

    verbs::Gid gid;
    std::uint16_t lid = 0;
    std::uint32_t queue_pair = 0;
    std::uint32_t epoch = 0;  ///< `handle` is valid while this is the queue pair's.
    ibv_ah* handle = nullptr;
  };

  UdQueuePair(std::uint8_t rail, const verbs::Port& port) : rail_(rail), port_(port) {}
  std::uint8_t rail() const { return rail_; }

  /// This gives it a number, but it neither sends nor receives until it is started.
  Result<> open(ibv_cq* completions);
  void start(BufferPool& pool);
  void close();
  /// Has the next poll post enough receives for so many peers to send at the same time. Doing so
  /// now would give the HCA back a datagram that the caller may be reading.
  void expect_peers(std::size_t count) { wanted_depth_ = receives_per_peer * count; }
  /// 0 while it is closed.
  verbs::QpNumber number() const { return queue_pair_ ? queue_pair_.number() : verbs::QpNumber{}; }
  /// The port has another address, so every address handle is made anew.
  void forget_paths();
  /// Why no address handle can be made for it; empty if one was.
  std::string path_problem(const Destination& to) const;

  bool has_room() const { return posted_ - completed_ < send_depth; }
  /// The buffer for the next datagram, until it is taken. Null if there is no room just now.
  Buffer* stage();
  Buffer& take_staged();
  /// The caller keeps the buffer, and may change only aligned words of it, until it retires it.
  void send(Destination& to, Buffer& buffer, unsigned flags = 0);
  /// False if there is no room just now. `flags` holds further ibv_send_flags.
  bool send_copy(Destination& to, ByteView bytes, unsigned flags = 0);
  /// Returns a taken buffer to its pool once the HCA has finished with it.
  static void retire(Buffer& buffer) {
    if (buffer.last_send <= buffer.sender->completed_) return buffer.release();
    buffer.sender->retiring_.push(&buffer);
  }

  void on_send_completion(const ibv_wc& completion);
  /// The datagram, valid until the next call; empty if the completion brought none. `busy` says
  /// that more completions were waiting than one poll took.
  ByteView on_receive_completion(const ibv_wc& completion, bool busy);
  void replenish() {
    if (wanted_depth_ != 0) [[unlikely]]
      grow_for_peers();
    receives_->replenish();
  }

  void mark_failed() { failed_ = true; }
  bool failed() const { return failed_ || receives_->broken(); }
  /// Resets the queue pair after a failure. It keeps its number.
  Result<> recover();

 private:
  static constexpr std::size_t receives_per_peer = 4;

  struct KnownPath {
    verbs::AddressHandle handle;
    Time next_attempt;
    std::string problem;
  };

  void grow_for_peers();
  bool resolve(Destination& to);
  bool post(Destination& to, ibv_sge segment, unsigned flags);
  void complete_up_to(std::uint64_t position);

  std::uint8_t rail_;
  const verbs::Port& port_;
  BufferPool* pool_ = nullptr;
  std::map<std::pair<verbs::Gid, std::uint16_t>, KnownPath> paths_;  // One for each remote port.
  std::list<decltype(paths_)> old_paths_;  // A handle must outlive its sends.
  std::uint32_t epoch_ = 1;
  std::unique_ptr<ReceiveQueue> receives_;
  verbs::QueuePair queue_pair_;
  Buffer* staged_ = nullptr;
  Ring<Buffer*> retiring_;
  std::uint64_t posted_ = 0;
  std::uint64_t completed_ = 0;
  std::size_t wanted_depth_ = 0;
  std::uint32_t burst_ = 0;  // Datagrams received since the completion queue was last empty.
  bool failed_ = true;
};

}  // namespace weft::lane
