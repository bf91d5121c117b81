#pragma once

#include "plugin/ofi/fabric.hpp"
#include "plugin/ofi/waitable.hpp"

namespace weft::ofi {

/// One wait object for several queues and counters.
class WaitSet final : public fid_wait, public Waitable {
 public:
  using Handle = fid_wait;

  explicit WaitSet(Fabric& fabric);

  int control(int command, void* argument) { return describe_wait_object(command, argument); }
  void add(Waitable& member);
  void remove(Waitable& member);

  void progress() override;
  bool is_ready() override;
  void arm() override;

 private:
  int wait(int timeout);

  Use<Fabric> fabric_;
  std::mutex members_mutex_;
  std::vector<Waitable*> members_;
};

}  // namespace weft::ofi
