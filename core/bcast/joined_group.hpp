#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "core/cm/multicast.hpp"
#include "core/verbs/datagram_port.hpp"

namespace weft::bcast {

/// A datagram port's part in a multicast group: the membership, the attachment and the path.
///
/// After a rejoin the service thread renews the attachment, so a sleeping receiver needs no call.
/// The sender's own thread takes up the new path, since the old one must outlive its sends.
class JoinedGroup {
 public:
  static Result<std::unique_ptr<JoinedGroup>> attach(verbs::DatagramPort& queue,
                                                     std::unique_ptr<cm::Membership> membership);
  ~JoinedGroup();

  ibv_ah* path() const { return path_.get(); }
  bool has_moved() const { return has_moved_.load(std::memory_order_relaxed); }
  /// Takes up the new path. Call it while no send is under way.
  void follow();

 private:
  JoinedGroup(verbs::DatagramPort& queue, std::unique_ptr<cm::Membership> membership,
              verbs::AddressHandle path)
      : queue_(queue), membership_(std::move(membership)), path_(std::move(path)) {}
  void on_rejoin(const cm::Group& group);

  verbs::DatagramPort& queue_;
  std::unique_ptr<cm::Membership> membership_;
  verbs::AddressHandle path_;
  std::mutex mutex_;
  verbs::AddressHandle next_path_;
  std::atomic<bool> has_moved_ = false;
};

}  // namespace weft::bcast
