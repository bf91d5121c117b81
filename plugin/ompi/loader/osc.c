// mca_osc_weft.so, which Open MPI loads. Windows use the pml's endpoint, so it offers them only
// where that component has loaded the library.
#include <dlfcn.h>

#include "plugin/ompi/host/library.h"
#include "plugin/ompi/loader/open_library.h"

static const struct weft_library* library;

static int find_library(bool progress_threads, bool threaded) {
  (void)progress_threads, (void)threaded;
  void* loaded = open_library(RTLD_NOW | RTLD_NOLOAD);
  library = loaded == NULL ? NULL : dlsym(loaded, WEFT_LIBRARY_SYMBOL);
  return library != NULL ? OMPI_SUCCESS : OMPI_ERR_NOT_AVAILABLE;
}

static int rate_window(MPI_Win window, void** base, size_t size, int unit, MPI_Comm communicator,
                       struct opal_info_t* info, int flavor) {
  return library->rate_window(window, base, size, unit, communicator, info, flavor);
}

static int create_window(MPI_Win window, void** base, size_t size, int unit, MPI_Comm communicator,
                         struct opal_info_t* info, int flavor, int* model) {
  return library->create_window(window, base, size, unit, communicator, info, flavor, model);
}

static int finalize(void) { return OMPI_SUCCESS; }

__attribute__((visibility("default"))) ompi_osc_base_component_t mca_osc_weft_component = {
    .osc_version = {OMPI_OSC_BASE_VERSION_3_0_0, .mca_component_name = "weft",
                    MCA_BASE_MAKE_VERSION(component, OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION,
                                          OMPI_RELEASE_VERSION)},
    .osc_init = find_library,
    .osc_query = rate_window,
    .osc_select = create_window,
    .osc_finalize = finalize};
