// Finds a function in the MPI library itself, past whatever is preloaded in its place.
#pragma once

#include <dlfcn.h>

namespace weft::mpi_test {

inline void* from_the_mpi(const char* name) {
  Dl_info library;
  ::dladdr(::dlsym(RTLD_NEXT, "PMPI_Comm_rank"), &library);
  return ::dlsym(::dlopen(library.dli_fname, RTLD_NOW | RTLD_NOLOAD), name);
}

}  // namespace weft::mpi_test
