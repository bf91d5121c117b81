#include "plugin/ofi/errors.hpp"

#include <rdma/fi_errno.h>

#include <cerrno>
#include <mutex>
#include <set>
#include <system_error>

#include "weft/log.hpp"

namespace weft::ofi {

int error_code(Status status) noexcept {
  switch (status) {
    case Status::ok:
      return 0;
    case Status::again:
      return FI_EAGAIN;
    case Status::invalid_argument:
      return FI_EINVAL;
    case Status::invalid_state:
      return FI_EOPBADSTATE;
    case Status::unsupported:
      return FI_EOPNOTSUPP;
    case Status::not_found:
      return FI_ENOENT;
    case Status::no_resources:
      return FI_ENOMEM;
    case Status::in_use:
      return FI_EADDRINUSE;
    case Status::too_large:
      return FI_EMSGSIZE;
    case Status::truncated:
      return FI_ETRUNC;
    case Status::cancelled:
      return FI_ECANCELED;
    case Status::access_denied:
      return FI_EACCES;
    case Status::unreachable:
      return FI_EHOSTUNREACH;
    case Status::refused:
      return FI_ECONNREFUSED;
    case Status::timed_out:
      return FI_ETIMEDOUT;
    case Status::peer_failed:
      return FI_ECONNRESET;
    case Status::protocol_error:
      return FI_EREMOTEIO;
    case Status::device_error:
      return FI_EIO;
    default:
      return FI_EOTHER;
  }
}

int report(const Error& error) {
  constexpr std::size_t remembered_limit = 256;
  static std::mutex mutex;
  static std::set<std::string> printed;
  const std::lock_guard lock(mutex);
  if (printed.size() == remembered_limit) printed.clear();
  if (printed.insert(error.message).second) log_line(LogLevel::error, error.message);
  return -error_code(error.status);
}

int report_exception() noexcept {
  try {
    try {
      throw;
    } catch (const std::bad_alloc&) {
      return report({Status::no_resources, "the libfabric provider ran out of memory"});
    } catch (const std::exception& exception) {
      return report({.message = std::string("the libfabric provider failed: ") + exception.what()});
    }
  } catch (...) {
    return -FI_ENOMEM;
  }
}

tl::unexpected<Error> system_failure(const std::string& what) {
  const int number = errno;
  const Status status = number == EADDRINUSE ? Status::in_use : Status::system_error;
  return tl::unexpected(Error{status, what + ": " + std::generic_category().message(number)});
}

}  // namespace weft::ofi
