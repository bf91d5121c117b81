// mca_coll_weft.so, which Open MPI loads. It works above any pml.
#include "plugin/ompi/loader/load_library.h"

static int open_coll(void) { return library->open_coll(); }

static int close_coll(void) { return library->close_coll(); }

static int start_coll(bool progress_threads, bool threaded) {
  (void)progress_threads, (void)threaded;
  return library->start_coll();
}

static mca_coll_base_module_t* offer_coll(MPI_Comm communicator, int* priority) {
  return library->offer_coll(communicator, priority);
}

__attribute__((visibility("default"))) mca_coll_base_component_t mca_coll_weft_component = {
    .collm_version =
        {
#if OMPI_MAJOR_VERSION >= 5
            MCA_COLL_BASE_VERSION_2_4_0,
#else
            MCA_COLL_BASE_VERSION_2_0_0,
#endif
            .mca_component_name = "weft",
            MCA_BASE_MAKE_VERSION(component, OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION,
                                  OMPI_RELEASE_VERSION),
            .mca_open_component = open_coll, .mca_close_component = close_coll,
            .mca_register_component_params = load_library},
    .collm_init_query = start_coll,
    .collm_comm_query = offer_coll};
