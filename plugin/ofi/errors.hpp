#pragma once

#include <sys/types.h>

#include <string>

#include "weft/error.hpp"

namespace weft::ofi {

/// libfabric's positive error code for a status.
[[gnu::cold]] int error_code(Status status) noexcept;

/// What a call returns: 0, or a negative error code.
inline ssize_t return_code(Status status) noexcept {
  if (status == Status::ok) [[likely]] {
    return 0;
  }
  return -error_code(status);
}

/// Ends an error entry of a completion or event queue. With no size given, `err_data` is ours to
/// set. It is never followed: MPICH passes the entry uninitialised.
template <typename Entry>
void give_no_error_data(Entry& entry) {
  if (entry.err_data_size == 0) entry.err_data = nullptr;
  entry.err_data_size = 0;
}

/// Prints the error, unless this process already has, and returns its negative code. An error
/// code alone would lose the cause and the remedy.
int report(const Error& error);

/// The same for the exception being handled.
int report_exception() noexcept;

/// "`what`: <the text of errno>".
tl::unexpected<Error> system_failure(const std::string& what);

}  // namespace weft::ofi
