#include "core/cm/id_queues.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "core/verbs/xrc_domain.hpp"

namespace weft::cm {
namespace {

template <typename Object>
std::shared_ptr<Object> borrowed(Object* object) {
  return {std::shared_ptr<void>(), object};
}

Result<std::shared_ptr<ibv_cq>> given_or_new_queue(const verbs::Device& device, ibv_cq* given,
                                                   std::uint32_t depth, ibv_comp_channel* channel) {
  if (given != nullptr) return borrowed(given);
  auto made = verbs::CompletionQueue::create_on(device, std::max(depth, 1U), channel);
  if (!made) return fail(made);
  const auto owner = std::make_shared<verbs::CompletionQueue>(std::move(*made));
  return std::shared_ptr<ibv_cq>(owner, owner->get());
}

/// The process's one XRC domain on a device, for as long as anything uses it.
Result<std::shared_ptr<ibv_xrcd>> device_xrc_domain(const std::shared_ptr<verbs::Device>& device) {
  static std::mutex mutex;
  static auto& domains = *new std::map<std::string, std::weak_ptr<ibv_xrcd>>;
  const std::lock_guard lock(mutex);
  if (auto known = domains[device->name()].lock()) return known;
  auto made = verbs::XrcDomain::create_private(*device);
  if (!made) return fail(made);
  const auto owner = std::make_shared<std::pair<std::shared_ptr<verbs::Device>, verbs::XrcDomain>>(
      device, std::move(*made));
  std::shared_ptr<ibv_xrcd> domain(owner, owner->second.get());
  domains[device->name()] = domain;
  return domain;
}

template <typename... Objects>
Result<> check_device(const verbs::Device& device, const Objects*... objects) {
  if (((objects == nullptr || objects->context == device.context()) && ...)) return {};
  return fail(
      Status::invalid_argument,
      "a verbs object in the options was not made on the id's context of {}; use Id::device",
      device.name());
}

}  // namespace

ibv_pd* IdQueues::protection_domain() const {
  if (qp_ && type_ != QpType::xrc_receive) return qp_->protection_domain;
  return srq_ ? srq_->protection_domain : nullptr;
}

ibv_cq* IdQueues::receive_completions() const {
  if (qp_ && qp_->receive_completions) return qp_->receive_completions.get();
  return srq_ ? srq_->completions.get() : nullptr;
}

ibv_pd* IdQueues::choose_protection_domain(const verbs::Device& device, ibv_pd* given) const {
  if (given != nullptr) return given;
  return protection_domain() != nullptr ? protection_domain() : device.protection_domain();
}

Result<std::shared_ptr<ibv_xrcd>> IdQueues::choose_xrc_domain(const DevicePointer& device,
                                                              ibv_xrcd* given) const {
  if (type_ != QpType::xrc_receive) return nullptr;
  auto in_use = qp_ ? qp_->xrc_domain : srq_ ? srq_->xrc_domain : nullptr;
  if (in_use && given != nullptr && given != in_use.get()) {
    return fail(Status::invalid_argument,
                "an id's XRC receive QP and SRQ need the same XRC domain");
  }
  if (in_use) return in_use;
  if (given != nullptr) return borrowed(given);
  return device_xrc_domain(device);
}

Result<> IdQueues::supply_completion_queues(Qp& qp, const verbs::Device& device,
                                            const QpOptions& options) const {
  if (type_ == QpType::xrc_receive) return {};
  auto made = verbs::move_into(
      qp.send_completions, given_or_new_queue(device, options.send_completions, options.send_depth,
                                              options.completion_channel));
  if (!made || type_ == QpType::xrc_send) return made;
  qp.srq = srq_;
  if (srq_ && options.receive_completions == nullptr) {
    qp.receive_completions = srq_->completions;
    return {};
  }
  return verbs::move_into(qp.receive_completions,
                          given_or_new_queue(device, options.receive_completions,
                                             options.receive_depth, options.completion_channel));
}

Result<> IdQueues::create_qp(const DevicePointer& device, const QpOptions& options) {
  if (qp_) return fail(Status::invalid_state, "the id already has a QP");
  auto qp = std::make_unique<Qp>();
  qp->protection_domain = choose_protection_domain(*device, options.protection_domain);
  auto done =
      check_device(*device, options.protection_domain, options.xrc_domain, options.send_completions,
                   options.receive_completions, options.completion_channel);
  if (done) done = verbs::move_into(qp->xrc_domain, choose_xrc_domain(device, options.xrc_domain));
  if (done) done = supply_completion_queues(*qp, *device, options);
  if (!done) return done;
  done = verbs::move_into(
      qp->queue_pair,
      verbs::QueuePair::create(*device,
                               {.type = type_,
                                .send_completions = qp->send_completions.get(),
                                .receive_completions = qp->receive_completions.get(),
                                .shared_receive_queue = qp->srq ? qp->srq->queue.get() : nullptr,
                                .xrc_domain = qp->xrc_domain.get(),
                                .send_depth = options.send_depth,
                                .receive_depth = options.receive_depth,
                                .send_segments = options.segments,
                                .receive_segments = options.segments,
                                .inline_size = options.inline_size,
                                .protection_domain = qp->protection_domain}));
  if (done) qp_ = std::move(qp);
  return done;
}

Result<> IdQueues::check_room_for_srq() const {
  if (type_ == QpType::xrc_send || type_ == QpType::uc) {
    return fail(Status::invalid_argument, "a QP of type {} cannot have an SRQ", to_string(type_));
  }
  if (srq_) return fail(Status::invalid_state, "the id already has an SRQ");
  if (qp_ && type_ != QpType::xrc_receive) {
    return fail(Status::invalid_state, "the id already has a QP; give it its SRQ first");
  }
  return {};
}

Result<> IdQueues::create_srq(const DevicePointer& device, const SrqOptions& options) {
  auto srq = std::make_shared<Srq>();
  srq->device = device;
  srq->protection_domain = choose_protection_domain(*device, options.protection_domain);
  auto done = check_room_for_srq();
  if (done) {
    done = check_device(*device, options.protection_domain, options.xrc_domain, options.completions,
                        options.completion_channel);
  }
  if (done) done = verbs::move_into(srq->xrc_domain, choose_xrc_domain(device, options.xrc_domain));
  if (done) {
    done = verbs::move_into(srq->completions,
                            given_or_new_queue(*device, options.completions, options.depth,
                                               options.completion_channel));
  }
  if (!done) return done;
  done = verbs::move_into(srq->queue, verbs::SharedReceiveQueue::create(
                                          *device, {.depth = options.depth,
                                                    .segments = options.segments,
                                                    .xrc_domain = srq->xrc_domain.get(),
                                                    .completion_queue = srq->completions.get(),
                                                    .protection_domain = srq->protection_domain}));
  if (done) srq_ = std::move(srq);
  return done;
}

Result<> IdQueues::adopt_srq(const DevicePointer& device, const std::shared_ptr<Srq>& srq) {
  if (auto room = check_room_for_srq(); !room) return room;
  if (!srq) return fail(Status::invalid_argument, "the other id has no SRQ to share");
  if (srq->device != device) {
    return fail(Status::invalid_argument, "the SRQ is on {}, and this id on {}",
                srq->device->name(), device->name());
  }
  if ((srq->xrc_domain != nullptr) != (type_ == QpType::xrc_receive)) {
    return fail(Status::invalid_argument, "an id of type {} cannot use {} SRQ", to_string(type_),
                srq->xrc_domain ? "an XRC" : "a basic");
  }
  if (auto same = choose_xrc_domain(device, srq->xrc_domain.get()); !same) return fail(same);
  srq_ = srq;
  return {};
}

}  // namespace weft::cm
