#pragma once

#include <functional>
#include <optional>
#include <unordered_map>

#include "core/base/intrusive.hpp"
#include "core/lane/deferral.hpp"
#include "core/lane/events.hpp"
#include "core/lane/lane.hpp"
#include "core/lane/ud_queue_pair.hpp"
#include "weft/statistics.hpp"

namespace weft::lane {

/// Both directions between two endpoints on the ud lane. It outlasts any one path.
struct UdFlow : Link {
  Hook timed;        ///< Linked while a timer may be running.
  Hook backlogged;   ///< Linked while there is something to send that is no new frame.
  Hook deliverable;  ///< Linked while packets that came out of order are ready.
  ReliableSender sender;
  ReliableReceiver receiver;
  UdQueuePair* queue = nullptr;
  UdQueuePair::Destination destination;
  Ring<Signal> signals;                    ///< Yet to be sent.
  std::vector<std::byte> pieces;           ///< Of the frame that is arriving.
  std::optional<EndpointDetails> details;  ///< The peer's, once it has introduced itself.
  bool introduced = false;                 ///< The peer has our introduction.
  bool heard = false;                      ///< Set by any datagram; the layer above clears it.
  bool is_awaited = false;  ///< New frames wait for it, so its probes are not put off.
  bool was_reset = false;
  bool closed = false;
  std::uint32_t mtu = 0;
  std::uint64_t retransmits = 0;
  std::uint64_t endpoint = 0;
  std::uint64_t cookie = 0;

  /// Whether the peer's software has handled all that was sent.
  bool acknowledged() const { return sender.idle() && signals.empty(); }
  /// Whether it should have by now.
  bool is_overdue() const { return sender.is_overdue() || !signals.empty(); }
};

/// Reliable frames and signals, and unreliable control messages, to any number of peers over the
/// UD queue pairs of all rails. reliability.hpp has the algorithm.
class UdLane {
 public:
  /// Is told of a peer that makes contact. It gives the peer's flow, or null to ignore it.
  using Greeter = std::function<UdFlow*(const EndpointAddress&)>;

  UdLane(const Introduction& self, Greeter greeter, Events& events, Statistics& statistics)
      : self_(self), greeter_(std::move(greeter)), events_(events), statistics_(statistics) {}

  bool has_flows() const { return !flows_.empty(); }
  /// The flow needs a path before it is used.
  UdFlow& open(const EndpointAddress& peer);
  /// What is unacknowledged is sent again at once.
  void set_path(UdFlow& flow, UdQueuePair& queue, const PortEntry& remote);
  /// Drops what is unacknowledged, and answers the peer with resets from now on.
  void close(UdFlow& flow);
  void forget(UdFlow& flow);

  Frame reserve(UdFlow& flow, FrameRequest = {});
  void commit(UdFlow& flow, std::size_t size) { send_staged(flow, DatagramKind::frame, size); }
  /// The peer joins this to what follows, up to the next plain commit.
  void commit_piece(UdFlow& flow, std::size_t size) {
    send_staged(flow, DatagramKind::piece, size);
  }
  template <typename Write>
  static bool send_short(UdFlow&, std::size_t, Write) {
    return false;
  }
  /// Follows the frames committed so far, and never waits for the congestion window.
  void signal(UdFlow& flow, Signal signal);

  // These may be lost.
  void hint(UdFlow& flow, Signal signal) { send(flow, DatagramKind::hint, bytes_of(signal)); }
  /// Raises an event at the peer, whether or not it sleeps.
  void wake(UdFlow& flow) {
    send_by(*flow.queue, flow.destination, flow, {.kind = DatagramKind::hint},
            bytes_of(Signal{Signal::Code::wake}), IBV_SEND_SOLICITED);
  }
  void send_management(UdFlow& flow, ByteView message) {
    send(flow, DatagramKind::management, message);
  }
  void probe_path(UdFlow& flow, UdQueuePair& queue, const PortEntry& remote,
                  const PathProbe& probe);

  /// The frame is valid until the next call of on_datagram or progress.
  Arrival on_datagram(ByteView bytes, const UdQueuePair& queue);
  bool has_work() const { return !deliverable_.empty() || !backlogged_.empty(); }
  /// Delivers the packets whose turn has come, and sends acknowledgements and repeats.
  bool progress(FrameSink& visit);
  void tick(Time now);
  Time deadline(Time now);

 private:
  static std::size_t header_size(const UdFlow& flow) {
    return sizeof(DatagramHeader) + (flow.introduced ? 0 : sizeof(Introduction));
  }
  std::byte* write_header(UdFlow& flow, std::byte* to, DatagramHeader header) const;
  void send_staged(UdFlow& flow, DatagramKind kind, std::size_t size, bool is_urgent = false);
  void send(UdFlow& flow, DatagramKind kind, ByteView body, TransmissionNumber number = {}) {
    send_by(*flow.queue, flow.destination, flow, {.kind = kind, .number = number}, body);
  }
  void send_by(UdQueuePair& queue, UdQueuePair::Destination& destination, UdFlow& flow,
               DatagramHeader header, ByteView body, unsigned flags = 0);
  void repeat(UdFlow& flow);
  bool flush(UdFlow& flow);
  void run_timers(Time now);
  void start_timer(UdFlow& flow) {
    if (!flow.timed.is_linked()) timed_.push_back(flow);
  }
  void add_to_backlog(UdFlow& flow) {
    if (!flow.backlogged.is_linked()) backlogged_.push_back(flow);
  }

  void count_drop(Verdict verdict, const DatagramHeader& header);
  UdFlow* find_sender(const Datagram& datagram);
  Arrival on_sequenced(UdFlow& flow, const Datagram& datagram, ByteView bytes);
  bool on_progress(UdFlow& flow, Sequence expected);
  Arrival deliver(UdFlow& flow, const Datagram& datagram);

  const Introduction& self_;
  Greeter greeter_;
  Events& events_;
  Statistics& statistics_;
  UdFlow* last_sender_ = nullptr;
  std::unordered_map<std::uint64_t, UdFlow> flows_;
  List<UdFlow, &UdFlow::timed> timed_;
  List<UdFlow, &UdFlow::backlogged> backlogged_;
  List<UdFlow, &UdFlow::deliverable> deliverable_;
  std::vector<std::byte> joined_;  // The last frame that came in pieces.
  Deferral deferral_;
  Time next_timers_;
  Time earliest_ = never;
};
static_assert(FrameLane<UdLane, UdFlow>);

}  // namespace weft::lane
