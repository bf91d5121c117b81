#pragma once

#include <initializer_list>
#include <map>

#include "core/cm/backend.hpp"
#include "core/cm/id_queues.hpp"

namespace weft::cm {

/// Refuses what the engine or the port space cannot do, and fills in the defaults.
Result<IdTraits> check_id_options(const IdOptions& options, Engine engine);

/// All of an id that is the same on both engines: which calls its state allows, its queues, and
/// their transitions. The state is the one that the application has been told of.
class IdState {
 public:
  enum class Phase : std::uint8_t {
    idle,
    bound,
    listening,
    resolving,
    resolved,
    connecting,
    requested,
    responded,
    accepted,
    established,
    disconnected,
    failed,
  };

  IdState(const IdTraits& traits, std::unique_ptr<Backend> backend, Phase phase);
  IdState(const IdState&) = delete;
  IdState& operator=(const IdState&) = delete;
  ~IdState();

  Result<> bind(const Address& local);
  Result<> listen(std::uint32_t backlog);
  Result<> resolve(const Address& remote);
  Result<> connect(ConnectOptions options);
  Result<> accept(ConnectOptions options);
  Result<> reject(std::span<const std::byte> private_data);
  Result<> establish();
  Result<> notify_data();
  Result<> disconnect();

  // id_datagrams.cpp
  Result<> join(const Address& group, JoinMode mode);
  Result<> leave(const Address& group);

  // id_events.cpp
  Result<> create_qp(const QpOptions& options);
  void destroy_qp();
  Result<verbs::Transition> qp_attributes(ibv_qp_state state) const;
  /// Acts on an event as the application takes it, and may rewrite it. False if it is stale.
  bool absorb(Event& event);

  /// An error naming `call` unless the id has a device.
  Result<> require_device(std::string_view call) const;
  Phase phase() const { return phase_; }
  const IdTraits& traits() const { return traits_; }
  Backend& backend() const { return *backend_; }
  IdQueues& queues() { return queues_; }

  void* context = nullptr;

 private:
  struct Member {
    JoinMode mode = JoinMode::full;
    bool joined = false;
    bool attached = false;
    ibv_gid gid = {};
    std::uint16_t lid = 0;
  };

  bool is_datagram() const { return traits_.type == QpType::ud; }
  Result<> require(std::string_view call, std::initializer_list<Phase> phases) const;
  Result<> refuse_ipoib(std::string_view call) const;
  Result<> advance(Result<> outcome, Phase phase);
  Result<> complete(ConnectOptions& options, std::string_view call);
  Result<> move_qp(std::initializer_list<ibv_qp_state> states,
                   std::uint8_t initiator_depth = UINT8_MAX);
  void flush_qp();
  void on_response(Event& event);
  void on_failure(Event& event);
  bool on_multicast(Event& event);
  Result<> take_qkey(QKey qkey);
  Result<> attach_groups();
  void detach(Member& member);

  IdTraits traits_;
  Phase phase_;
  bool self_managed_ = false;
  bool knows_peer_qp_ = false;
  std::optional<QKey> qkey_;  ///< Once a listener or a group has dictated it.
  std::map<Address, Member> groups_;
  std::unique_ptr<Backend> backend_;
  IdQueues queues_;
};

}  // namespace weft::cm
