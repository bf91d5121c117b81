// mca_pml_weft.so, which Open MPI loads.
#include "plugin/ompi/loader/load_library.h"

static mca_pml_base_module_t* open_pml(int* priority, bool progress_threads, bool threaded) {
  return library->open_pml(priority, progress_threads, threaded);
}

static int close_pml(void) { return library->close_pml(); }

__attribute__((visibility("default"))) mca_pml_base_component_t mca_pml_weft_component = {
    .pmlm_version =
        {
#if OMPI_MAJOR_VERSION >= 5
            MCA_PML_BASE_VERSION_2_1_0,
#else
            MCA_PML_BASE_VERSION_2_0_0,
#endif
            .mca_component_name = "weft",
            MCA_BASE_MAKE_VERSION(component, OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION,
                                  OMPI_RELEASE_VERSION),
            .mca_register_component_params = load_library},
    .pmlm_init = open_pml,
    .pmlm_finalize = close_pml};
