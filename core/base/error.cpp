#include "core/base/error.hpp"

#include <cerrno>
#include <system_error>

namespace weft {

std::string_view to_string(Status status) noexcept {
  switch (status) {
    case Status::ok:
      return "ok";
    case Status::again:
      return "try again";
    case Status::invalid_argument:
      return "invalid argument";
    case Status::invalid_state:
      return "invalid state";
    case Status::unsupported:
      return "unsupported";
    case Status::not_found:
      return "not found";
    case Status::no_resources:
      return "out of resources";
    case Status::in_use:
      return "in use";
    case Status::too_large:
      return "too large";
    case Status::truncated:
      return "truncated";
    case Status::cancelled:
      return "cancelled";
    case Status::access_denied:
      return "access denied";
    case Status::unreachable:
      return "unreachable";
    case Status::refused:
      return "refused";
    case Status::timed_out:
      return "timed out";
    case Status::peer_failed:
      return "peer failed";
    case Status::protocol_error:
      return "protocol error";
    case Status::device_error:
      return "device error";
    case Status::system_error:
      return "system error";
  }
  return "unknown status";
}

std::string describe_errno(int error_number) {
  return std::generic_category().message(error_number);
}

namespace {

Status status_of_errno(int error_number) {
  switch (error_number) {
    case EINVAL:
      return Status::invalid_argument;
    case ENOSYS:
    case EOPNOTSUPP:
      return Status::unsupported;
    case ENOENT:
    case ENODEV:
      return Status::not_found;
    case ENOMEM:
    case EMFILE:
    case ENFILE:
    case ENOSPC:
      return Status::no_resources;
    case EBUSY:
    case EADDRINUSE:
      return Status::in_use;
    case EACCES:
    case EPERM:
      return Status::access_denied;
    case EHOSTUNREACH:
    case ENETUNREACH:
      return Status::unreachable;
    case ECONNREFUSED:
      return Status::refused;
    case ETIMEDOUT:
      return Status::timed_out;
    default:
      return Status::system_error;
  }
}

}  // namespace

Failure fail_errno(int error_number, std::string_view what) {
  return fail(status_of_errno(error_number), "{}: {}", what, describe_errno(error_number));
}

}  // namespace weft
