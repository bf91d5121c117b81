// Asynchronous events.
#include "plugin/softhca/verbs/operations.hpp"

namespace weft::soft {
namespace {

enum class Subject { device, port, queue_pair, completion_queue, shared_receive_queue };

Subject subject_of(ibv_event_type type) {
  switch (type) {
    case IBV_EVENT_DEVICE_FATAL:
      return Subject::device;
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_GID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
    case IBV_EVENT_CLIENT_REREGISTER:
      return Subject::port;
    case IBV_EVENT_CQ_ERR:
      return Subject::completion_queue;
    case IBV_EVENT_SRQ_LIMIT_REACHED:
      return Subject::shared_receive_queue;
    default:
      return Subject::queue_pair;
  }
}

struct EventObject {
  const void* address = nullptr;
  ibv_context* context = nullptr;
  std::uint32_t* unacknowledged = nullptr;
};

template <typename Object>
EventObject event_object(Object* object) {
  return {object, object->context, &object->unacknowledged_events};
}

EventObject object_of(const ibv_async_event& event) {
  switch (subject_of(event.event_type)) {
    case Subject::queue_pair:
      return event_object(static_cast<QueuePair*>(event.element.qp));
    case Subject::completion_queue:
      return event_object(static_cast<CompletionQueue*>(event.element.cq));
    case Subject::shared_receive_queue:
      return event_object(static_cast<SharedReceiveQueue*>(event.element.srq));
    default:
      return {};
  }
}

void report_broken_queue(Context& context, CompletionQueue* queue) {
  explain("a CQ of %d entries was overrun or put in error; its QPs fail with it", queue->cqe);
  context.events.push({{.cq = queue}, IBV_EVENT_CQ_ERR});
  for (const auto& entry : context.queue_pairs) {
    const QueuePair& user = *entry.second;
    if (user.send_cq != queue && user.recv_cq != queue) continue;
    fail_queue_pair(*user.record, user.qp_num, IBV_EVENT_QP_FATAL);
  }
}

void route_event(Context& context, const AsyncEvent& event) {
  switch (subject_of(event.type)) {
    case Subject::device:
    case Subject::port:
      return context.events.push({{.port_num = static_cast<int>(event.subject)}, event.type});
    case Subject::queue_pair:
      if (auto found = context.queue_pairs.find(event.subject);
          found != context.queue_pairs.end()) {
        context.events.push({{.qp = found->second}, event.type});
      }
      return;
    case Subject::completion_queue:
      for (CompletionQueue* queue : context.completion_queues) {
        if (queue->ring.offset == event.subject) report_broken_queue(context, queue);
      }
      return;
    case Subject::shared_receive_queue:
      for (SharedReceiveQueue* queue : context.shared_receive_queues) {
        if (queue->queue.ring.offset != event.subject) continue;
        context.events.push({{.srq = queue}, event.type});
      }
  }
}

}  // namespace

void route_async_events(Driver& driver) {
  Process& process = *driver.process;
  for (; process.events_taken != process.events_raised; ++process.events_taken) {
    const AsyncEvent event = process.events[process.events_taken % Process::event_capacity];
    driver.has_port_news |= subject_of(event.type) == Subject::port;
    for (Context* context : driver.contexts) {
      if (context->device_index == event.device) route_event(*context, event);
    }
  }
}

void settle_events(Call& call, const void* object, const std::uint32_t& unacknowledged) {
  // An event still in the fabric could otherwise reach the next object at the same place.
  route_async_events(call.driver);
  call.context.events.discard(
      [&](const ibv_async_event& event) { return object_of(event).address == object; });
  await_acknowledgement(call.lock, unacknowledged);
}

void await_acknowledgement(std::unique_lock<std::mutex>& lock, const std::uint32_t& events) {
  if (events != 0) explain("destroying an object waits until its events are acknowledged");
  while (events != 0) {
    lock.unlock();
    usleep(1000);
    lock.lock();
  }
}

}  // namespace weft::soft

using namespace weft::soft;

int ibv_get_async_event(ibv_context* context, ibv_async_event* result) {
  Call call(context, Call::teardown);
  if (call.error != 0) return Failure{call.error}.minus_one();
  const std::optional<ibv_async_event> event = call.context.events.pop(call.lock);
  if (!event) return -1;
  *result = *event;
  if (const EventObject object = object_of(*event); object.address != nullptr) {
    ++*object.unacknowledged;
  }
  return 0;
}

void ibv_ack_async_event(ibv_async_event* event) {
  const EventObject object = object_of(*event);
  if (object.address == nullptr) return;
  const Call call(object.context, Call::teardown);
  --*object.unacknowledged;
}
