#pragma once

#include <memory>
#include <utility>

#include "core/base/error.hpp"

namespace weft::verbs {

template <auto release>
struct Releaser {
  template <typename Object>
  void operator()(Object* object) const {
    release(object);
  }
};

/// Owns an object of a C library, and passes it to `release` at the end.
template <typename Object, auto release>
using Handle = std::unique_ptr<Object, Releaser<release>>;

/// Stores a newly made object in its owner, or passes on why it could not be made.
template <typename Owner, typename Object>
Result<> move_into(Owner& owner, Result<Object> made) {
  if (!made) return fail(made);
  owner = std::move(*made);
  return {};
}

}  // namespace weft::verbs
