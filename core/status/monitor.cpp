// Answers on the status socket and to inquiries. A question that takes time gets a thread.
#include "weft/monitor.hpp"

#include <future>
#include <map>

#include "core/base/identity.hpp"
#include "core/base/log.hpp"
#include "core/base/port_counters.hpp"
#include "core/status/checkpoints.hpp"
#include "core/status/gatherer.hpp"
#include "core/status/observer.hpp"

namespace weft {

using status::Json;

class Monitor::Impl final : private msg::Worker::Watcher {
 public:
  Impl(Endpoint& endpoint, AddressTable& addresses, JobView* view)
      : endpoint_(endpoint.impl()),
        address_(*lane::decode(endpoint.address())),
        addresses_(addresses.impl()),
        view_(view),
        inquiry_watch_(-1, [this] { answer_inquiries(); }) {
    msg::visit(endpoint_, [&](msg::Worker& worker) {
      observer_.emplace(worker, view);
      worker.set_watcher(this);
    });
    auto server = status::LocalServer::open(status::socket_of(address_.endpoint),
                                            std::bind_front(&Impl::on_request, this));
    if (server) {
      server_ = std::move(*server);
    } else {
      fall_back("status", "`weft status` cannot see some ranks: " + server.error().message);
    }
    if (!status::Checkpoint::is_wanted()) return;
    // Reading them takes a command to the device for each, so one rank of a node does it.
    if (local_rank().value_or(0) == 0) {
      for (const RailStatistics& rail : endpoint.rails().rails) watch_port_errors(rail.port);
    }
    checkpoint_.emplace(
        [this] { return observe([&] { return observer_->statistics(Clock::now()); }); });
  }

  ~Impl() {
    stop_ = true;
    checkpoint_.reset();
    server_.reset();
    msg::visit(endpoint_, [&](msg::Worker& worker) {
      observer_->statistics(Clock::now());  // It leaves the elapsed time with the endpoint.
      worker.set_watcher(nullptr);
    });
    inquiry_watch_.stop();
    questions_.clear();
  }

  bool is_inherited() const { return generation_ != service::process_generation(); }

 private:
  static constexpr std::size_t most_questions = 8;

  struct Inquiry {
    lane::EndpointAddress inquirer;
    Duration patience;
  };

  static Duration patience_of(std::uint64_t milliseconds) {
    return std::chrono::milliseconds(std::clamp<std::uint64_t>(milliseconds, 10, 3'600'000));
  }

  template <typename Read>
  std::invoke_result_t<Read> observe(Read read) {
    std::invoke_result_t<Read> result;
    msg::intervene(endpoint_, [&](msg::Worker&) { result = read(); });
    return result;
  }

  void on_poll(Time now, std::uint64_t fruitless_polls) override {
    observer_->on_poll(now, fruitless_polls);
  }

  // The thread is started by the service thread, so that it inherits that one's blocked signals.
  void on_inquiry(const lane::EndpointAddress& inquirer, std::uint64_t patience_ms) override {
    const std::lock_guard lock(inquiries_mutex_);
    inquiries_.push_back({inquirer, patience_of(patience_ms)});
    inquiry_watch_.wake_at(Clock::now());
  }

  void answer_inquiries() {
    std::unique_lock lock(inquiries_mutex_);
    const std::vector<Inquiry> inquiries = std::exchange(inquiries_, {});
    lock.unlock();
    for (const Inquiry& inquiry : inquiries) {
      take_question([this, inquiry] {
        status::Gatherer(address_.node, inquiry.patience, stop_).answer(inquiry.inquirer);
      });
    }
  }

  void on_request(Descriptor client, const std::string& request) {
    if (request == status::identify_request) {
      status::send_all(client, status::text_of(identify()));
    } else if (request == status::describe_request) {
      status::send_all(client,
                       status::text_of(observe([&] { return observer_->describe(Clock::now()); })));
    } else if (request.starts_with(status::gather_request)) {
      const Duration patience =
          patience_of(std::strtoull(&request[status::gather_request.size()], nullptr, 10));
      take_question([this, patience, client = std::move(client)]() mutable {
        status::Gatherer gatherer(address_.node, patience, stop_);
        status::send_all(client, status::text_of(gather(gatherer)), patience);
        client = {};  // Closing the gatherer's endpoint may take a while.
      });
    }
  }

  /// On the service thread. The asker hears nothing of one that is dropped, or that throws.
  template <typename Question>
  void take_question(Question question) {
    questions_.remove_if([](const std::future<void>& each) {
      return each.wait_for(Duration{}) == std::future_status::ready;
    });
    if (questions_.size() < most_questions && !stop_)
      questions_.push_back(std::async(std::launch::async, std::move(question)));
  }

  Json identify() const {
    const std::string name = job_name();
    return {{"job", name.empty() ? fmt::format("job-{:08x}", job_identity() >> 32) : name},
            {"rank", job_rank().value_or(0)},
            {"ranks", job_size().value_or(0)},
            {"pid", ::getpid()},
            {"statistics", process_settings()->stats},
            {"knows", view_ != nullptr ? UINT32_MAX : addresses_.all().size()}};
  }

  Json gather(status::Gatherer& gatherer) const {
    std::map<std::string, JobView::Member> named;
    std::vector<lane::EndpointAddress> members;
    if (view_ == nullptr) {
      members = addresses_.all();
    } else {
      for (JobView::Member& member : view_->members()) {
        const std::string id =
            endpoint_text(members.emplace_back(lane::decode(member.address).value()).endpoint);
        named[id] = std::move(member);
      }
    }
    if (std::ranges::count(members, address_.endpoint, &lane::EndpointAddress::endpoint) == 0)
      members.push_back(address_);
    Json gathered = gatherer.gather(members);
    for (Json& silent : gathered["silent"]) {
      const auto member = named.find(silent["endpoint"]);
      if (member != named.end())
        silent.update({{"rank", member->second.rank}, {"node", member->second.node}});
    }
    return gathered;
  }

  Endpoint::Impl& endpoint_;
  const lane::EndpointAddress address_;
  AddressTable::Impl& addresses_;
  JobView* view_;
  const std::uint64_t generation_ = service::process_generation();
  std::optional<status::Observer> observer_;
  std::atomic<bool> stop_{false};
  std::mutex inquiries_mutex_;
  std::vector<Inquiry> inquiries_;
  std::list<std::future<void>> questions_;
  service::Watch inquiry_watch_;
  std::unique_ptr<status::LocalServer> server_;
  std::optional<status::Checkpoint> checkpoint_;
};

Monitor::Monitor(Endpoint& endpoint, AddressTable& addresses, JobView* view)
    : impl_(process_settings() ? std::make_unique<Impl>(endpoint, addresses, view) : nullptr) {}

Monitor::~Monitor() {
  if (impl_ && impl_->is_inherited()) std::ignore = impl_.release();
}

}  // namespace weft
