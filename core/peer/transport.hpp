#pragma once

#include <atomic>

#include "core/peer/liveness.hpp"
#include "core/peer/single_copy.hpp"

namespace weft::peer {

/// One reliable, ordered stream of frames to and from every peer, whichever lanes and rails it
/// takes. core/lane/lane.hpp says how frames are sent and received.
///
/// Each round calls poll. It must also call progress if poll returns true, after any call but
/// send_short and poll, and while has_work. Every few hundred rounds it calls tick.
class Transport {
 public:
  struct Options {
    const Settings& settings;
    AddressTable::Impl& addresses;
    Statistics& statistics;
    PeerTable::Factory factory;
    std::function<void()> on_event;  ///< Called on the service thread when a tick is needed.
  };

  explicit Transport(const Options& options);
  Result<> open();

  const lane::EndpointAddress& address() const { return lanes_.introduction.address; }
  PeerTable& peers() { return peers_; }
  SingleCopy& single_copy() { return single_copy_; }
  /// Null without an HCA.
  Network* network() { return lanes_.network.get(); }
  bool is_neighbour(const Peer& peer) const { return first_contact_.is_neighbour(peer); }

  /// `size` is at most lane::max_short_frame.
  template <typename Write>
  [[gnu::always_inline]] bool send_short(Peer& peer, std::size_t size, Write write) {
    if (peer.outlet == Outlet::shm) return lanes_.shm->send_short(*peer.reach.shm, size, write);
    return peer.outlet == Outlet::connection &&
           lane::ConnectedLane::send_short(*peer.connections.link, size, write);
  }
  /// The first call for a peer starts finding a way to it.
  lane::Frame reserve(Peer& peer, lane::FrameRequest request);
  void commit(Peer& peer, std::size_t size);

  /// While it lives, frames to a connected peer leave a few at a time. No other may be sent.
  class Chain {
   public:
    explicit Chain(Peer& peer)
        : link_(peer.outlet == Outlet::connection ? peer.connections.link : nullptr) {
      if (link_ != nullptr) link_->lane->begin_chain();
    }
    Chain(const Chain&) = delete;
    Chain& operator=(const Chain&) = delete;
    ~Chain() {
      if (link_ != nullptr) link_->lane->end_chain(*link_);
    }

   private:
    lane::ConnectedLink* link_;
  };

  /// A link is owned by its Peer.
  template <lane::FrameVisitor Visit>
  [[gnu::always_inline]] bool poll(Visit& visit) {
    const bool has_flagged = lanes_.shm && lanes_.shm->poll(visit);
    return (busiest_rail_ != nullptr && busiest_rail_->poll(visit)) || has_flagged;
  }
  bool has_work();
  /// True if it found anything to do.
  bool progress(lane::FrameSink& visit);
  void tick(Time now);

  /// Mark the peers that operations wait for, then call housekeep. It frees the departed peers
  /// that `is_unused` holds of.
  bool housekeeping_due(Time now) const { return now >= next_housekeeping_; }
  void housekeep(Time now, const std::function<bool(Peer&)>& is_unused);
  /// A peer that has failed since the last call, or null. Nothing touches memory for it any more.
  Peer* take_failed();
  void on_removed(PeerId id, std::uint64_t endpoint);

  /// When one becomes readable, call note_readable, from any thread, and then tick.
  std::vector<int> descriptors() const;
  void note_readable() { readable_.store(true); }
  /// Tick and poll once more after this. Gives the time by which to tick again.
  Time prepare_sleep(Time now);
  void wake();
  /// Has the peer's service thread see whether its application is away. This may be lost.
  void wake_peer(Peer& peer);

  /// From now on a silent peer is given up sooner.
  void begin_close();
  /// Call between rounds until it returns true. Nothing closes while the caller `owes` frames.
  bool close_step(Time now, bool owes);

 private:
  template <typename Use>
  auto on_lane_of(Peer& peer, Use use);
  Result<> open_network();
  Result<> open_shm();
  void housekeep_soon();

  PeerTable peers_;
  lane::Rail* busiest_rail_ = nullptr;
  Lanes lanes_;
  const Settings& settings_;
  Statistics& statistics_;
  std::function<void()> on_event_;
  FirstContact first_contact_;
  Liveness liveness_;
  SingleCopy single_copy_;
  std::atomic<bool> readable_{false};
  bool has_ticked_ = false;
  Time next_housekeeping_;
  bool connections_closing_ = false;
  Time goodbye_deadline_ = never;
};

}  // namespace weft::peer
