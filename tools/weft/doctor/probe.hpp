#pragma once

#include <functional>
#include <memory>

#include "tools/weft/doctor/finding.hpp"
#include "weft/endpoint.hpp"

namespace weft::tool::doctor {

/// An endpoint that may use only one lane, and gives up on a peer in good time.
struct Probe {
  std::unique_ptr<AddressTable> addresses;
  Endpoint endpoint;

  static Result<Probe> open(Lane lane, Settings settings, Patience patience);
};

/// Repeats `step` until it returns true, or returns false once `patience` has run out.
bool repeat_until(const std::function<bool()>& step, Patience patience);

}  // namespace weft::tool::doctor
