// The library that is preloaded into ranks. It passes calls on to the one beside it, which it
// loads after the host's MPI_Init, or to the host if that is another MPI than it was built for.
//
// A preloaded library's needs are met before those of the program, and again in every shell and
// child process. An MPI that brings its own libibverbs or libstdc++ fails with the system's, and
// the system's programs fail with its. So this folder needs nothing but libc.
//
// Weft's work is done under the PMPI names, where profilers and the Fortran bindings arrive. The
// MPI names lead to the next profiler if there is one, and else to the PMPI names.
#include <dlfcn.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

#include "plugin/mpi/handover.hpp"
#include "plugin/mpi/preload/pmi_store.hpp"
#include "plugin/mpi/preload/pmix_store.hpp"
#include "plugin/mpi/preload/symbols.hpp"
#include "weft/export.hpp"

namespace weft::mpi {
namespace {

/// MPICH's handles are ints and Open MPI's are pointers. A register carries either unharmed.
using Handle = std::uintptr_t;

/// An error in every MPI.
constexpr int call_failed = 16;

std::atomic<bool> saw_init;
std::atomic<bool> started;

/// For the messages that are given without libweft, which knows how to give each only once.
bool speaks_for_the_job() {
  for (const char* variable : {"PMIX_RANK", "PMI_RANK", "PMI_ID"}) {
    if (const char* rank = std::getenv(variable)) return std::strcmp(rank, "0") == 0;
  }
  return true;
}

/// One function of MPI, and where its calls go.
template <typename Function>
class Interposed;

template <typename... Arguments>
class Interposed<int(Arguments...)> {
 public:
  using Function = int(Arguments...);

  constexpr Interposed(const char* pmpi_name, const char* weft_name = nullptr)
      : pmpi_name_(pmpi_name), weft_name_(weft_name) {}

  void find_profiler() {
    if (!knows_profiler_) profiler_ = reinterpret_cast<Function*>(next_profiler(pmpi_name_ + 1));
    knows_profiler_ = true;
  }

  const char* hidden_by() const { return hiding_profiler(pmpi_name_ + 1, pmpi_name_); }

  int to_profiler_or(Function* pmpi, Arguments... arguments) {
    find_profiler();
    return (profiler_ != nullptr ? profiler_.load() : pmpi)(arguments...);
  }

  int to_weft(Arguments... arguments) {
    return started ? call(weft_, weft_definition, weft_name_, arguments...) : to_host(arguments...);
  }

  int to_host(Arguments... arguments) {
    return call(host_, next_definition, pmpi_name_, arguments...);
  }

 private:
  static int call(std::atomic<Function*>& known, void* (*find)(const char*), const char* name,
                  Arguments... arguments) {
    if (known == nullptr) known = reinterpret_cast<Function*>(find(name));
    return known != nullptr ? known.load()(arguments...) : call_failed;
  }

