#pragma once

#include <infiniband/verbs.h>

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "weft/cm_address.hpp"
#include "weft/cm_types.hpp"
#include "weft/qp_transition.hpp"

/// The connection manager: the id-and-event model of rdma_cm. A call starts something, and an
/// event on the id's channel tells how it ended. Any thread may make any call.
namespace weft::cm {

enum class Engine : std::uint8_t {
  /// CM messages over the channel's own UD QP. Needs no IP address and no subnet administrator;
  /// the peer is another in-band channel, whose address the application passes on.
  in_band,
  /// The kernel's CM through librdmacm. Uses IP addresses, and reaches any rdma_cm program.
  rdmacm,
};

/// A range of ports. TCP carries RC, UDP carries UD, and IB carries every QP type. IPOIB carries
/// UD and only joins and leaves IPoIB's groups.
enum class PortSpace : std::uint16_t { ipoib = 0x0002, tcp = 0x0106, udp = 0x0111, ib = 0x013F };

WEFT_API std::string_view to_string(PortSpace space) noexcept;

/// The qkey of UD ids in the UDP and IB spaces, unless IdOptions names another.
inline constexpr QKey default_qkey{0x01234567};

struct ChannelOptions {
  Engine engine = Engine::in_band;
  /// In-band only: "mlx5_0" or "mlx5_0:1". Empty takes FI_WEFT_DEVICE, or the nearest port.
  std::string device = {};
  /// How long a silent peer is waited for. On librdmacm this limits only `resolve`.
  std::chrono::milliseconds timeout{20'000};
};

struct IdOptions {
  PortSpace space = PortSpace::tcp;
  /// By default UD in the UDP and IPOIB spaces, and RC in the others.
  std::optional<QpType> type = {};
  /// UD on the in-band engine only. A connecting id ends up with its listener's.
  std::optional<QKey> qkey = {};
  void* context = nullptr;  ///< Comes back in the id's events. A listener passes it on.
  /// RC on the in-band engine only, for peers that both listen on one port and may both connect.
  /// Set on all their ids, it leaves one connection: see EventKind::crossed.
  bool exclusive = false;
};

/// Whatever is left null is supplied, and freed when nothing uses it any more.
struct QpOptions {
  std::uint32_t send_depth = 16;
  std::uint32_t receive_depth = 16;  ///< Unused if the id has an SRQ.
  std::uint32_t segments = 1;
  std::uint32_t inline_size = 0;  ///< Lowered to what the device allows; see Id::inline_limit.
  ibv_pd* protection_domain = nullptr;
  ibv_xrcd* xrc_domain = nullptr;
  ibv_cq* send_completions = nullptr;
  ibv_cq* receive_completions = nullptr;  ///< By default that of the id's SRQ, if it has one.
  ibv_comp_channel* completion_channel = nullptr;  ///< For supplied CQs; null gives them none.
};

/// Whatever is left null is supplied, and freed when nothing uses it any more.
struct SrqOptions {
  std::uint32_t depth = 64;
  std::uint32_t segments = 1;
  ibv_pd* protection_domain = nullptr;
  ibv_xrcd* xrc_domain = nullptr;
  ibv_cq* completions = nullptr;
  ibv_comp_channel* completion_channel = nullptr;  ///< For a supplied CQ; null gives it none.
};

enum class JoinMode : std::uint8_t { full, send_only };

/// Names an id in events. No two ids of a channel ever have the same.
enum class IdKey : std::uint64_t {};

class ChannelState;
class IdState;

/// A listener, one end of a connection, or a UD endpoint. Destroying it ends all it does, tells
/// the peer, frees its queues and drops its waiting events. It may outlive its channel object.
class WEFT_API Id {
 public:
  /// An empty id, on which calls fail with Status::invalid_state.
  Id() = default;
  Id(Id&& other) noexcept;
  Id& operator=(Id&& other) noexcept;
  ~Id();
  explicit operator bool() const { return state_ != nullptr; }

  /// Takes a local address. Port 0 picks a free port.
  Result<> bind(const Address& local);
  /// Binds to a free port if need be. Each request comes as connect_request.
  Result<> listen(std::uint32_t backlog = 1024);
  /// Finds the port and path to a peer or group. Ends in address_resolved or address_error.
  Result<> resolve(const Address& remote);
  /// Ends in established, rejected or unreachable; with a self-managed QP, connect_response comes
  /// instead of established. For UD, it looks up the listener's QP number and qkey.
  Result<> connect(const ConnectOptions& options = {});
  /// Ends in established, rejected or unreachable; for UD it is complete at once. Move a
  /// self-managed QP to RTR and RTS first.
  Result<> accept(const ConnectOptions& options = {});
  /// Answers connect_request or connect_response. The peer gets `rejected`.
  Result<> reject(std::span<const std::byte> private_data = {});
  /// Completes a self-managed connection after connect_response. Only the peer gets an event.
  Result<> establish();
  /// Reports that data reached an accepted id before `established`, which then comes at once.
  Result<> notify_data();
  /// Flushes the id's QP. Both sides get `disconnected`, once.
  Result<> disconnect();

