#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "core/base/mapping.hpp"
#include "core/verbs/objects.hpp"
#include "core/verbs/queue_pair.hpp"

namespace weft::verbs {

struct DatagramPortOptions {
  QKey qkey = {};
  std::uint32_t datagram_size = 0;  ///< The longest datagram to send; 0 means the port's MTU.
  std::uint32_t send_depth = 64;
  std::uint32_t receive_depth = 128;
};

struct Destination {
  ibv_ah* address_handle = nullptr;  ///< Keep it until DatagramPort::is_idle, or the port's end.
  QpNumber qp_number = {};
  QKey qkey = {};
};

struct Datagram {
  std::span<const std::byte> payload;
  QpNumber source_qp = {};
  std::uint16_t source_lid = 0;
  Gid source_gid;  ///< Zero if the packet had no global route header.
};

/// A UD queue pair with its own queues and buffers, which recovers from the error state by
/// itself. One thread at a time.
class DatagramPort {
 public:
  static Result<std::unique_ptr<DatagramPort>> open(const Port& port,
                                                    const DatagramPortOptions& options);
  ~DatagramPort();

  const Port& port() const { return port_; }
  QpNumber number() const { return queue_pair_.number(); }
  std::uint32_t datagram_size() const { return options_.datagram_size; }

  /// Copies `header` and `body` into one datagram. Status::again while the send queue is full.
  Status send(const Destination& destination, std::span<const std::byte> header,
              std::span<const std::byte> body = {});
  /// Whether the device has finished every send.
  bool is_idle();
  /// The next batch of arrivals, valid until the next call of `receive`.
  std::span<const Datagram> receive();

  /// To sleep: call `arm`, then `receive` until it is empty, then wait for this to be readable.
  int descriptor() const { return channel_.descriptor(); }
  void arm();

  Result<> set_qkey(QKey qkey);
  /// Local only: the fabric delivers a group's packets after a join. Each attach needs its own
  /// detach. These two are safe on any thread.
  Result<> attach(const Gid& group, std::uint16_t lid);
  void detach(const Gid& group);
  /// Follows an attached group to a new LID. Safe on any thread.
  Result<> reattach(const Gid& group, std::uint16_t lid);

  /// How often the queue pair had to be brought back from the error state.
  std::uint64_t recoveries() const { return recoveries_; }

 private:
  struct Attachment {
    std::uint16_t lid = 0;
    std::size_t users = 0;
  };

  DatagramPort(Port port, const DatagramPortOptions& options);
  Result<> create_queues();
  Result<> post_receives();
  void reap_sends();
  void recover();
  Result<> attach_queue_pair(const Gid& group, std::uint16_t lid);
  void detach_queue_pair(const Gid& group, std::uint16_t lid);
  std::byte* receive_buffer(std::uint64_t slot) const;
  std::byte* send_buffer(std::uint64_t sequence) const;

  Port port_;
  DatagramPortOptions options_;
  std::size_t receive_size_;
  Mapping buffers_;
  MemoryRegion region_;
  CompletionChannel channel_;
  CompletionQueue send_completions_;
  CompletionQueue receive_completions_;
  QueuePair queue_pair_;
  std::mutex attachments_mutex_;
  std::map<Gid, Attachment> attachments_;
  std::vector<std::uint32_t> unposted_;
  std::vector<Datagram> batch_;
  std::uint64_t sends_posted_ = 0;
  std::uint64_t sends_completed_ = 0;
  std::uint64_t recoveries_ = 0;
  bool broken_ = false;
};

/// The sender's GID from the 40 bytes that start a UD receive with IBV_WC_GRH.
Gid source_gid(const std::byte* grh, LinkLayer link_layer);

}  // namespace weft::verbs
