#pragma once

#include <sys/resource.h>

#include <cstddef>

#include "core/base/error.hpp"

namespace weft {

/// Ask before a file, even one in memory, grows to `size`: past the limit the kernel does not just
/// refuse, but ends the process with SIGXFSZ.
inline Result<> check_file_limit(std::size_t size, std::string_view what) {
  rlimit limit{};
  if (::getrlimit(RLIMIT_FSIZE, &limit) != 0 || size <= limit.rlim_cur) return {};
  return fail(Status::no_resources,
              "{} needs a file of {} KiB, and the limit on file size is {} KiB; raise `ulimit -f`",
              what, (size + 1023) / 1024, limit.rlim_cur / 1024);
}

}  // namespace weft
