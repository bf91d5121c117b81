// The library that is preloaded into ranks. It only passes calls on to the one beside it, which it
// loads at the first call.
//
// A preloaded library's needs are met before those of the program, and again in every shell and
// child process. An MPI that brings its own libibverbs or libstdc++ fails with the system's, and
// the system's programs fail with its. So this file needs nothing but libc.
#include <dlfcn.h>
#include <mpi.h>

#include <atomic>
#include <cstdio>

#include "weft/export.hpp"

namespace {

/// The function `name` of the real library. If that is missing, says so and gives null.
template <typename Function>
Function* find(std::atomic<Function*>& known, const char* name) {
  if (Function* function = known.load()) return function;
  void* library = ::dlopen("$ORIGIN/" WEFT_MPI_LIBRARY, RTLD_NOW | RTLD_LOCAL);
  void* symbol = library == nullptr ? nullptr : ::dlsym(library, name);
  if (symbol == nullptr) {
    std::fprintf(stderr, "weft: error: %s cannot work: %s; install Weft again\n", name,
                 ::dlerror());
  }
  return known = reinterpret_cast<Function*>(symbol);
}

/// Programs rely on the error handler and seldom look at the result. Going on with the host's
/// function instead could leave this rank on another path than the rest.
template <typename Handle>
int fail_through(const char* handler_name, Handle handle) {
  if (void* handler = ::dlsym(RTLD_DEFAULT, handler_name)) {
    reinterpret_cast<int (*)(Handle, int)>(handler)(handle, MPI_ERR_OTHER);
  }
  return MPI_ERR_OTHER;
}

template <typename Count>
int pass_broadcast_on(const char* name, void* buffer, Count count, MPI_Datatype type, int root,
                      MPI_Comm communicator) {
  static std::atomic<int (*)(void*, Count, MPI_Datatype, int, MPI_Comm)> known;
  const auto real = find(known, name);
  return real != nullptr ? real(buffer, count, type, root, communicator)
                         : fail_through("PMPI_Comm_call_errhandler", communicator);
}

}  // namespace

extern "C" {

WEFT_API int MPI_Bcast(void* buffer, int count, MPI_Datatype datatype, int root, MPI_Comm comm) {
  return pass_broadcast_on("MPI_Bcast", buffer, count, datatype, root, comm);
}

#if MPI_VERSION >= 4
WEFT_API int MPI_Bcast_c(void* buffer, MPI_Count count, MPI_Datatype datatype, int root,
                         MPI_Comm comm) {
  return pass_broadcast_on("MPI_Bcast_c", buffer, count, datatype, root, comm);
}
#endif

#ifdef OPEN_MPI
WEFT_API void mpi_bcast_(void* buffer, const MPI_Fint* count, const MPI_Fint* type,
                         const MPI_Fint* root, const MPI_Fint* communicator, MPI_Fint* error) {
  static std::atomic<decltype(&mpi_bcast_)> known;
  if (const auto real = find(known, "mpi_bcast_")) {
    return real(buffer, count, type, root, communicator, error);
  }
  if (void* convert = ::dlsym(RTLD_DEFAULT, "PMPI_Comm_f2c")) {
    fail_through("PMPI_Comm_call_errhandler",
                 reinterpret_cast<decltype(&MPI_Comm_f2c)>(convert)(*communicator));
  }
  if (error != nullptr) *error = MPI_ERR_OTHER;
}

// The names that other compilers give it, and mpi_f08's.
WEFT_API decltype(mpi_bcast_) mpi_bcast __attribute__((alias("mpi_bcast_")));
WEFT_API decltype(mpi_bcast_) mpi_bcast__ __attribute__((alias("mpi_bcast_")));
WEFT_API decltype(mpi_bcast_) MPI_BCAST __attribute__((alias("mpi_bcast_")));
WEFT_API decltype(mpi_bcast_) mpi_bcast_f08_ __attribute__((alias("mpi_bcast_")));

#if OMPI_MAJOR_VERSION == 4
WEFT_API int MPI_Compare_and_swap(const void* origin_addr, const void* compare_addr,
                                  void* result_addr, MPI_Datatype datatype, int target_rank,
                                  MPI_Aint target_disp, MPI_Win win) {
  static std::atomic<decltype(&MPI_Compare_and_swap)> known;
  const auto real = find(known, "MPI_Compare_and_swap");
  if (real == nullptr) return fail_through("PMPI_Win_call_errhandler", win);
  return real(origin_addr, compare_addr, result_addr, datatype, target_rank, target_disp, win);
}

WEFT_API int MPI_Win_create_dynamic(MPI_Info info, MPI_Comm comm, MPI_Win* win) {
  static std::atomic<decltype(&MPI_Win_create_dynamic)> known;
  const auto real = find(known, "MPI_Win_create_dynamic");
  return real != nullptr ? real(info, comm, win) : fail_through("PMPI_Comm_call_errhandler", comm);
}
#endif
#endif

}  // extern "C"
