#include "core/coll/context.hpp"

#include <fmt/core.h>

#include <utility>

namespace weft::coll {

bool Context::test_messages() {
  const auto [outcome, member] = messenger_.test();
  if (outcome == Status::truncated) {
    serve_multicast();
    look_for_failures();  // They tell more.
    fail(
        fmt::format("rank {} has made another call than rank {}, or has given up; look for its own "
                    "error message",
                    member, hierarchy->self));
  } else if (outcome != Status::ok && outcome != Status::again) {
    fail(fmt::format("rank {} has lost rank {}; look for that one's own error message or signal",
                     hierarchy->self, member));
  }
  return outcome == Status::ok;
}

bool Context::test_multicast() {
  const Status outcome = hierarchy->multicast->poll();
  if (outcome == Status::again) return false;
  awaits_multicast_ = false;
  if (outcome == Status::truncated || outcome == Status::invalid_argument) {
    status = outcome;
  } else if (outcome != Status::ok) {
    fail(hierarchy->multicast->failure());
  }
  return !failed();
}

void Context::serve_multicast() {
  if (hierarchy->multicast && !awaits_multicast_) hierarchy->multicast->poll();
}

void Context::look_for_failures() {
  if (hierarchy->multicast) fail(hierarchy->multicast->failure());
  if (!hierarchy->segment) return;
  fail(segment().failure());
  if (const auto local = segment().find_ended()) {
    fail(fmt::format("the process of rank {} has ended; look for its own error message or signal",
                     hierarchy->layout->members_of(hierarchy->node)[*local]));
  }
}

void Context::fail(std::string cause) {
  if (failed() || cause.empty()) return;
  failure_ = std::move(cause);
  if (hierarchy->segment) segment().report_failure(failure_);
  if (hierarchy->multicast) hierarchy->multicast->abort(failure_);
  if (hierarchy->is_leader) {
    // Such a message has the wrong length for whichever receive takes it.
    for (const std::uint32_t node : hierarchy->tree.neighbours()) send(node, {});
  }
  messenger_.abandon();
}

}  // namespace weft::coll
