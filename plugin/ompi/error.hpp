#pragma once

#include <mpi.h>

#include <exception>
#include <new>

#include "weft/log.hpp"

namespace weft::ompi {

/// Ends a call with an MPI error code. Open MPI then runs the error handler.
struct MpiError {
  int code;
};

inline void check(int code) {
  if (code != MPI_SUCCESS) throw MpiError{code};
}

/// The code that `body` gives, or that of the exception which ends it.
template <typename Body>
[[gnu::always_inline]] inline int code_of(Body body) noexcept {
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return MPI_SUCCESS;
    } else {
      return body();
    }
  } catch (const MpiError& error) {
    return error.code;
  } catch (const std::bad_alloc&) {
    return MPI_ERR_NO_MEM;
  } catch (const std::exception& error) {
    log_line(LogLevel::error, error.what());
    return MPI_ERR_INTERN;
  }
}

}  // namespace weft::ompi
