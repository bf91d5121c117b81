#include <utility>
#include <vector>

#include "plugin/ompi/coll/messenger.hpp"
#include "plugin/ompi/communicator.hpp"
#include "plugin/ompi/process.hpp"

namespace weft::ompi {
namespace {

class EndpointMessenger final : public CommunicatorMessenger {
 public:
  EndpointMessenger(MPI_Comm communicator, int tag)
      : CommunicatorMessenger(communicator, tag), ranks_(Communicator::of(communicator)) {}

  void send(std::uint32_t member, std::span<const std::byte> bytes) override {
    Endpoint& endpoint = Process::get().endpoint();
    const Envelope to = ranks_.to(static_cast<int>(member), tag_);
    if (bytes.size() <= max_inject_size &&
        endpoint.inject(to.peer, bytes.data(), bytes.size(), to.tag, to.sender) == Status::ok) {
      return;
    }
    start(member, std::nullopt, [&](void* context) {
      return endpoint.send_tagged(bytes.data(), bytes.size(), to.peer, to.tag, to.sender, context);
    });
  }

  void receive(std::uint32_t member, std::span<std::byte> bytes) override {
    const Envelope from = ranks_.from(static_cast<int>(member), tag_);
    start(member, bytes.size(), [&](void* context) {
      return Process::get().endpoint().receive_tagged(bytes.data(), bytes.size(), 0, from.peer,
                                                      from.tag, context);
    });
  }

  Outcome test() override {
    for (; started_ != 0; --started_) {
      const Operation& operation = *operations_[started_ - 1];
      if (!operation.waiter.has_ended()) return first_failure();
      if (operation.status() != Status::ok)
        return failure_ = {operation.status(), operation.member};
    }
    return {};
  }

  // The endpoint still ends them, so they are never freed.
  void abandon() override {
    for (auto& operation : std::span(operations_).first(std::exchange(started_, 0))) {
      Process::get().endpoint().cancel(operation.release()->waiter.context());
    }
    operations_.clear();
  }

  void progress() override { Process::get().progress_in_turn(++rounds_); }

  int error() override {
    if (failure_.status == Status::ok || failure_.status == Status::truncated) return MPI_SUCCESS;
    return ranks_.error_code(failure_.status, static_cast<int>(failure_.member));
  }

 private:
  struct Operation {
    Status status() const {
      return waiter.status == Status::ok && expected && waiter.length != expected
                 ? Status::truncated
                 : waiter.status;
    }

    Waiter waiter;
    std::uint32_t member = 0;
    std::optional<std::size_t> expected;  ///< For a receive.
  };

  template <typename Start>
  void start(std::uint32_t member, std::optional<std::size_t> expected, Start begin) {
    if (started_ == operations_.size()) operations_.push_back(std::make_unique<Operation>());
    Operation& operation = *operations_[started_++];
    operation.member = member;
    operation.expected = expected;
    operation.waiter.start(begin);
  }

  /// The operation that is waited for may depend on one that has failed.
  Outcome first_failure() {
    for (const auto& operation : std::span(operations_).first(started_ - 1)) {
      if (operation->waiter.has_ended() && operation->status() != Status::ok) {
        return failure_ = {operation->status(), operation->member};
      }
    }
    return {Status::again};
  }

  Communicator& ranks_;
  std::vector<std::unique_ptr<Operation>> operations_;
  std::size_t started_ = 0;
  Outcome failure_;
  unsigned rounds_ = 0;
};

}  // namespace

std::unique_ptr<CommunicatorMessenger> make_endpoint_messenger(MPI_Comm communicator, int tag) {
  return std::make_unique<EndpointMessenger>(communicator, tag);
}

}  // namespace weft::ompi
