#pragma once

#include <pthread.h>

#include <csignal>

#include "core/base/error.hpp"

namespace weft {

/// Starts a detached thread that takes none of the host program's signals.
inline Result<pthread_t> start_background_thread(const char* name, void* (*body)(void*),
                                                 void* argument) {
  sigset_t all;
  sigset_t before;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread{};
  const int error = ::pthread_create(&thread, nullptr, body, argument);
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (error != 0) {
    return fail_errno(error, fmt::format("cannot start the thread {} (see `ulimit -u`)", name));
  }
  ::pthread_setname_np(thread, name);
  ::pthread_detach(thread);
  return thread;
}

}  // namespace weft
