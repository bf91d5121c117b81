#pragma once

#include <atomic>
#include <deque>
#include <list>
#include <span>
#include <vector>

#include "core/lane/address.hpp"
#include "core/status/local_socket.hpp"
#include "core/status/protocol.hpp"
#include "weft/endpoint.hpp"

namespace weft::status {

/// Collects the status of many processes for one question, on a thread of its own.
///
/// It asks those of its node through their sockets, and divides the other nodes into up to eight
/// branches. It sends an inquiry to a process of each branch's first node, which says hello, is
/// given the branch's addresses, and answers for them in the same way. If a node stays silent, the
/// rest of its branch is divided again.
///
/// Gatherers talk through endpoints that they open for the question. So the job's own endpoints
/// never wait for a process that is stopped, and never give it up on that account.
class Gatherer {
 public:
  Gatherer(std::uint64_t node, Duration patience, const std::atomic<bool>& stop)
      : node_(node), patience_(patience), stop_(stop) {}

  /// Gives the arrays `processes` and `silent`.
  Json gather(std::span<const lane::EndpointAddress> members);
  void answer(const lane::EndpointAddress& inquirer);

  /// The longest that gathering from this many nodes can take.
  static Duration bound(std::size_t nodes, Duration patience);

 private:
  using Node = std::vector<lane::EndpointAddress>;
  struct Branch {
    enum class Stage : std::uint8_t { called_one, called_all, gathering };

    std::vector<Node> nodes;
    Stage stage = Stage::called_one;
    Time deadline;
  };
  struct Neighbour {
    std::uint64_t endpoint;
    LocalRequest request;
  };

  Result<> open();
  void delegate(std::span<const Node> nodes);
  void call(std::span<const lane::EndpointAddress> members);
  void on_message(const Json& message);
  /// True if it has ended.
  bool on_time(Branch& branch, Time now);
  bool poll(Neighbour& neighbour, bool is_late);
  void note_silent(std::uint64_t endpoint, std::string_view cause);
  void send(PeerId peer, const Json& message);
  /// Null if none has come.
  Json receive();
  bool rest() const;

  std::uint64_t node_;
  Duration patience_;
  const std::atomic<bool>& stop_;
  std::list<Branch> branches_;
  Json gathered_ = {{"processes", Json::array()}, {"silent", Json::array()}};
  std::deque<std::vector<std::uint8_t>> buffers_;  ///< Of all messages; they outlive the endpoint.
  std::size_t sending_ = 0;
  bool is_receiving_ = false;
  AddressTable addresses_;
  std::optional<Endpoint> endpoint_;
};

}  // namespace weft::status