  /// UD only, with or without a QP. Ends in multicast_joined or multicast_error. A full member's
  /// QP takes the group's qkey and is attached as soon as both exist. On InfiniBand the port
  /// needs its IPoIB interface up, and a membership that is lost is joined again by itself.
  Result<> join(const Address& group, JoinMode mode = JoinMode::full);
  Result<> leave(const Address& group);

  /// Makes a QP of the id's type, which the id moves through its states. Receives may be posted
  /// at once. The id must have a device: see `device`.
  Result<> create_qp(const QpOptions& options = {});
  void destroy_qp();
  /// An XRC SRQ for an XRC receive id; otherwise a basic one, to be made before the QP.
  Result<> create_srq(const SrqOptions& options = {});
  /// Uses the SRQ of another id on the same device. It lives until the last user lets go.
  Result<> share_srq(const Id& owner);
  /// Lets go of the SRQ. A QP that receives through it keeps it alive.
  void destroy_srq();
  /// For a self-managed QP: the arguments of ibv_modify_qp for INIT, RTR or RTS. A connected
  /// type's RTR and RTS are known from connect_request or connect_response on.
  Result<verbs::Transition> qp_attributes(ibv_qp_state state) const;

  IdKey key() const;
  PortSpace space() const;
  QpType type() const;
  void* context() const;
  void set_context(void* context);
  /// What a peer passes to `resolve`.
  Address local_address() const;
  Address remote_address() const;

  /// Null until the id is resolved, made for a request, or bound to one port (in-band ids always
  /// are). It and the supplied protection domain live as long as the channel or any of its ids.
  ibv_context* device() const;
  std::uint8_t port_number() const;
  /// That of the QP or SRQ, or else the one that would be supplied.
  ibv_pd* protection_domain() const;
  ibv_qp* qp() const;
  std::uint32_t inline_limit() const;
  ibv_srq* srq() const;
  /// What XRC senders must name in their work requests; pass it to them as private data.
  std::uint32_t srq_number() const;
  ibv_cq* send_completions() const;
  ibv_cq* receive_completions() const;

 private:
  friend class ChannelState;
  Id(std::shared_ptr<ChannelState> channel, IdState* state);
  template <typename Work>
  auto locked(Work work) const;

  std::shared_ptr<ChannelState> channel_;
  IdState* state_ = nullptr;
};

struct Event {
  EventKind kind = EventKind::established;
  IdKey id = {};  ///< For connect_request, the listener.
  void* context = nullptr;
  /// For connect_request, the new id, of its listener's space and type. Dropping it rejects.
  Id request = {};
  /// Status::ok unless the event reports a failure.
  Error error = {Status::ok, {}};
  RejectReason reason = RejectReason::none;
  /// The message's whole field, padded with zeros: its length does not travel.
  std::vector<std::byte> private_data = {};

  /// UD: the id's qkey, in address_resolved, connect_request, established and multicast_joined.
  QKey qkey = {};
  /// UD: where to send, in established and multicast_joined. Pass `path` to ibv_create_ah.
  QpNumber qp_number = {};
  ibv_ah_attr path = {};
  Address group = {};  ///< In multicast events, what was passed to `join`.
};

struct ChannelCounters {
  std::uint64_t retransmissions = 0;
  std::uint64_t dropped = 0;  ///< Datagrams that were malformed or lacked the cookie.
};

/// Delivers the events of its ids in order. Retries and duplicates are handled in the background.
class WEFT_API Channel {
 public:
  static Result<Channel> open(const ChannelOptions& options = {});

  /// Refuses a QP type that the port space does not carry.
  Result<Id> create_id(const IdOptions& options = {});

  /// Readable while an event is waiting, for poll, select or epoll. Do not read it.
  int descriptor() const;
  /// The next event, if one is waiting.
  std::optional<Event> poll();
  /// The next event, or Status::timed_out.
  Result<Event> wait(std::chrono::milliseconds limit = std::chrono::minutes(1));
  /// The next event if it is of this kind. Otherwise its error, or Status::protocol_error. It
  /// passes over timewait_exit. For programs that do one thing at a time.
  Result<Event> expect(EventKind kind, std::chrono::milliseconds limit = std::chrono::minutes(1));

  /// Of the in-band engine.
  ChannelCounters counters() const;

 private:
  friend class ChannelState;
  explicit Channel(std::shared_ptr<ChannelState> state) : state_(std::move(state)) {}

  std::shared_ptr<ChannelState> state_;
};

}  // namespace weft::cm
