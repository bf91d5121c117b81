// Which windows Weft serves, and their table of functions.
#include <ompi_config.h>
// The rest of Open MPI's headers need that one first.
#include <ompi/communicator/communicator.h>
#include <ompi/mca/osc/base/base.h>
#include <ompi/win/win.h>

#include "plugin/ompi/host/entry.h"
#include "plugin/ompi/host/host.h"
#include "plugin/ompi/host/library.h"

struct module {
  ompi_osc_base_module_t functions;
  void* state;
};

void* weft_host_window_state(MPI_Win window) {
  return ((struct module*)window->w_osc_module)->state;
}

// MPI 3.1 allows the call on shared windows only.
static int query_shared(MPI_Win window, int rank, size_t* size, int* unit, void* base) {
  if (OMPI_MAJOR_VERSION < 5 || window->w_flavor == MPI_WIN_FLAVOR_DYNAMIC)
    return MPI_ERR_RMA_FLAVOR;
  return weft_osc_query_mapped(window, rank, size, unit, base);
}

static int free_window(MPI_Win window) {
  const int result = weft_osc_free(window);
  free(window->w_osc_module);
  window->w_osc_module = NULL;
  return result;
}

static int put(const void* origin, int count, MPI_Datatype type, int rank, MPI_Aint displacement,
               int target_count, MPI_Datatype target_type, MPI_Win window) {
  return weft_osc_put(origin, count, type, rank, displacement, target_count, target_type, window,
                      NULL);
}

static int get(void* origin, int count, MPI_Datatype type, int rank, MPI_Aint displacement,
               int target_count, MPI_Datatype target_type, MPI_Win window) {
  return weft_osc_get(origin, count, type, rank, displacement, target_count, target_type, window,
                      NULL);
}

static int start_accumulate(const void* origin, int count, MPI_Datatype type, int rank,
                            MPI_Aint displacement, int target_count, MPI_Datatype target_type,
                            MPI_Op op, MPI_Win window, MPI_Request* request) {
  return weft_osc_accumulate(origin, count, type, NULL, 0, NULL, rank, displacement, target_count,
                             target_type, op, window, request);
}

static int accumulate(const void* origin, int count, MPI_Datatype type, int rank,
                      MPI_Aint displacement, int target_count, MPI_Datatype target_type, MPI_Op op,
                      MPI_Win window) {
  return start_accumulate(origin, count, type, rank, displacement, target_count, target_type, op,
                          window, NULL);
}

static int get_accumulate(const void* origin, int count, MPI_Datatype type, void* result,
                          int result_count, MPI_Datatype result_type, int rank,
                          MPI_Aint displacement, int target_count, MPI_Datatype target_type,
                          MPI_Op op, MPI_Win window) {
  return weft_osc_accumulate(origin, count, type, result, result_count, result_type, rank,
                             displacement, target_count, target_type, op, window, NULL);
}

// An operation's buffers are free only once it has taken effect, so a local flush is a full one.
static const ompi_osc_base_module_t window_functions = {
    .osc_win_shared_query = query_shared,
    .osc_win_attach = weft_osc_attach,
    .osc_win_detach = weft_osc_detach,
    .osc_free = free_window,
    .osc_put = put,
    .osc_get = get,
    .osc_accumulate = accumulate,
    .osc_compare_and_swap = weft_osc_compare_and_swap,
    .osc_fetch_and_op = weft_osc_fetch_and_op,
    .osc_get_accumulate = get_accumulate,
    .osc_rput = weft_osc_put,
    .osc_rget = weft_osc_get,
    .osc_raccumulate = start_accumulate,
    .osc_rget_accumulate = weft_osc_accumulate,
    .osc_fence = weft_osc_fence,
    .osc_start = weft_osc_start,
    .osc_complete = weft_osc_complete,
    .osc_post = weft_osc_post,
    .osc_wait = weft_osc_wait,
    .osc_test = weft_osc_test,
    .osc_lock = weft_osc_lock,
    .osc_unlock = weft_osc_unlock,
    .osc_lock_all = weft_osc_lock_all,
    .osc_unlock_all = weft_osc_unlock_all,
    .osc_sync = weft_osc_sync,
    .osc_flush = weft_osc_flush,
    .osc_flush_all = weft_osc_flush_all,
    .osc_flush_local = weft_osc_flush,
    .osc_flush_local_all = weft_osc_flush_all};

// Each rank takes the highest priority by itself, so the answer must be the same on all.
int weft_host_rate_window(MPI_Win window, void** base, size_t size, int unit, MPI_Comm communicator,
                          struct opal_info_t* info, int flavor) {
  (void)window, (void)base, (void)size, (void)unit, (void)communicator, (void)info;
  enum { above_all = 110 };
  return weft_is_open() && flavor != MPI_WIN_FLAVOR_SHARED ? above_all : -1;
}

int weft_host_create_window(MPI_Win window, void** base, size_t size, int unit,
                            MPI_Comm communicator, struct opal_info_t* info, int flavor,
                            int* model) {
  size_t alignment = 0;
#if OMPI_MAJOR_VERSION >= 5
  if (info != NULL) ompi_osc_base_set_memory_alignment(info, &alignment);
#else
  (void)info;
#endif
  struct module* module = malloc(sizeof *module);
  if (module == NULL) return MPI_ERR_NO_MEM;
  module->functions = window_functions;
  const int result =
      weft_osc_create(window, communicator, flavor, base, size, unit, alignment, &module->state);
  if (result != MPI_SUCCESS) {
    free(module);
    return result;
  }
  window->w_osc_module = &module->functions;
  *model = MPI_WIN_UNIFIED;
  return MPI_SUCCESS;
}
