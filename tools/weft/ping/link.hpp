#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "tools/weft/ping/tester.hpp"
#include "weft/cm.hpp"

namespace weft::tool {

/// Owns a verbs object.
template <typename Object>
using Owned = std::unique_ptr<Object, int (*)(Object*)>;

/// A range of the peer's memory, or of this side's as the peer is told of it. Big-endian, and
/// laid out as rping sends it.
struct RemoteRange {
  std::uint64_t address = 0;
  std::uint32_t key = 0;
  std::uint32_t size = 0;
};

/// An id with its QP, the id's own or a self-managed one, and registered memory.
class Link {
 public:
  /// `id` must have its device. Each queue gets `depth` entries.
  Link(cm::Id id, bool self_managed, std::uint32_t depth);

  cm::Id& id() { return id_; }
  /// What `connect` or `accept` needs to know of the QP.
  cm::ConnectOptions offer(std::span<const std::byte> private_data) const;
  /// Moves a self-managed QP to RTR and RTS; the id sees to its own.
  void activate();
  /// Where datagrams go from now on.
  void aim(const cm::Event& event);
  void aim_at_sender(ibv_wc& completion, std::span<std::byte> buffer, cm::QKey qkey);
  void aim_at_srq(std::uint32_t number) { remote_srq_ = number; }

  /// Registered, and open to the peer's reads and writes if the link is reliable.
  std::span<std::byte> allocate(std::size_t size);
  RemoteRange advertise(std::span<std::byte> data) const;

  void post_receive(std::span<std::byte> buffer);
  /// The next arrival; its wr_id is the buffer's address.
  std::optional<ibv_wc> poll_receive();
  void post_send(std::span<std::byte> data, std::optional<std::uint32_t> immediate);
  void post_rdma(ibv_wr_opcode opcode, std::span<std::byte> data, const RemoteRange& remote);
  std::optional<ibv_wc> poll_send();

  std::uint32_t qp_number() const { return qp_->qp_num; }
  std::uint32_t mtu() const;
  /// The room that a receive buffer needs before its payload.
  std::size_t receive_offset() const { return type_ == cm::QpType::ud ? verbs::grh_size : 0; }

 private:
  void create_own_qp(std::uint32_t depth);
  void move_own_qp(ibv_qp_state state);
  const ibv_mr& region_of(std::span<std::byte> data) const;
  void post(ibv_send_wr request, std::span<std::byte> data);

  std::vector<std::vector<std::byte>> memory_;
  cm::Id id_;
  cm::QpType type_;
  std::vector<Owned<ibv_mr>> regions_;
  Owned<ibv_ah> path_{nullptr, ibv_destroy_ah};
  std::vector<Owned<ibv_ah>> old_paths_;  // From before a rejoin; a send may still use the last.
  Owned<ibv_xrcd> own_domain_{nullptr, nullptr};
  // Frees the id's SRQ before the domain that it rests on.
  std::unique_ptr<cm::Id, void (*)(cm::Id*)> srq_guard_{&id_,
                                                        [](cm::Id* id) { id->destroy_srq(); }};
  Owned<ibv_cq> own_sends_{nullptr, ibv_destroy_cq};
  Owned<ibv_cq> own_receives_{nullptr, ibv_destroy_cq};
  Owned<ibv_qp> own_qp_{nullptr, ibv_destroy_qp};
  ibv_qp* qp_ = nullptr;
  ibv_srq* srq_ = nullptr;
  ibv_cq* sends_ = nullptr;
  ibv_cq* receives_ = nullptr;
  std::uint32_t remote_qp_ = 0;
  std::uint32_t remote_qkey_ = 0;
  std::uint32_t remote_srq_ = 0;
};

/// The buffer that an arrival filled, from its start.
inline std::span<std::byte> buffer_of(const ibv_wc& completion) {
  return {reinterpret_cast<std::byte*>(completion.wr_id), completion.byte_len};
}

/// Gives up the processor between polls, and sleeps once nothing has come for a while.
void rest_after(Seconds idle);

}  // namespace weft::tool
