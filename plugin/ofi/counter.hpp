#pragma once

#include <list>

#include "plugin/ofi/domain.hpp"
#include "plugin/ofi/waitable.hpp"

namespace weft::ofi {

class Counter final : public fid_cntr, public Waitable {
 public:
  using Handle = fid_cntr;

  Counter(Domain& domain, void* context);

  int control(int command, void* argument) { return describe_wait_object(command, argument); }
  void before_close();
  /// While threads wait, whether one of them may go on; otherwise whether a count is unread.
  bool is_ready() override;
  bool has_news(std::uint64_t& checkpoint) override;

  Domain& domain() const { return *domain_; }
  /// What the core counts in.
  weft::Counter& counts() { return counts_; }
  int add(std::uint64_t amount);
  int add_errors(std::uint64_t amount);

 private:
  /// What one thread waits for.
  struct Goal {
    std::uint64_t threshold;
    std::uint64_t errors;
  };

  bool ends_wait(const Goal& goal) const;
  std::uint64_t total() const { return counts_.succeeded + counts_.failed; }
  /// Makes progress, and notes that the application has seen the counts.
  void look();

  std::uint64_t read();
  std::uint64_t read_errors();
  int set(std::uint64_t value);
  int set_errors(std::uint64_t value);
  int wait(std::uint64_t threshold, int timeout);

  Use<Domain> domain_;
  weft::Counter counts_;
  std::atomic<std::uint64_t> seen_total_{0};
  std::atomic<std::uint64_t> seen_errors_{0};
  std::mutex mutex_;
  std::list<Goal> goals_;
};

}  // namespace weft::ofi
