// How two endpoints come to map each other's segment. One asks; the other checks the asker's
// user and cookie, and offers its segment; the first checks that in turn and offers its own.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>

#include "core/base/file_limit.hpp"
#include "core/base/identity.hpp"
#include "core/base/log.hpp"
#include "core/lane/shm_lane.hpp"

namespace weft::lane {
namespace {

constexpr int segment_seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
constexpr int greetings_per_turn = 1024;

bool worth_retrying(int error) {
  return error == EAGAIN || error == ENOBUFS || error == ETOOMANYREFS || error == EINTR;
}

}  // namespace

ShmLane::ShmLane(const EndpointAddress& self, const Settings& settings, Statistics& statistics)
    : self_(self), settings_(settings), statistics_(statistics) {
  for (std::uint16_t buffer = shm::pool_buffers; buffer-- > 0;) free_buffers_.push_back(buffer);
}

ShmLane::~ShmLane() {
  if (segment_ != nullptr) segment_->closed.store(true);
}

Result<std::unique_ptr<ShmLane>> ShmLane::open(const EndpointAddress& self,
                                               const Settings& settings, Statistics& statistics) {
  std::unique_ptr<ShmLane> lane(new ShmLane(self, settings, statistics));
  if (auto created = lane->create_segment(); !created) return fail(created);
  auto socket = shm::Socket::open(self.endpoint);
  if (!socket) return fail(socket);
  lane->socket_ = std::move(*socket);
  return lane;
}

Result<> ShmLane::create_segment() {
  if (auto fits = check_file_limit(sizeof(shm::Segment), "shared memory"); !fits) return fits;
  memory_ = Descriptor(::memfd_create("weft-shm", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!memory_ || ::ftruncate(memory_.get(), sizeof(shm::Segment)) != 0 ||
      ::fcntl(memory_.get(), F_ADD_SEALS, segment_seals) != 0) {
    return fail_errno(errno, "cannot create shared memory with memfd_create");
  }
  auto mapping = Mapping::shared(memory_.get(), sizeof(shm::Segment));
  if (!mapping) return fail(mapping);
  mapping_ = std::move(*mapping);
  segment_ = reinterpret_cast<shm::Segment*>(mapping_.data());
  return {};
}

ShmLink& ShmLane::link_to(const EndpointAddress& peer) {
  auto [found, is_new] = links_.try_emplace(peer.endpoint);
  ShmLink& link = found->second;
  if (!is_new) return link;
  link.address = peer;
  link.gauge = CopyGauge(std::chrono::nanoseconds(settings_.single_copy_cost));
  link.inbound_ring = std::find(by_ring_.begin(), by_ring_.end(), nullptr) - by_ring_.begin();
  if (link.inbound_ring == shm::max_rings) {
    link.state = ShmLink::State::ended;
    refuse(peer, ENOSPC);
    report(link, ShmEvent::Kind::unattachable,
           fmt::format("{} endpoints are attached already", shm::max_rings));
    return link;
  }
  by_ring_.resize(std::max<std::size_t>(by_ring_.size(), link.inbound_ring + 1));
  by_ring_[link.inbound_ring] = &link;
  attaching_.push_back(&link);
  return link;
}

ShmLink& ShmLane::attach(const EndpointAddress& peer) {
  ShmLink& link = link_to(peer);
  advance(link);
  return link;
}

void ShmLane::end(ShmLink& link) {
  if (std::exchange(link.state, ShmLink::State::ended) == ShmLink::State::ended) return;
  std::erase(polled_, &link);
  std::erase(attaching_, &link);
  link.polled = link.can_copy = false;
  // A peer that lives on may still touch its ring and read its loans.
  if (!is_gone(link)) {
    segment_->controls[link.inbound_ring].abandoned.store(true);
    return refuse(link.address, ECONNRESET);
  }
  release_ring(link);
}

bool ShmLane::forget(ShmLink& link) {
  if (link.inbound_ring < by_ring_.size() && by_ring_[link.inbound_ring] == &link) {
    if (!is_gone(link)) return false;
    release_ring(link);
  }
  std::ranges::replace(last_readers_, &link, nullptr);
  std::erase_if(events_, [&](const ShmEvent& event) { return event.link == &link; });
  links_.erase(std::uint64_t{link.address.endpoint});
  return true;
}

void ShmLane::release_ring(ShmLink& link) {
  while (!link.loans.empty()) free_buffers_.push_back(link.loans.pop().buffer);
  for (shm::Cell& cell : segment_->ring(link.inbound_ring)) cell.stamp.store(0);
  segment_->controls[link.inbound_ring].consumed.store(0);
  segment_->controls[link.inbound_ring].watched.store(false);
  segment_->controls[link.inbound_ring].can_copy.store(false);
  segment_->controls[link.inbound_ring].abandoned.store(false);
  segment_->controls[link.inbound_ring].writing_epoch.store(0);
  by_ring_[link.inbound_ring] = nullptr;
  link.segment = nullptr;
  link.mapping = {};
}

void ShmLane::report(ShmLink& link, ShmEvent::Kind kind, std::string reason) {
  events_.push_back({&link, kind, std::move(reason)});
}

bool ShmLane::is_gone(const ShmLink& link) const {
  if (link.segment != nullptr && link.segment->closed.load()) return true;
  // A forked child keeps the socket open, and a zombie its process id.
  return !socket_.exists(link.address.endpoint) || has_ended(link.process);
}

void ShmLane::refuse(const EndpointAddress& peer, int error) {
  socket_.greet(
      peer.endpoint,
      {.sender = self_, .cookie = peer.cookie, .refusal = static_cast<std::uint32_t>(error)}, -1);
}

int ShmLane::greet(ShmLink& link) {
  const bool offers = link.state == ShmLink::State::offering;
  const int error = socket_.greet(link.address.endpoint,
                                  {.sender = self_,
                                   .cookie = link.address.cookie,
                                   .cookie_place = reinterpret_cast<std::uintptr_t>(&self_.cookie),
                                   .ring = link.inbound_ring},
                                  offers ? memory_.get() : -1);
  if (error == 0) link.state = offers ? ShmLink::State::offered : ShmLink::State::requested;
  return error;
}

void ShmLane::advance(ShmLink& link) {
  using State = ShmLink::State;
  if (link.state == State::requesting || link.state == State::offering) {
    const int error = greet(link);
    if (error != 0 && !worth_retrying(error)) {
      std::erase(attaching_, &link);
      return report(link, ShmEvent::Kind::unattachable,
                    error == ECONNREFUSED
                        ? "its endpoint is closed, or it is in another network namespace "
                          "although FI_WEFT_NODE_ID is the same"
                        : describe_errno(error));
    }
  }
  if (link.state != State::offered || link.segment == nullptr) return;
  link.state = State::attached;
  std::erase(attaching_, &link);
  flag_own(link.inbound_ring);
  report(link, ShmEvent::Kind::attached, {});
}

void ShmLane::serve_socket() {
  for (int i = 0; i < greetings_per_turn; ++i) {
    auto received = socket_.receive();
    if (!received) return;
    statistics_.dropped_malformed += received->invalid ? 1 : 0;
    if (received->greeting) on_greeting(*received);
  }
}

void ShmLane::on_refusal(ShmLink& link, int error) {
  const bool attached = link.state == ShmLink::State::attached;
  if (attached && error == ECONNRESET) return report(link, ShmEvent::Kind::gone, given_up);
  report(link, attached ? ShmEvent::Kind::broken : ShmEvent::Kind::unattachable,
         fmt::format("it refuses shared memory: {}{}", describe_errno(error),
                     error == EMFILE ? "; raise its `ulimit -n`" : ""));
}

void ShmLane::on_greeting(shm::Socket::Received& received) {
  using State = ShmLink::State;
  const shm::Greeting greeting = received.greeting.value_or(shm::Greeting{});
  const bool invited = greeting.cookie == self_.cookie;
  if (!invited || (received.user != ::getuid() && greeting.refusal == 0)) {
    ++statistics_.dropped_stranger;
    if (invited) refuse(greeting.sender, EACCES);
    return;
  }
  if (greeting.refusal != 0) {
    const auto found = links_.find(greeting.sender.endpoint);
    if (found == links_.end() || found->second.state == State::ended) return;
    return on_refusal(found->second, static_cast<int>(greeting.refusal));
  }

  ShmLink& link = link_to(greeting.sender);
  if (link.state == State::ended) return refuse(greeting.sender, ECONNRESET);
  if (link.state == State::attached) return;
  link.process = received.process;
  if (received.lost_segment) {
    refuse(greeting.sender, EMFILE);
    return report(link, ShmEvent::Kind::unattachable,
                  "this process is out of file descriptors; raise `ulimit -n`");
  }
  if (received.segment && link.segment == nullptr) {
    if (auto mapped = map_segment(link, received); !mapped) {
      return report(link, ShmEvent::Kind::unattachable, mapped.error().message);
    }
    probe_single_copy(link, greeting.cookie_place);
  }
  if (link.state != State::offered) link.state = State::offering;
  advance(link);
}

Result<> ShmLane::map_segment(ShmLink& link, const shm::Socket::Received& received) {
  // Unless it is sealed, the peer could shrink the file and make this process fault.
  struct stat file {};
  const int seals = ::fcntl(received.segment.get(), F_GET_SEALS);
  if (seals < 0 || (seals & segment_seals) != segment_seals ||
      ::fstat(received.segment.get(), &file) != 0 || file.st_size != sizeof(shm::Segment)) {
    ++statistics_.dropped_malformed;
    return fail(Status::protocol_error, "it offered something that is not a Weft segment");
  }
  auto mapping = Mapping::shared(received.segment.get(), sizeof(shm::Segment));
  if (!mapping) return fail(mapping);
  link.mapping = std::move(*mapping);
  link.segment = reinterpret_cast<shm::Segment*>(link.mapping.data());
  link.outbound_ring = received.greeting.value_or(shm::Greeting{}).ring;
  link.writer = {link.segment->ring(link.outbound_ring),
                 link.segment->controls[link.outbound_ring]};
  link.reader = {segment_->ring(link.inbound_ring), segment_->controls[link.inbound_ring],
                 *link.segment};
  return {};
}

void ShmLane::probe_single_copy(ShmLink& link, std::uint64_t cookie_place) {
  if (!settings_.single_copy) return;
  std::uint64_t cookie = 0;
  const bool copied = copy_from(link, &cookie, cookie_place, sizeof cookie);
  const int error = copied ? ESRCH : errno;
  link.set_can_copy(copied && cookie == link.address.cookie);
  if (link.can_copy || is_gone(link)) return;
  give_up_single_copy(link, error);
}

void ShmLane::give_up_single_copy(ShmLink& link, int error) {
  link.set_can_copy(false);
  fall_back("single_copy",
            fmt::format("process_vm_readv is denied ({}), so large messages within a node are "
                        "copied twice. Allow it (kernel.yama.ptrace_scope=0; in containers, "
                        "CAP_SYS_PTRACE and one PID namespace), or set FI_WEFT_SINGLE_COPY=off",
                        describe_errno(error)));
}

}  // namespace weft::lane
