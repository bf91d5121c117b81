#pragma once

#include "plugin/ofi/domain.hpp"
#include "plugin/ofi/waitable.hpp"

namespace weft::ofi {

/// Drives several queues and counters at once, and tells which have something new.
class PollSet : public fid_poll {
 public:
  using Handle = fid_poll;

  explicit PollSet(Domain& domain);

 private:
  struct Member {
    struct fid* handle;
    Use<Waitable> waitable;
    std::uint64_t checkpoint = 0;
  };

  int poll(void** contexts, int capacity);
  int add(struct fid* handle, std::uint64_t flags);
  int remove(struct fid* handle, std::uint64_t flags);

  Use<Domain> domain_;
  std::mutex mutex_;
  std::vector<Member> members_;
};

}  // namespace weft::ofi
