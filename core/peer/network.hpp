#pragma once

#include "core/peer/rdma.hpp"

namespace weft::peer {

/// An endpoint's parts that need an HCA. It runs them, and takes each lane event to its part.
class Network {
 public:
  struct Options {
    const Settings& settings;
    lane::Introduction& self;  ///< Gets the ports' part filled in.
    PeerTable& peers;
    Statistics& statistics;
    lane::UdLane::Greeter greeter;
    std::function<void()> on_event;
    /// Is given the signals that concern a peer's life, not its lanes.
    std::function<void(Peer&, const lane::Signal&)> on_life_signal;
  };

  static Result<std::unique_ptr<Network>> open(const Options& options);

  lane::RailSet& rails() { return *rails_; }
  lane::UdLane& ud() { return ud_; }
  Connector& connector() { return upper_->connector; }
  Rdma& rdma() { return upper_->rdma; }
  std::vector<lane::Events::FinishedRdma>& finished_fetches() { return events_.fetches; }
  std::vector<lane::Events::FinishedRdma>& finished_accesses() { return events_.accesses; }

  void open_flow(Peer& peer);
  /// The peer has failed. Nothing touches memory for it after this.
  void abandon(Peer& peer);

  /// The rail that deserves a poll in every round; null until some peer uses the network.
  lane::Rail* busiest_rail() { return ud_.has_flows() ? rails_->primary() : nullptr; }
  bool has_work();
  /// Polls the other rails if they are busy or `thorough`, and acts on what the lanes have left.
  bool progress(lane::FrameSink& visit, bool thorough);
  void tick(Time now);
  void housekeep(Time now);

  std::vector<int> descriptors();
  void drain_descriptors();
  Time prepare_sleep(Time now);

  /// Whether every peer's software has handled all that was sent on the ud lane.
  bool all_acknowledged() const;

 private:
  /// What can be made only once the rails are open.
  struct Upper {
    Upper(Network& network, const Options& options);

    PathManager paths;
    Replayer replayer;
    Connector connector;
    Rdma rdma;
  };

  explicit Network(const Options& options);
  bool poll_other_rails(lane::FrameSink& visit);
  bool has_rdma(std::size_t rail) {
    return (*rails_)[rail].listens() && (*rails_)[rail].connected().rdma_bytes_in_flight() != 0;
  }
  void handle_events(Time now);
  void on_signal(Peer& peer, const lane::Signal& signal, Time now);
  void review_rails(Time now);

  PeerTable& peers_;
  Statistics& statistics_;
  std::function<void(Peer&, const lane::Signal&)> on_life_signal_;
  lane::Events events_;
  lane::UdLane ud_;
  std::unique_ptr<lane::RailSet> rails_;
  std::unique_ptr<Upper> upper_;
  std::uint32_t busy_rounds_ = 0;  // For which the other rails are still polled in each.
  Time next_count_request_ = never;
};

}  // namespace weft::peer
