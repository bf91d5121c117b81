#pragma once

#include <set>
#include <string>

namespace weft::tool {

struct Summary {
  std::string text;
  bool is_warning = false;  ///< The job succeeded, yet nothing shows that Weft carried it.
};

/// The folder in which a job's ranks leave their statistics.
class JobRecord {
 public:
  /// Uses the folder `chosen` or, if that is empty, one of its own until it is destroyed.
  JobRecord(std::string chosen, bool may_span_hosts);
  JobRecord(const JobRecord&) = delete;
  JobRecord& operator=(const JobRecord&) = delete;
  ~JobRecord();

  /// Empty if none could be made.
  const std::string& folder() const { return folder_; }

  /// One line on the files that have appeared since construction. `mpich_serves_node` says that
  /// the MPI is MPICH and keeps traffic within a node to itself.
  Summary summarise(bool succeeded, bool mpich_serves_node) const;

 private:
  std::string folder_;
  bool is_temporary_;
  std::set<std::string> earlier_files_;
};

}  // namespace weft::tool
