// Loads an MPI job as Python loads an extension module: outside the global scope.
#include <dlfcn.h>

#include <cstdio>

int main(int argc, char** argv) {
  void* module = ::dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
  if (module == nullptr) return std::puts(::dlerror()), 1;
  return reinterpret_cast<int (*)(int, char**)>(::dlsym(module, "run_job"))(argc - 1, argv + 1);
}
