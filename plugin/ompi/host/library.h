// What libweft-openmpi<N>.so exports, for the small components of loader/.
#pragma once

#include <ompi_config.h>
// The rest of Open MPI's headers need that one first.
#include <ompi/mca/coll/coll.h>
#include <ompi/mca/osc/osc.h>
#include <ompi/mca/pml/pml.h>

struct weft_library {
  /// The name of a structure whose size differs from that in Weft's headers, or null.
  const char* (*find_mismatch)(void);
  mca_pml_base_component_init_fn_t open_pml;
  mca_pml_base_component_finalize_fn_t close_pml;
  ompi_osc_base_component_query_fn_t rate_window;
  ompi_osc_base_component_select_fn_t create_window;
  int (*open_coll)(void);
  int (*start_coll)(void);
  int (*close_coll)(void);
  mca_coll_base_module_t* (*offer_coll)(MPI_Comm communicator, int* priority);
};

/// How much the classes that Weft extends may grow at their ends. One did in release 5.0.10.
enum { weft_room_to_grow = 64 };

#define WEFT_LIBRARY_SYMBOL "weft_library"

mca_pml_base_module_t* weft_host_open_pml(int* priority, bool progress_threads, bool threaded);
int weft_host_close_pml(void);
void weft_host_prepare_requests(void);
void weft_host_poll_before_sleeping(void);
void weft_host_restore_waits(void);
int weft_host_start_requests(size_t count, ompi_request_t** requests);
int weft_host_rate_window(struct ompi_win_t* window, void** base, size_t size, int unit,
                          struct ompi_communicator_t* communicator, struct opal_info_t* info,
                          int flavor);
int weft_host_create_window(struct ompi_win_t* window, void** base, size_t size, int unit,
                            struct ompi_communicator_t* communicator, struct opal_info_t* info,
                            int flavor, int* model);
int weft_host_open_coll(void);
int weft_host_start_coll(void);
int weft_host_close_coll(void);
mca_coll_base_module_t* weft_host_offer_coll(MPI_Comm communicator, int* priority);
