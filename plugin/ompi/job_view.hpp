#pragma once

#include "weft/monitor.hpp"

namespace weft::ompi {

/// The job in MPI's terms, for `weft status`.
class MpiJobView final : public JobView {
 public:
  std::vector<Member> members() override;
  std::vector<Communicator> communicators() override;
  Tag explain(std::uint64_t tag, std::uint64_t ignore) override;
  Collectives collectives() override;
  bool is_finalizing() override;
};

}  // namespace weft::ompi
