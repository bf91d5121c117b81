// Bruck's allgather. A member holds the addresses from its own onwards. In each round it sends
// all it has to the member that far behind, and appends as many from the member that far ahead.
#include <algorithm>

#include "core/base/error.hpp"
#include "weft/broadcast.hpp"

namespace weft {

class AddressExchange::Impl {
 public:
  explicit Impl(const ExchangeOptions& options)
      : endpoint_(*options.endpoint),
        self_(options.self),
        tag_(options.tag),
        addresses_(options.members.size()) {
    addresses_[0] = options.address;
    const std::size_t size = addresses_.size();
    for (std::size_t distance = 1; distance < size; distance *= 2) {
      const std::size_t bytes = std::min(distance, size - distance) * sizeof(Address);
      steps_.push_back(
          {true, options.members[(self_ + size - distance) % size], {&addresses_[0], bytes}});
      steps_.push_back(
          {false, options.members[(self_ + distance) % size], {&addresses_[distance], bytes}});
    }
  }

  bool take(const Completion& completion) {
    const auto step =
        std::ranges::find(steps_, completion.context, [](Step& each) -> void* { return &each; });
    if (step == steps_.end()) return false;
    const bool is_short = !step->sends && completion.length != step->segment.iov_len;
    end(*step,
        completion.status == Status::ok && is_short ? Status::protocol_error : completion.status);
    start_steps();
    return true;
  }

  bool done() {
    start_steps();
    return ended_ == steps_.size();
  }

  Result<std::vector<Address>> result() const {
    if (ended_ != steps_.size()) return fail(Status::invalid_state, "the exchange is not done yet");
    if (!outcome_) return fail(outcome_);
    if (std::ranges::count(addresses_, Address{}) != 0) {
      return fail(Status::peer_failed, "a member failed before it gave its address");
    }
    std::vector<Address> ordered = addresses_;
    std::rotate(ordered.begin(), ordered.end() - static_cast<std::ptrdiff_t>(self_), ordered.end());
    return ordered;
  }

 private:
  struct Step {
    bool sends = false;
    PeerId peer = any_peer;
    iovec segment{};
    bool ended = false;
  };

  // After a failure the rounds go on with blank addresses, so that no other member is left waiting.
  void start_steps() {
    for (; started_ < steps_.size(); ++started_) {
      Step& step = steps_[started_];
      if (step.sends && started_ > 0 && !steps_[started_ - 1].ended) return;
      const Segments segments(&step.segment, 1);
      constexpr Flags flags = Flags::tagged | Flags::report;
      const Status status = step.sends ? endpoint_.send({.peer = step.peer,
                                                         .segments = segments,
                                                         .tag = tag_,
                                                         .context = &step,
                                                         .flags = flags})
                                       : endpoint_.receive({.peer = step.peer,
                                                            .segments = segments,
                                                            .tag = tag_,
                                                            .context = &step,
                                                            .flags = flags});
      if (status == Status::again) return;
      if (status != Status::ok) end(step, status);
    }
  }

  void end(Step& step, Status status) {
    step.ended = true;
    ++ended_;
    if (status == Status::ok || !outcome_) return;
    const std::string failure = endpoint_.failure(step.peer);
    outcome_ = fail(status, "cannot exchange addresses with peer {}: {}", step.peer,
                    failure.empty() ? to_string(status) : failure);
  }

  Endpoint& endpoint_;
  std::size_t self_;
  std::uint64_t tag_;
  std::vector<Address> addresses_;
  std::vector<Step> steps_;
  std::size_t started_ = 0;
  std::size_t ended_ = 0;
  Result<> outcome_;
};

Result<AddressExchange> AddressExchange::start(const ExchangeOptions& options) {
  if (options.endpoint == nullptr || options.self >= options.members.size()) {
    return fail(Status::invalid_argument,
                "an address exchange needs an endpoint and this member's index in the list");
  }
  AddressExchange exchange(std::make_unique<Impl>(options));
  exchange.done();
  return exchange;
}

AddressExchange::AddressExchange(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
AddressExchange::AddressExchange(AddressExchange&& other) noexcept = default;
AddressExchange& AddressExchange::operator=(AddressExchange&& other) noexcept = default;
AddressExchange::~AddressExchange() = default;

bool AddressExchange::take(const Completion& completion) noexcept {
  return impl_->take(completion);
}
bool AddressExchange::done() noexcept { return impl_->done(); }
Result<std::vector<Address>> AddressExchange::result() const { return impl_->result(); }

}  // namespace weft
