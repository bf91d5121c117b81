#include "core/verbs/datagram_port.hpp"

#include <endian.h>

#include <algorithm>
#include <cstring>
#include <numeric>

namespace weft::verbs {
namespace {

constexpr int datagram_batch = 32;

/// Whether the 20 bytes are an IPv4 header, and not the tail of an IPv6 one.
bool is_ipv4_header(const std::byte* header) {
  std::uint32_t sum = 0;
  for (int at = 0; at < 20; at += 2) sum += raw(header[at]) << 8 | raw(header[at + 1]);
  return header[0] == std::byte{0x45} && sum % 0xFFFF == 0;
}

}  // namespace

Gid source_gid(const std::byte* grh, LinkLayer link_layer) {
  // RoCE v2 over IPv4 fills the second half and leaves the first undefined.
  const std::byte* ipv4 = grh + 20;
  const bool may_be_ipv6 = raw(grh[0]) >> 4 == 6;
  if (link_layer == LinkLayer::ethernet && (!may_be_ipv6 || is_ipv4_header(ipv4))) {
    std::uint32_t address = 0;
    std::memcpy(&address, ipv4 + 12, sizeof address);
    return gid_of_ipv4(be32toh(address));
  }
  Gid gid;
  std::memcpy(gid.bytes.data(), grh + 8, gid.bytes.size());
  return gid;
}

DatagramPort::DatagramPort(Port port, const DatagramPortOptions& options)
    : port_(std::move(port)),
      options_(options),
      // Anyone may send a whole MTU, and a buffer that is too short breaks the queue pair.
      receive_size_(grh_size + mtu_bytes(port_.mtu)),
      unposted_(options.receive_depth) {
  if (options_.datagram_size == 0) options_.datagram_size = mtu_bytes(port_.mtu);
  std::iota(unposted_.begin(), unposted_.end(), 0);
  batch_.reserve(datagram_batch);
}

Result<std::unique_ptr<DatagramPort>> DatagramPort::open(const Port& port,
                                                         const DatagramPortOptions& options) {
  if (options.datagram_size > mtu_bytes(port.mtu)) {
    return fail(Status::too_large, "a datagram on {} holds at most {} bytes, not {}", port.name(),
                mtu_bytes(port.mtu), options.datagram_size);
  }
  if (options.send_depth == 0 || options.receive_depth == 0) {
    return fail(Status::invalid_argument, "a datagram port needs queues of at least one entry");
  }
  std::unique_ptr<DatagramPort> made(new DatagramPort(port, options));
  if (auto done = made->create_queues(); !done) return fail(done);
  if (auto done = made->queue_pair_.activate(port, options.qkey); !done) return fail(done);
  if (auto done = made->post_receives(); !done) return fail(done);
  return made;
}

Result<> DatagramPort::create_queues() {
  const Device& device = *port_.device;
  const std::size_t size = options_.receive_depth * receive_size_ +
                           std::size_t{options_.send_depth} * options_.datagram_size;
  Result<> done = move_into(buffers_, Mapping::anonymous(size));
  if (done) done = move_into(region_, MemoryRegion::create(device, buffers_.data(), size));
  if (done) done = move_into(channel_, CompletionChannel::create(device));
  if (done)
    done = move_into(send_completions_, CompletionQueue::create(device, options_.send_depth));
  if (done) {
    done = move_into(receive_completions_,
                     CompletionQueue::create(device, options_.receive_depth, &channel_));
  }
  if (!done) return done;
  return move_into(queue_pair_,
                   QueuePair::create(device, {.type = QpType::ud,
                                              .send_completions = send_completions_.get(),
                                              .receive_completions = receive_completions_.get(),
                                              .send_depth = options_.send_depth,
                                              .receive_depth = options_.receive_depth,
                                              .inline_size = 256}));
}

DatagramPort::~DatagramPort() {
  for (const auto& [group, attachment] : attachments_) detach_queue_pair(group, attachment.lid);
}

std::byte* DatagramPort::receive_buffer(std::uint64_t slot) const {
  return buffers_.data() + slot * receive_size_;
}

std::byte* DatagramPort::send_buffer(std::uint64_t sequence) const {
  return receive_buffer(options_.receive_depth) +
         sequence % options_.send_depth * options_.datagram_size;
}

Result<> DatagramPort::post_receives() {
  for (; !unposted_.empty(); unposted_.pop_back()) {
    ibv_sge segment = {reinterpret_cast<std::uintptr_t>(receive_buffer(unposted_.back())),
                       static_cast<std::uint32_t>(receive_size_), region_.local_key()};
    ibv_recv_wr request = {.wr_id = unposted_.back(), .sg_list = &segment, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    if (const int error = ibv_post_recv(queue_pair_.get(), &request, &refused)) {
      return port_.device->failure(error, "post a receive");
    }
  }
  return {};
}

Status DatagramPort::send(const Destination& destination, std::span<const std::byte> header,
                          std::span<const std::byte> body) {
  const std::size_t size = header.size() + body.size();
  if (size > options_.datagram_size) return Status::too_large;
  if (sends_posted_ - sends_completed_ > options_.send_depth / 2) reap_sends();
  if (broken_ || sends_posted_ - sends_completed_ == options_.send_depth) return Status::again;

  std::byte* buffer = send_buffer(sends_posted_);
  std::copy(body.begin(), body.end(), std::copy(header.begin(), header.end(), buffer));
  ibv_sge segment = {reinterpret_cast<std::uintptr_t>(buffer), static_cast<std::uint32_t>(size),
                     region_.local_key()};
  ibv_send_wr request = {.sg_list = &segment,
                         .num_sge = size == 0 ? 0 : 1,
                         .opcode = IBV_WR_SEND,
                         .send_flags = IBV_SEND_SIGNALED};
  if (size <= queue_pair_.inline_limit()) request.send_flags |= IBV_SEND_INLINE;
  request.wr.ud = {destination.address_handle, raw(destination.qp_number), raw(destination.qkey)};
  ibv_send_wr* refused = nullptr;
  if (ibv_post_send(queue_pair_.get(), &request, &refused) != 0) {
    broken_ = queue_pair_.state() != IBV_QPS_RTS;
    return broken_ ? Status::again : Status::device_error;
  }
  ++sends_posted_;
  return Status::ok;
}

void DatagramPort::reap_sends() {
  ibv_wc completions[datagram_batch];
  while (sends_completed_ != sends_posted_) {
    const int count = ibv_poll_cq(send_completions_.get(), datagram_batch, completions);
    if (count <= 0) return;
    sends_completed_ += count;
    for (int at = 0; at < count; ++at) broken_ |= completions[at].status != IBV_WC_SUCCESS;
  }
}

bool DatagramPort::is_idle() {
  reap_sends();
  return sends_completed_ == sends_posted_;
}

std::span<const Datagram> DatagramPort::receive() {
  batch_.clear();
  reap_sends();
  if (broken_) recover();
  if (broken_ || !post_receives()) {
    broken_ = true;
    return {};
  }
  ibv_wc completions[datagram_batch];
  const int count = ibv_poll_cq(receive_completions_.get(), datagram_batch, completions);
  for (const ibv_wc& completion : std::span(completions, std::max(count, 0))) {
    unposted_.push_back(static_cast<std::uint32_t>(completion.wr_id));
    broken_ |= completion.status != IBV_WC_SUCCESS;
    if (completion.status != IBV_WC_SUCCESS || completion.byte_len < grh_size) continue;
    const std::byte* buffer = receive_buffer(completion.wr_id);
    const bool has_grh = (completion.wc_flags & IBV_WC_GRH) != 0;
    batch_.push_back({.payload = {buffer + grh_size, completion.byte_len - grh_size},
                      .source_qp = QpNumber{completion.src_qp},
                      .source_lid = completion.slid,
                      .source_gid = has_grh ? source_gid(buffer, port_.link_layer) : Gid{}});
  }
  // The caller may now sleep, and a broken queue pair would never wake it.
  if (broken_ && batch_.empty()) recover();
  return batch_;
}

void DatagramPort::recover() {
  if (!queue_pair_.recover(port_, options_.qkey)) return;
  // Nothing is posted now, so whatever the queues hold belongs to the past.
  ibv_wc completions[datagram_batch];
  for (ibv_cq* queue : {send_completions_.get(), receive_completions_.get()}) {
    while (ibv_poll_cq(queue, datagram_batch, completions) > 0) {
    }
  }
  sends_completed_ = sends_posted_;
  unposted_.resize(options_.receive_depth);
  std::iota(unposted_.begin(), unposted_.end(), 0);
  broken_ = !post_receives();
  ++recoveries_;
}

void DatagramPort::arm() {
  channel_.drain();
  receive_completions_.arm();
}

Result<> DatagramPort::set_qkey(QKey qkey) {
  auto changed = queue_pair_.set_qkey(qkey);
  if (changed) options_.qkey = qkey;
  return changed;
}

Result<> DatagramPort::attach_queue_pair(const Gid& group, std::uint16_t lid) {
  const ibv_gid gid = to_ibv_gid(group);
  if (const int error = ibv_attach_mcast(queue_pair_.get(), &gid, lid)) {
    return port_.device->failure(error, fmt::format("attach to group {}", to_string(group)));
  }
  return {};
}

void DatagramPort::detach_queue_pair(const Gid& group, std::uint16_t lid) {
  const ibv_gid gid = to_ibv_gid(group);
  ibv_detach_mcast(queue_pair_.get(), &gid, lid);
}

Result<> DatagramPort::attach(const Gid& group, std::uint16_t lid) {
  const std::lock_guard lock(attachments_mutex_);
  if (!attachments_.contains(group)) {
    if (auto attached = attach_queue_pair(group, lid); !attached) return attached;
    attachments_[group].lid = lid;
  }
  ++attachments_[group].users;
  return {};
}

void DatagramPort::detach(const Gid& group) {
  const std::lock_guard lock(attachments_mutex_);
  const auto found = attachments_.find(group);
  if (found == attachments_.end() || --found->second.users != 0) return;
  detach_queue_pair(group, found->second.lid);
  attachments_.erase(found);
}

Result<> DatagramPort::reattach(const Gid& group, std::uint16_t lid) {
  const std::lock_guard lock(attachments_mutex_);
  const auto found = attachments_.find(group);
  if (found == attachments_.end() || found->second.lid == lid) return {};
  // Devices steer by the GID alone, so a later detach would undo the new attach.
  detach_queue_pair(group, std::exchange(found->second.lid, lid));
  return attach_queue_pair(group, lid);
}

}  // namespace weft::verbs
