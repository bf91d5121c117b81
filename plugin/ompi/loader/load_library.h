// For the components that may be the first to need the library that does the work. They name
// nothing of Open MPI's, so they load in any release, and there can say why the library does not
// fit.
#pragma once

#include <dlfcn.h>
#include <fnmatch.h>
#include <stdio.h>

#include "plugin/ompi/host/library.h"
#include "plugin/ompi/loader/open_library.h"

static const struct weft_library* library;

static int decline(const char* reason, const char* detail) {
  fprintf(stderr,
          "weft: error: the native component for Open MPI " WEFT_RELEASE
          " declines: %s%s. Build Weft for this Open MPI (see installation.md), or use `weft run "
          "--route btl`\n",
          reason, detail);
  return OMPI_ERR_NOT_AVAILABLE;
}

// Open MPI 4.1 and 5.0 both have this library.
static void read_release(char release[static 32]) {
  void* mpi = dlopen("libmpi.so.40", RTLD_LAZY | RTLD_NOLOAD);
  if (mpi == NULL) return;
  int (*describe)(char*, int*) = dlsym(mpi, "PMPI_Get_library_version");
  char text[MPI_MAX_LIBRARY_VERSION_STRING] = "";
  int length = 0;
  if (describe != NULL) describe(text, &length);
  sscanf(text, "Open MPI v%31[0-9.]", release);
  dlclose(mpi);
}

// Open MPI registers a component's parameters before any other call, and so does ompi_info.
static int load_library(void) {
  char release[32] = "another release";
  read_release(release);
  if (fnmatch(WEFT_FITTING_RELEASES, release, 0) != 0) return decline("this is ", release);
  void* loaded = open_library(RTLD_NOW | RTLD_LOCAL);
  library = loaded == NULL ? NULL : dlsym(loaded, WEFT_LIBRARY_SYMBOL);
  if (library == NULL) return decline("", dlerror());
  const char* mismatch = library->find_mismatch();
  if (mismatch != NULL) return decline("this build has another layout of ", mismatch);
  return OMPI_SUCCESS;
}
