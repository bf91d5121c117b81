#pragma once

#include "core/lane/rail.hpp"
#include "weft/rails.hpp"

namespace weft::lane {

/// An endpoint's rails: it opens those that core/topo/rail_plan.hpp calls for, tells the user what
/// becomes of them, and keeps the table that peers are given.
class RailSet {
 public:
  /// Fills in the ports' part of `self`.
  static Result<std::unique_ptr<RailSet>> open(const Rail::Context& context, Introduction& self);

  std::size_t size() const { return rails_.size(); }
  Rail& operator[](std::size_t index) { return *rails_[index].rail; }
  const PortTable& table() const { return table_; }
  /// The best that listens, even if it is down; null if none does.
  Rail* primary() { return primary_; }

  /// Whether review has anything to do.
  bool has_news() const;
  /// Acts on the rails' health. `end_connections` is called for each rail whose connections cannot
  /// go on. True if the table has changed.
  bool review(const std::function<void(Rail&)>& end_connections);
  /// Asks the ports that are down, in case an event was missed, and retries those that could not
  /// be opened.
  void housekeep();
  /// Has the best rail of this subnet listen, if there is one.
  void wake(std::uint64_t subnet);
  /// Has a second rail listen, if only one does.
  void wake_standby();

  /// What is wrong with the ports, as sentences that each end in a space; empty if nothing.
  std::string problems() const;
  /// Whether no rail can ever work again.
  bool all_gone() const;
  /// Why, and what to do.
  std::string why_all_gone() const;

  /// The layers above count in this.
  RailReport& counts() { return report_; }
  void record_move(std::size_t from, std::size_t to, std::string cause);
  RailReport report();

 private:
  struct Entry {
    std::unique_ptr<Rail> rail;
    unsigned distance = 0;
    std::uint64_t subnet = 0;
    Rail::Health reviewed = Rail::Health::up;
    bool wanted = false;
    bool refused = false;  ///< It could not be made to listen.
  };

  explicit RailSet(unsigned max_rails) : max_rails_(max_rails) {}
  void describe(Introduction& self, const Settings& settings);
  bool follow_plan();
  void explain(const Entry& entry, Rail::Health health, const PortTable& before);

  std::vector<Entry> rails_;
  unsigned max_rails_;
  bool replan_ = false;
  Rail* primary_ = nullptr;
  PortTable table_;
  RailReport report_;
};

}  // namespace weft::lane