  const char* pmpi_name_;
  const char* weft_name_;
  std::atomic<bool> knows_profiler_{};
  std::atomic<Function*> profiler_{};
  std::atomic<Function*> weft_{};
  std::atomic<Function*> host_{};
};

constinit Interposed<int(int*, char***)> init("PMPI_Init");
constinit Interposed<int(int*, char***, int, int*)> init_thread("PMPI_Init_thread");

// NOLINTBEGIN(bugprone-macro-parentheses): they are declarations.
#define WEFT_INTERPOSE(name, object, parameters, arguments) \
  constinit Interposed<int parameters> object("PMPI_" #name, "weft_mpi_" #object);
// NOLINTEND(bugprone-macro-parentheses)
#include "plugin/mpi/preload/functions.inc"
#undef WEFT_INTERPOSE

#if WEFT_FOR_OPEN_MPI == 4
constinit Interposed<int(const void*, const void*, void*, Handle, int, std::intptr_t, Handle)>
    compare_and_swap("PMPI_Compare_and_swap", "weft_mpi_compare_and_swap");
constinit Interposed<int(Handle, Handle, void*)> create_dynamic("PMPI_Win_create_dynamic",
                                                                "weft_mpi_win_create_dynamic");
#endif

/// Gives the file of one that hides a collective, if any. Open MPI 4's MPI_Init moves its library
/// to the global scope, ahead of a profiler that was loaded with it, so this comes first.
const char* find_profilers() {
  const char* hiding = nullptr;
  const auto examine = [&](auto& function) {
    function.find_profiler();
    if (hiding == nullptr) hiding = function.hidden_by();
  };
#define WEFT_INTERPOSE(name, object, parameters, arguments) examine(object);
#include "plugin/mpi/preload/functions.inc"
#undef WEFT_INTERPOSE
#if WEFT_FOR_OPEN_MPI == 4
  compare_and_swap.find_profiler();
  create_dynamic.find_profiler();
#endif
  return hiding;
}

/// The other ranks wait for this one's part in the agreement, so the job cannot go on. Programs
/// seldom look at the result of MPI_Init, and its errors are fatal.
int abort_job() {
#ifdef WEFT_FOR_OPEN_MPI
  const auto world = reinterpret_cast<Handle>(next_definition("ompi_mpi_comm_world"));
#else
  const Handle world = 0x44000000;  // Part of MPICH's ABI.
#endif
  Interposed<int(Handle, int)>("PMPI_Comm_call_errhandler").to_host(world, call_failed);
  return call_failed;
}

template <typename HostCall>
int initialize(HostCall host_call) {
  if (saw_init.exchange(true)) return host_call();
  const char* hiding = find_profilers();
  if (!host_fits()) {
    if (speaks_for_the_job()) {
      std::fputs("weft: warning: the preloaded library for " WEFT_MPI_NAME
                 " steps aside, since this program uses another MPI; start it with `weft run`\n",
                 stderr);
    }
    return host_call();
  }

  pmi_store::watch();
  pmix_store::watch();
  const int code = host_call();
  Handover handover{pmi_store::stop_watching(), pmi_store::has_key};
  if (pmix_store::stop_watching()) handover = {Keys::exchanged, pmix_store::has_key};
  if (code != 0) return code;

  handover.hiding_profiler = hiding;
  auto* start = reinterpret_cast<decltype(&weft_mpi_start)>(weft_definition("weft_mpi_start"));
  if (start == nullptr) return abort_job();
  const int outcome = start(&handover);
  started = outcome == 0;
  return outcome;
}

// Only at the end is it certain that MPI_Init has gone round this library.
[[gnu::destructor]] void report_hidden_init() {
  if (saw_init || !speaks_for_the_job()) return;
  auto* ask = reinterpret_cast<int (*)(int*)>(::dlsym(RTLD_DEFAULT, "PMPI_Initialized"));
  int initialized = 0;
  if (ask == nullptr || ask(&initialized) != 0 || initialized == 0) return;
  const char* profiler = hiding_profiler("MPI_Init", "PMPI_Init");
  std::fprintf(stderr,
               "weft: warning: broadcasts did without multicast: %s%s hid MPI_Init from the "
               "preloaded library; it must call PMPI_Init by name, not through dlsym\n",
               profiler != nullptr ? "the profiler " : "a profiler or a language binding",
               profiler != nullptr ? profiler : "");
}

}  // namespace

extern "C" {

// AddressSanitizer refuses to start behind a preloaded library, lest that replace malloc.
WEFT_API const char* __asan_default_options() { return "verify_asan_link_order=0"; }

WEFT_API int PMPI_Init(int* argc, char*** argv) {
  return initialize([&] { return init.to_host(argc, argv); });
}

WEFT_API int MPI_Init(int* argc, char*** argv) {
  return init.to_profiler_or(PMPI_Init, argc, argv);
}

WEFT_API int PMPI_Init_thread(int* argc, char*** argv, int required, int* provided) {
  return initialize([&] { return init_thread.to_host(argc, argv, required, provided); });
}

WEFT_API int MPI_Init_thread(int* argc, char*** argv, int required, int* provided) {
  return init_thread.to_profiler_or(PMPI_Init_thread, argc, argv, required, provided);
}

#define WEFT_UNWRAP(...) __VA_ARGS__
#define WEFT_INTERPOSE(name, object, parameters, arguments)                  \
  WEFT_API int PMPI_##name parameters { return (object).to_weft arguments; } \
  WEFT_API int MPI_##name parameters {                                       \
    return (object).to_profiler_or(PMPI_##name, WEFT_UNWRAP arguments);      \
  }
#include "plugin/mpi/preload/functions.inc"

#if WEFT_FOR_OPEN_MPI == 4
WEFT_API int PMPI_Compare_and_swap(const void* origin, const void* compare, void* result,
                                   Handle type, int rank, std::intptr_t offset, Handle window) {
  return compare_and_swap.to_weft(origin, compare, result, type, rank, offset, window);
}

WEFT_API int MPI_Compare_and_swap(const void* origin, const void* compare, void* result,
                                  Handle type, int rank, std::intptr_t offset, Handle window) {
  return compare_and_swap.to_profiler_or(PMPI_Compare_and_swap, origin, compare, result, type, rank,
                                         offset, window);
}

WEFT_API int PMPI_Win_create_dynamic(Handle info, Handle communicator, void* window) {
  return create_dynamic.to_weft(info, communicator, window);
}

WEFT_API int MPI_Win_create_dynamic(Handle info, Handle communicator, void* window) {
  return create_dynamic.to_profiler_or(PMPI_Win_create_dynamic, info, communicator, window);
}
#endif

}  // extern "C"

}  // namespace weft::mpi
