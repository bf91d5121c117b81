#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "weft/endpoint.hpp"
#include "weft/error.hpp"
#include "weft/export.hpp"

// Seeing inside a running job: the side of its processes, and then that of `weft status`.
namespace weft {

/// What a library above the endpoint knows of its job. Calls come on any thread, and must not
/// call the endpoint.
class JobView {
 public:
  struct Member {
    Address address;
    std::uint32_t rank = 0;
    std::string node;
  };
  struct Communicator {
    std::uint32_t context = 0;
    std::string id;  ///< The same in all its members, and in no other communicator.
    std::string name;
    std::uint64_t calls = 0;    ///< Collectives that this process has entered.
    std::string collective;     ///< The one that it is in, if any.
    std::uint32_t pending = 0;  ///< Broadcasts that it has started, and that have not ended.
  };
  struct Tag {
    std::uint32_t context = 0;
    std::optional<int> tag = {};  ///< Empty for any.
    std::string collective = {};  ///< If the message is part of one.
  };
  struct Collectives {
    std::uint64_t calls = 0;  ///< On all communicators.
    /// The rank for which one waits, where no receive shows that.
    std::optional<std::uint32_t> awaited = {};
  };

  /// It may block.
  virtual std::vector<Member> members() = 0;
  virtual std::vector<Communicator> communicators() = 0;
  virtual Tag explain(std::uint64_t tag, std::uint64_t ignore) = 0;
  virtual Collectives collectives() = 0;
  virtual bool is_finalizing() = 0;

 protected:
  ~JobView() = default;
};

/// Answers `weft status` for an endpoint, to this process's user alone. It also samples for whom
/// the application waits, and keeps the statistics file fresh in case the process is killed.
class WEFT_API Monitor {
 public:
  /// All three must outlive it, and making or destroying it counts as a call on the endpoint.
  /// Without a view, the job is whatever the table holds. A failure is logged as a fall-back.
  Monitor(Endpoint& endpoint, AddressTable& addresses, JobView* view = nullptr);
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;
  ~Monitor();

  class Impl;

 private:
  std::unique_ptr<Impl> impl_;
};

/// A job of this user that has processes on this host.
struct RunningJob {
  std::string name;
  std::uint32_t ranks = 0;  ///< 0 if its launcher does not say.
  std::vector<std::uint32_t> processes;
  std::string statistics;     ///< Its STATS folder.
  std::uint64_t contact = 0;  ///< The endpoint to ask.
};

struct RunningJobs {
  std::vector<RunningJob> jobs;
  std::size_t refused = 0;  ///< Processes of other users.
  std::size_t silent = 0;   ///< Processes of this one that did not answer.
};

/// `patience` is how long a process or a node may take to answer.
WEFT_API RunningJobs find_jobs(std::chrono::milliseconds patience);
/// The state of all its processes, as JSON with the arrays `processes` and `silent`.
WEFT_API Result<std::string> ask_job(const RunningJob& job, std::chrono::milliseconds patience);

}  // namespace weft
