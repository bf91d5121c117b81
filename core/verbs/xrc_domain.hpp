#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>
#include <string>

#include "core/base/descriptor.hpp"
#include "core/verbs/device.hpp"

namespace weft::verbs {

/// The file whose inode names a job's XRC domains on this node. Only this user can open it.
class JobAnchor {
 public:
  /// Prefers an entry of the launcher daemon in /proc, which leaves nothing behind.
  static Result<JobAnchor> open();

  JobAnchor() = default;
  JobAnchor(JobAnchor&&) noexcept = default;
  JobAnchor& operator=(JobAnchor&&) noexcept = default;
  ~JobAnchor();

  int descriptor() const { return file_.get(); }
  /// Equal exactly for processes that hold the same inode.
  std::uint64_t identity() const;

 private:
  // Stays open because /proc gives an entry a new inode once nobody holds it.
  Descriptor file_;
  std::string path_to_remove_;
};

/// XRC receive QPs and SRQs of one domain reach each other, across processes.
class XrcDomain {
 public:
  static Result<XrcDomain> create_private(const Device& device);
  /// The domain that the processes of this job share on this node and device.
  static Result<XrcDomain> open_for_job(const Device& device);

  ibv_xrcd* get() const { return domain_.get(); }
  /// Equal exactly for the processes that share a domain on each device that they both use. Zero
  /// only if there is no domain.
  std::uint64_t job_id() const { return id_; }

 private:
  static Result<XrcDomain> open(const Device& device, JobAnchor anchor, std::uint64_t id);
  static void close(ibv_xrcd* domain);

  JobAnchor anchor_;
  Handle<ibv_xrcd, close> domain_;
  std::uint64_t id_ = 0;
};

}  // namespace weft::verbs
