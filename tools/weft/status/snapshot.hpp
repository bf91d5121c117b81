#pragma once

#include <cstdint>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <set>
#include <string>
#include <vector>

// A running job as its processes have described it. Ranks are those of MPI_COMM_WORLD.
namespace weft::tool::status {

using Rank = std::int64_t;
using Ranks = std::set<Rank>;
inline constexpr Rank any_rank = -1;
inline constexpr Rank unknown_rank = -2;  ///< Of another job, or silent and nameless.

/// A receive, a send or an unexpected message.
struct Message {
  Rank peer = any_rank;
  std::optional<int> tag = {};    ///< Empty for any.
  std::string communicator = {};  ///< Its name. Empty on the provider routes.
  std::uint32_t context = 0;
  std::string collective = {};  ///< If it is part of one.
  std::string bits = {};        ///< The whole tag, on the provider routes.
  bool is_probe = false;
};

struct Communicator {
  std::string name;
  std::uint64_t calls = 0;
  std::string collective = {};
  std::uint32_t pending = 0;
};

struct Process {
  enum class State : std::uint8_t { computing, in_mpi, finalizing };

  /// In MPI, and nothing has happened for so long that a finding may rest on it.
  bool is_waiting() const { return state == State::in_mpi && seconds >= 1; }

  std::string node = {};
  State state = State::computing;
  double seconds = 0;
  std::vector<Message> receives = {};  ///< Oldest first, as are the next two.
  std::vector<Message> sends = {};
  std::vector<Message> unexpected = {};
  std::map<std::string, std::uint64_t> counts = {};  ///< Of those three, which may be cut short.
  std::map<std::string, Communicator> communicators = {};  ///< By id.
  std::set<std::string> lanes = {};
  std::set<std::string> ports = {};
  std::set<std::string> ports_down = {};
  std::uint64_t retransmits = 0;
};

struct Silence {
  std::string cause;  ///< "stopped", "ended", "mute" or "node".
  std::string node;   ///< Empty if it is not known.

  auto operator<=>(const Silence&) const = default;
};

struct Snapshot {
  std::map<Rank, Process> processes;
  std::map<Rank, Silence> silent = {};
  Ranks unasked = {};
  std::string obstacle = {};  ///< Why other nodes could not be asked.
};

/// Also rewrites `gathered` in MPI's terms. Throws if it is malformed.
Snapshot read_snapshot(nlohmann::json& gathered, std::uint32_t ranks);

/// Such as "rank 3" or "ranks 0-2, 5".
std::string ranks_text(const Ranks& ranks);
/// Such as "0.4 s" or "12 min".
std::string seconds_text(double seconds);
/// Such as "with tag 7 on MPI_COMM_WORLD".
std::string envelope_text(const Message& message);
std::string peer_text(Rank peer);

}  // namespace weft::tool::status
