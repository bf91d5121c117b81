#pragma once

#include <fmt/core.h>

#include <string>
#include <utility>

#include "weft/error.hpp"

namespace weft {

using Failure = tl::unexpected<Error>;

/// An error that converts to any Result.
template <typename... Args>
Failure fail(Status status, fmt::format_string<Args...> format, Args&&... args) {
  return Failure(Error{status, fmt::format(format, std::forward<Args>(args)...)});
}

/// Passes on the error of a failed result.
template <typename T>
Failure fail(const Result<T>& failed) {
  return Failure(failed.error());
}

/// "`what`: <the text of error_number>", with the nearest status.
Failure fail_errno(int error_number, std::string_view what);

/// strerror, safe on any thread.
std::string describe_errno(int error_number);

}  // namespace weft
