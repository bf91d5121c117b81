#include "plugin/ofi/completion_queue.hpp"

#include <algorithm>

#include "plugin/ofi/endpoint.hpp"

namespace weft::ofi {
namespace {

/// Indexed by Operation.
constexpr std::array<std::uint32_t, operation_count + 1> operation_flags = {
    FI_MSG | FI_SEND,         FI_TAGGED | FI_SEND,     FI_RMA | FI_READ, FI_RMA | FI_WRITE,
    FI_ATOMIC | FI_WRITE,     FI_ATOMIC | FI_READ,     FI_MSG | FI_RECV, FI_TAGGED | FI_RECV,
    FI_RMA | FI_REMOTE_WRITE, FI_RMA | FI_REMOTE_READ, FI_COLLECTIVE};

static_assert(sizeof(Receipt) == sizeof(fi_cq_tagged_entry) &&
              offsetof(Receipt, kind) == offsetof(fi_cq_tagged_entry, flags) &&
              offsetof(Receipt, length) == offsetof(fi_cq_tagged_entry, len) &&
              offsetof(Receipt, buffer) == offsetof(fi_cq_tagged_entry, buf) &&
              offsetof(Receipt, data) == offsetof(fi_cq_tagged_entry, data) &&
              offsetof(Receipt, tag) == offsetof(fi_cq_tagged_entry, tag));
static_assert(Receipt::Kind::sent == Receipt::Kind{FI_TAGGED | FI_SEND} &&
              Receipt::Kind::received == Receipt::Kind{FI_TAGGED | FI_RECV} &&
              Receipt::Kind::received_with_data ==
                  Receipt::Kind{FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA});

/// Each format is the one before with more fields.
template <typename Entry>
void fill_entry(Entry& entry, const Completion& completion) {
  entry.op_context = completion.context;
  if constexpr (requires { entry.flags; }) {
    entry.flags = operation_flags[static_cast<std::size_t>(completion.operation)] |
                  FI_REMOTE_CQ_DATA * completion.has_data | FI_MULTI_RECV * completion.released;
    if (completion.operation == Operation::remote_write && completion.by_atomic) [[unlikely]] {
      entry.flags ^= FI_RMA | FI_ATOMIC;
    }
    entry.len = completion.length;
  }
  if constexpr (requires { entry.data; }) {
    entry.buf = completion.buffer;
    entry.data = completion.data;
  }
  if constexpr (requires { entry.tag; }) entry.tag = completion.tag;
}

}  // namespace

template <typename Entry>
fi_ops_cq CompletionQueue::operations_for() {
  return {.size = sizeof(fi_ops_cq),
          .read = read<Entry>,
          .readfrom = call<&CompletionQueue::read_from<Entry>>,
          .readerr = call<&CompletionQueue::read_error>,
          .sread = call<&CompletionQueue::read_waiting<Entry>>,
          .sreadfrom = call<&CompletionQueue::read_waiting_from<Entry>>,
          .signal = call<&CompletionQueue::signal>,
          .strerror = call<&CompletionQueue::explain>};
}

CompletionQueue::CompletionQueue(Domain& domain, fi_cq_format format, void* context)
    : fid_cq{identity<CompletionQueue>(FI_CLASS_CQ, context)}, format_(format), domain_(domain) {
  const std::array by_format = {operations_for<fi_cq_entry>, operations_for<fi_cq_msg_entry>,
                                operations_for<fi_cq_data_entry>,
                                operations_for<fi_cq_tagged_entry>};
  operations_ = by_format.at(format - FI_CQ_FORMAT_CONTEXT)();
  ops = &operations_;
}

void CompletionQueue::attach(Endpoint& endpoint, Queues queues) {
  Waitable::attach(endpoint, queues);
  choose_path();
}

void CompletionQueue::detach(Endpoint& endpoint) {
  Waitable::detach(endpoint);
  choose_path();
}

void CompletionQueue::choose_path() {
  if (domain_->is_thread_safe()) return;
  const bool alone = sources().size() == 1 && backlog_.empty();
  weft::Endpoint* direct = alone ? sources().front().endpoint->direct_core() : nullptr;
  // With a collective endpoint, a thread that reads the event queue gets here: it must not write.
  if (direct == direct_) return;
  direct_ = direct;
  if (alone) direct_queues_ = sources().front().queues;
  if (format_ != FI_CQ_FORMAT_TAGGED) return;
  const bool takes_receipts = direct != nullptr && direct_queues_ == Queues::both;
  operations_.read = takes_receipts ? read_receipts : read<fi_cq_tagged_entry>;
}

void CompletionQueue::note_backlog() {
  has_backlog_.store(!backlog_.empty(), std::memory_order_release);
  choose_path();
}

bool CompletionQueue::is_ready() {
  const std::lock_guard lock(mutex_);
  return !backlog_.empty();
}

void CompletionQueue::add(const Completion& completion, fi_addr_t source, std::string cause) {
  const std::lock_guard lock(mutex_);
  backlog_.push_back({completion, source, std::move(cause)});
  note_backlog();
  wake();
}

template <typename Entry>
ssize_t CompletionQueue::read(fid_cq* handle, void* entries, std::size_t capacity) noexcept {
  auto& queue = object_of<CompletionQueue>(handle);
  if (queue.direct_ == nullptr) [[unlikely]] {
    return call<&CompletionQueue::read_under_locks<Entry>, ssize_t>(handle, entries, capacity);
  }
  return queue.read_core<Entry>(*queue.direct_, queue.direct_queues_, entries, capacity);
}

template <typename Entry>
ssize_t CompletionQueue::read_under_locks(void* entries, std::size_t capacity) {
  if (const auto lock = lock_sources(); sources().size() == 1) {
    const auto [endpoint, queues] = sources().front();
    const std::lock_guard endpoint_lock(endpoint->mutex());
    weft::Endpoint* core = endpoint->direct_core();
    if (core != nullptr && queues == Queues::both && !has_backlog_) {
      return read_core<Entry>(*core, queues, entries, capacity);
    }
  }
  return read_from<Entry>(entries, capacity, nullptr);
}

template <typename Entry>
inline ssize_t CompletionQueue::read_core(weft::Endpoint& core, Queues queues, void* entries,
                                          std::size_t capacity) noexcept {
  const std::size_t count = core.poll({batch_.data(), std::min(capacity, batch_.size())}, queues);
  for (std::size_t index = 0; index != count; ++index) {
    if (batch_[index].status != Status::ok) [[unlikely]] {
      return set_aside(index, count);
    }
    fill_entry(static_cast<Entry*>(entries)[index], batch_[index]);
  }
  return count == 0 ? -FI_EAGAIN : static_cast<ssize_t>(count);
}

ssize_t CompletionQueue::read_receipts(fid_cq* handle, void* entries,
                                       std::size_t capacity) noexcept {
  const std::size_t count = object_of<CompletionQueue>(handle).direct_->poll_receipts(
      {static_cast<Receipt*>(entries), capacity});
  if (static_cast<ssize_t>(count) > 0) [[likely]]
    return static_cast<ssize_t>(count);
  return count == 0 ? -FI_EAGAIN : read<fi_cq_tagged_entry>(handle, entries, capacity);
}

ssize_t CompletionQueue::set_aside(std::size_t delivered, std::size_t count) noexcept try {
  Endpoint& endpoint = *sources().front().endpoint;
  for (std::size_t index = delivered; index != count; ++index) endpoint.deliver(batch_[index]);
  return delivered != 0 ? static_cast<ssize_t>(delivered) : -FI_EAVAIL;
} catch (...) {
  return report_exception();
}

template <typename Entry>
ssize_t CompletionQueue::take(void* entries, std::size_t capacity, fi_addr_t* senders) {
  const std::lock_guard lock(mutex_);
  if (backlog_.empty()) return -FI_EAGAIN;
  if (backlog_.front().completion.status != Status::ok) return -FI_EAVAIL;
  std::size_t count = 0;
  for (; count != capacity && !backlog_.empty(); ++count, backlog_.pop_front()) {
    const Waiting& next = backlog_.front();
    if (next.completion.status != Status::ok) break;
    fill_entry(static_cast<Entry*>(entries)[count], next.completion);
    if (senders != nullptr) senders[count] = next.source;
  }
  note_backlog();
  return static_cast<ssize_t>(count);
}

template <typename Entry>
ssize_t CompletionQueue::read_from(void* entries, std::size_t capacity, fi_addr_t* senders) {
  progress();
  return take<Entry>(entries, capacity, senders);
}

template <typename Entry>
ssize_t CompletionQueue::read_waiting(void* entries, std::size_t capacity, const void* condition,
                                      int timeout) {
  return read_waiting_from<Entry>(entries, capacity, nullptr, condition, timeout);
}

// The condition is only a hint of how many entries the caller would like.
template <typename Entry>
ssize_t CompletionQueue::read_waiting_from(void* entries, std::size_t capacity, fi_addr_t* senders,
                                           const void*, int timeout) {
  const std::uint64_t heard = signals_heard_;
  ssize_t result = -FI_EAGAIN;
  wait_until(timeout, [&] {
    result = take<Entry>(entries, capacity, senders);
    if (result != -FI_EAGAIN) return true;
    const std::uint64_t given = signals_;
    if (given != heard) signals_heard_ = given;
    return given != heard;
  });
  return result;
}

ssize_t CompletionQueue::read_error(fi_cq_err_entry* entry, std::uint64_t) {
  const std::lock_guard lock(mutex_);
  const auto failed = std::ranges::find_if(
      backlog_, [](const Waiting& each) { return each.completion.status != Status::ok; });
  if (failed == backlog_.end()) return -FI_EAGAIN;
  const Status status = failed->completion.status;
  fill_entry(*entry, failed->completion);
  entry->olen = failed->completion.overflow;
  entry->err = status == Status::not_found ? FI_ENOMSG : error_code(status);
  entry->prov_errno = static_cast<int>(status);
  give_no_error_data(*entry);
  last_error_ = {status, std::move(failed->cause)};
  backlog_.erase(failed);
  note_backlog();
  return 1;
}

int CompletionQueue::signal() {
  ++signals_;
  if (can_sleep()) ring();
  return 0;
}

const char* CompletionQueue::explain(int status, const void*, char* buffer, std::size_t size) {
  const std::lock_guard lock(mutex_);
  return explain_error(last_error_, status, buffer, size);
}

}  // namespace weft::ofi
