#pragma once

#include <map>
#include <unordered_map>

#include "core/base/intrusive.hpp"
#include "core/lane/datagram_format.hpp"
#include "core/lane/frame.hpp"
#include "core/lane/ud_queue_pair.hpp"
#include "weft/statistics.hpp"

namespace weft::lane {

/// Both directions between two endpoints on the ud lane.
struct UdFlow : Link {
  Hook timed;    ///< Linked while a timer may be running.
  Hook needy;    ///< Linked while there is something to send that is no new frame.
  Hook stocked;  ///< Linked while held packets are ready to be delivered.
  ReliableSender sender;
  ReliableReceiver receiver;
  UdQueuePair::Destination destination;
  Ring<Signal> signals;     ///< Yet to be sent.
  bool introduced = false;  ///< The peer has our address.
  bool closed = false;
  std::uint32_t mtu = 0;
  std::uint64_t retransmits = 0;
  Time pathless_since = never;
  Time next_path_attempt;
  EndpointAddress address;

  /// Whether the peer's software has handled all that was sent.
  bool acknowledged() const { return sender.idle() && signals.empty(); }
};

/// Reliable frames and signals, and unreliable CM messages, to any number of peers over one UD
/// queue pair. reliability.hpp has the algorithm.
class UdLane {
 public:
  struct Management {
    UdFlow* flow;
    std::array<std::byte, management_size> bytes;
  };
  struct Loss {
    UdFlow* flow;
    bool reset;  ///< The peer ended the flow; otherwise there is no path to it.
    std::string reason;
  };
  /// What the layer above must collect after a poll or a tick.
  struct Events {
    std::vector<UdFlow*> newcomers;
    std::vector<Management> management;
    std::vector<Loss> losses;
  };

  UdLane(const verbs::Port& port, BufferPool& pool, const EndpointAddress& self,
         std::vector<SignalArrival>& signals, Statistics& statistics);
  UdQueuePair& queue_pair() { return queue_pair_; }

  bool has_flows() const { return !flows_.empty(); }
  UdFlow& flow_to(const EndpointAddress& peer);
  /// Drops what is unacknowledged, and answers the peer with resets from now on.
  void close(UdFlow& flow);

  Frame reserve(UdFlow& flow);
  void commit(UdFlow& flow, std::size_t size) { send_staged(flow, DatagramKind::frame, size); }
  /// Follows the frames committed so far, and never waits for the congestion window.
  void signal(UdFlow& flow, Signal signal);
  void send_management(UdFlow& flow, ByteView message);

  /// See frame.hpp. Only a frame that is next in order, and wants no answer yet, is plain.
  template <typename Take>
  [[gnu::always_inline]] bool offer(const ibv_wc& completion, Take take) {
    const Arrival plain = plain_frame(completion);
    if (plain.link == nullptr || !take(*plain.link, ByteView{plain.data, plain.size})) return false;
    accept_plain_frame(completion);
    return true;
  }
  void on_datagram(ByteView bytes, Batch& batch);
  bool has_held() const { return !stocked_.empty(); }
  void deliver_held(Batch& batch);
  /// Sends the acknowledgements and repeats that the last arrivals call for.
  void release() {
    delivered_.clear();
    if (!needy_.empty()) serve_needy();
  }
  void tick(Time now);
  Time deadline(Time now);
  Events& events() { return events_; }

 private:
  std::size_t header_size(const UdFlow& flow) const {
    return sizeof(DatagramHeader) + (flow.introduced ? 0 : sizeof self_);
  }
  std::byte* write_header(UdFlow& flow, std::byte* to, DatagramHeader header) const;
  bool stage(Buffer* (BufferPool::*take)());
  void send_staged(UdFlow& flow, DatagramKind kind, std::size_t size);
  bool send_unsequenced(UdFlow& flow, DatagramKind kind, ByteView body,
                        TransmissionNumber number = {});
  void repeat(UdFlow& flow);
  const UdQueuePair::Destination& destination(UdFlow& flow);
  void find_path(UdFlow& flow);
  void serve_needy();
  bool serve(UdFlow& flow);
  void run_timers(Time now);
  void watch(UdFlow& flow) {
    if (!flow.timed.is_linked()) timed_.push_back(flow);
  }
  void attend(UdFlow& flow) {
    if (!flow.needy.is_linked()) needy_.push_back(flow);
  }

  // In ud_arrivals.cpp.
  Arrival plain_frame(const ibv_wc& completion);
  void accept_plain_frame(const ibv_wc& completion);
  void count_drop(Verdict verdict, const DatagramHeader& header);
  UdFlow* find_sender(const Datagram& datagram);
  void on_sequenced(UdFlow& flow, const Datagram& datagram, ByteView bytes, Batch& batch);
  bool on_progress(UdFlow& flow, Sequence expected);
  void deliver(UdFlow& flow, const Datagram& datagram, Batch& batch);

  const verbs::Port& port_;
  BufferPool& pool_;
  const EndpointAddress& self_;
  std::vector<SignalArrival>& signals_;
  Statistics& statistics_;
  std::map<std::pair<verbs::Gid, std::uint16_t>, verbs::AddressHandle>
      paths_;  // One for each port.
  UdQueuePair queue_pair_;
  Buffer* staged_ = nullptr;
  UdFlow* last_sender_ = nullptr;
  std::unordered_map<std::uint64_t, UdFlow> flows_;
  List<UdFlow, &UdFlow::timed> timed_;
  List<UdFlow, &UdFlow::needy> needy_;
  List<UdFlow, &UdFlow::stocked> stocked_;
  std::vector<std::vector<std::byte>> delivered_;
  Time next_timers_;
  Time earliest_ = never;
  Events events_;
};

}  // namespace weft::lane
