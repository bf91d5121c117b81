#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "core/lane/self_lane.hpp"
#include "core/lane/shm_lane.hpp"
#include "core/peer/connector.hpp"
#include "core/peer/exposure.hpp"

namespace weft::peer {

/// Reliable, ordered frames to and from every peer, whichever lanes they take.
///
/// One round of progress is poll, then handling the batch, then release if poll returned true.
/// tick runs the timers and belongs between rounds.
class Transport {
 public:
  struct Options {
    const Settings& settings;
    AddressTable::Impl& addresses;
    Statistics& statistics;
    Roster::Factory factory;
    std::function<void()> on_event;  ///< Called on the service thread when a tick is needed.
  };

  explicit Transport(const Options& options);
  Result<> open();

  const lane::EndpointAddress& address() const { return address_; }
  Roster& roster() { return roster_; }

  /// Has `write` fill a frame of at most max_express_frame bytes and sends it, if that takes no
  /// decision. Otherwise use reserve.
  static constexpr std::size_t max_express_frame = sizeof(lane::shm::Cell::frame);
  template <typename Write>
  [[gnu::always_inline]] bool try_send(Peer& peer, std::size_t size, Write write) {
    if (peer.path == Path::shm) {
      lane::ShmLink& link = *peer.shm;
      if (!link.writer.has_free_cell()) [[unlikely]]
        return false;
      write(link.writer.next_frame());
      shm_->commit_cell(link, size);
      return true;
    }
    if (peer.path != Path::connection) return false;
    lane::ConnectedLink& link = *peer.link;
    lane::ConnectedLane& lane = *connected_;
    if (!lane::ConnectedLane::can_send_small(link, size)) [[unlikely]]
      return false;
    write(lane.small_frame());
    lane.send_small(link, size);
    return true;
  }
  /// See core/lane/frame.hpp. The first call for a peer starts finding a way to it.
  /// `lead` is the size of the header before a large payload.
  lane::Frame reserve(Peer& peer, std::size_t wanted, std::size_t lead = 0);
  void commit(Peer& peer, std::size_t size);

  /// Whether offer may stand in for poll, until the next call other than try_send.
  bool allow_offers() {
    // Until some peer uses the HCA, the polls in between are enough for it.
    offering_hca_ = polled_hca_ != nullptr && ud_->has_flows() ? polled_hca_ : nullptr;
    return !self_.pending() && (offering_hca_ == nullptr || offering_hca_->is_calm());
  }
  /// See core/lane/frame.hpp.
  template <typename Take>
  [[gnu::always_inline]] bool offer(Take take) {
    return (!shm_ || shm_->offer(take)) && (offering_hca_ == nullptr || offering_hca_->offer(take));
  }
  /// An arrival's link is owned by its Peer.
  bool poll(lane::Batch& batch) {
    hca_stirred_ = polled_hca_ != nullptr && polled_hca_->poll(batch);
    if (hca_stirred_ && !ud_->events().newcomers.empty()) [[unlikely]]
      adopt_newcomers();
    if (shm_) shm_->poll(batch);
    if (self_.pending() && batch.room() != 0) [[unlikely]]
      self_.poll(batch);
    return hca_stirred_ || !batch.empty();
  }
  void release() {
    if (shm_) shm_->release();
    if (hca_stirred_) {
      hca_->release();
      if (hca_has_events()) [[unlikely]]
        handle_hca_events();
    }
  }
  void tick(Time now);
  /// Mark the peers that operations wait for, then call housekeep.
  bool housekeeping_due(Time now) const { return now >= next_housekeeping_; }
  void housekeep(Time now);
  /// A peer that has failed since the last call, or null. Nothing touches memory for it any more.
  Peer* take_failed();

  // Moving bytes without frames, in transport_direct.cpp.
  Exposure expose(Peer& peer, ByteView bytes, verbs::Registration& registration);
  /// False if the bytes must come in packets this time.
  bool prepare_read(Peer& peer, ByteView bytes, verbs::Registration& registration);
  static bool can_read(const Peer& peer);
  std::size_t read(Peer& peer, const lane::Read& read) {
    return connected_->read(*peer.link, read);
  }
  /// The tokens of finished reads, for the caller to clear.
  std::vector<std::uint32_t>& finished_reads() { return *finished_reads_; }
  std::uint32_t issue_ticket() { return shm_->issue_ticket(); }
  bool claim_own_ticket(std::uint32_t ticket);
  static bool claim_peers_ticket(Peer& peer, std::uint32_t ticket);

  /// When one becomes readable, call note_readable, from any thread, and then tick.
  std::vector<int> descriptors() const;
  void note_readable() { readable_.store(true); }
  /// Poll once more after this. Gives the time by which to tick again.
  Time prepare_sleep(Time now);
  void wake();

  /// From now on a silent peer is given up sooner.
  void begin_close();
  /// Call between rounds until it returns true. Nothing closes while the caller `owes` frames.
  bool close_step(Time now, bool owes);

 private:
  // In transport_open.cpp.
  Result<> open_hca();
  Result<> open_shm();
  void start(Peer& peer);
  void start_remote(Peer& peer, std::string_view shm_problem);
  std::string why_unreachable(const Peer& peer) const;

  // In transport_events.cpp.
  bool hca_has_events() const {
    const lane::UdLane::Events& datagrams = ud_->events();
    return !hca_->signals().empty() || !datagrams.management.empty() || !datagrams.losses.empty() ||
           !connected_->events().breakages.empty() || connector_->busy();
  }
  void adopt_newcomers();
  void handle_hca_events();
  void examine_port();
  void leave_failed_port();
  void on_signal(Peer& peer, lane::Signal signal);
  void handle_shm_events();
  void check_silence(Peer& peer, Duration elapsed);
  Duration housekeeping_period() const;
  bool all_acknowledged() const;

  Roster roster_;
  lane::Hca* polled_hca_ = nullptr;  // Null too once the port has failed.
  lane::Hca* offering_hca_ = nullptr;
  lane::UdLane* ud_ = nullptr;
  lane::ConnectedLane* connected_ = nullptr;
  bool hca_stirred_ = false;
  lane::SelfLane self_;
  std::vector<std::uint32_t> no_reads_;
  std::vector<std::uint32_t>* finished_reads_ = &no_reads_;
  lane::EndpointAddress address_;
  const Settings& settings_;
  Statistics& statistics_;
  std::function<void()> on_event_;
  std::unique_ptr<lane::ShmLane> shm_;
  std::unique_ptr<lane::Hca> hca_;
  std::unique_ptr<Connector> connector_;
  std::string why_no_port_;
  std::atomic<bool> readable_{false};
  Duration patience_;
  Time last_housekeeping_;
  Time next_housekeeping_;
  bool connections_closing_ = false;
  Time goodbye_deadline_ = never;
};

}  // namespace weft::peer
