#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "weft/endpoint.hpp"

namespace weft::ompi {

/// Open MPI's name for a process; see host.h.
using ProcessName = std::uint64_t;

/// The processes that this one has used, of any job: their addresses, and their names in messages.
/// Safe on any thread.
class Directory {
 public:
  /// What a process leaves with the launcher.
  struct Card {
    std::string node() const;

    Address address;
    std::array<char, 64> host{};  ///< Ends early only if the name is shorter.
  };

  AddressTable& addresses() { return addresses_; }

  /// Leaves this process's address with the launcher.
  static bool publish(const Address& address);
  static std::optional<Card> look_up(ProcessName process);
  /// Asks the launcher at the first call for a process. Throws if it has no usable address.
  PeerId find(ProcessName process);
  /// Such as "rank 3 on node1".
  std::string describe(PeerId peer) const;
  /// An MPI error code whose string is `text`.
  int error_code(const std::string& text);
  /// Throws such an error. It is logged too, since Open MPI ignores those of some of its own calls.
  [[noreturn]] void refuse(const std::string& text);

 private:
  struct Entry {
    ProcessName process = 0;
    const std::string* host = nullptr;
  };

  AddressTable addresses_;
  std::mutex launcher_mutex_;  // Held while the launcher answers.
  std::unordered_map<ProcessName, PeerId> peers_;
  // The endpoint takes this one, through describe, so it is never held while waiting.
  mutable std::mutex mutex_;
  std::vector<Entry> entries_;
  std::set<std::string> hosts_;
  std::map<std::string, int> error_codes_;
};

}  // namespace weft::ompi
