// The coll module. What Weft does not serve goes to the module that had the slot before.
#include <ompi_config.h>
// The rest of Open MPI's headers need that one first.
#include <ompi/communicator/communicator.h>
#include <ompi/mca/coll/base/coll_tags.h>
#include <ompi/mca/coll/coll.h>
#include <ompi/runtime/params.h>
#include <opal/runtime/opal_progress.h>

#include "plugin/ompi/host/entry.h"
#include "plugin/ompi/host/host.h"
#include "plugin/ompi/host/library.h"

#define WEFT_EACH_SLOT(apply) \
  apply(barrier) apply(bcast) apply(allreduce) apply(allgather) apply(ibcast) apply(bcast_init)

typedef struct {
  mca_coll_base_module_t base;
  char room[weft_room_to_grow];
  void* state;
  bool blocking_only;
  // The communicator's list of modules keeps these alive.
#define WEFT_DECLARE(slot)                 \
  mca_coll_base_module_##slot##_fn_t slot; \
  mca_coll_base_module_t* slot##_module;
  WEFT_EACH_SLOT(WEFT_DECLARE)
} weft_coll_module;

static void construct_module(weft_coll_module* module) {
  module->state = NULL;
  module->blocking_only = false;
}

static void destroy_module(weft_coll_module* module) { weft_coll_forget(module->state); }

static OBJ_CLASS_INSTANCE(weft_coll_module, mca_coll_base_module_t, construct_module,
                          destroy_module);

static int barrier(MPI_Comm communicator, mca_coll_base_module_t* base) {
  weft_coll_module* module = (weft_coll_module*)base;
  const char* outer = weft_coll_enter(communicator, "MPI_Barrier");
  int result = weft_coll_barrier(communicator, &module->state);
  if (result == weft_not_served) {
    result = module->barrier(communicator, module->barrier_module);
  }
  weft_coll_leave(communicator, outer);
  return result;
}

static int bcast(void* buffer, int count, MPI_Datatype type, int root, MPI_Comm communicator,
                 mca_coll_base_module_t* base) {
  weft_coll_module* module = (weft_coll_module*)base;
  const char* outer = weft_coll_enter(communicator, "MPI_Bcast");
  int result = weft_coll_broadcast(buffer, count, type, root, communicator, &module->state);
  if (result == weft_not_served) {
    result = module->bcast(buffer, count, type, root, communicator, module->bcast_module);
  }
  weft_coll_leave(communicator, outer);
  return result;
}

static int allreduce(const void* input, void* output, int count, MPI_Datatype type, MPI_Op op,
                     MPI_Comm communicator, mca_coll_base_module_t* base) {
  weft_coll_module* module = (weft_coll_module*)base;
  const char* outer = weft_coll_enter(communicator, "MPI_Allreduce");
  int result = weft_coll_allreduce(input, output, count, type, op, communicator, &module->state);
  if (result == weft_not_served) {
    result =
        module->allreduce(input, output, count, type, op, communicator, module->allreduce_module);
  }
  weft_coll_leave(communicator, outer);
  return result;
}

static int allgather(const void* input, int input_count, MPI_Datatype input_type, void* output,
                     int count, MPI_Datatype type, MPI_Comm communicator,
                     mca_coll_base_module_t* base) {
  weft_coll_module* module = (weft_coll_module*)base;
  const char* outer = weft_coll_enter(communicator, "MPI_Allgather");
  int result = weft_coll_allgather(input, input_count, input_type, output, count, type,
                                   communicator, &module->state);
  if (result == weft_not_served) {
    result = module->allgather(input, input_count, input_type, output, count, type, communicator,
                               module->allgather_module);
  }
  weft_coll_leave(communicator, outer);
  return result;
}

static int ibcast(void* buffer, int count, MPI_Datatype type, int root, MPI_Comm communicator,
                  MPI_Request* request, mca_coll_base_module_t* base) {
  weft_coll_module* module = (weft_coll_module*)base;
  const int result = module->blocking_only
                         ? weft_not_served
                         : weft_coll_start_broadcast(buffer, count, type, root, communicator,
                                                     &module->state, request);
  if (result != weft_not_served) return result;
  return module->ibcast(buffer, count, type, root, communicator, request, module->ibcast_module);
}

static int bcast_init(void* buffer, int count, MPI_Datatype type, int root, MPI_Comm communicator,
                      MPI_Info info, MPI_Request* request, mca_coll_base_module_t* base) {
  weft_coll_module* module = (weft_coll_module*)base;
  const int result = weft_coll_prepare_broadcast(buffer, count, type, root, communicator, request);
  if (result != weft_not_served) return result;
  return module->bcast_init(buffer, count, type, root, communicator, info, request,
                            module->bcast_init_module);
}

static int enable_module(mca_coll_base_module_t* base, MPI_Comm communicator) {
  weft_coll_module* module = (weft_coll_module*)base;
#define WEFT_SAVE(slot)                                               \
  module->slot = communicator->c_coll->coll_##slot;                   \
  module->slot##_module = communicator->c_coll->coll_##slot##_module; \
  if (module->slot == NULL) return OMPI_ERR_NOT_FOUND;
  WEFT_EACH_SLOT(WEFT_SAVE)
  return OMPI_SUCCESS;
}

// Open MPI starts broadcasts on an intercommunicator's local half from its progress functions, so
// ranks may order them differently among the blocking calls.
static void keep_requests_from(MPI_Comm local) {
  if (local != NULL && local->c_coll != NULL && local->c_coll->coll_ibcast == ibcast) {
    ((weft_coll_module*)local->c_coll->coll_ibcast_module)->blocking_only = true;
  }
}

mca_coll_base_module_t* weft_host_offer_coll(MPI_Comm communicator, int* priority) {
  enum { above_tuned_and_han = 40 };
  if (OMPI_COMM_IS_INTER(communicator)) keep_requests_from(communicator->c_local_comm);
  if (OMPI_COMM_IS_INTER(communicator) || ompi_comm_size(communicator) < 2) return NULL;
  weft_coll_module* module = OBJ_NEW(weft_coll_module);
  if (module == NULL) return NULL;
  module->base.coll_module_enable = enable_module;
#define WEFT_OFFER(slot) module->base.coll_##slot = slot;
  WEFT_EACH_SLOT(WEFT_OFFER)
  *priority = above_tuned_and_han;
  return &module->base;
}

// This comes before the launcher exchanges what the processes have published.
int weft_host_open_coll(void) {
#if OMPI_MAJOR_VERSION >= 5 && OPAL_ENABLE_FT_MPI
  if (ompi_ftmpi_enabled) return OMPI_ERR_NOT_AVAILABLE;
#endif
  weft_coll_publish();
  return OMPI_SUCCESS;
}

int weft_host_start_coll(void) { return weft_coll_open(); }

int weft_host_close_coll(void) {
  opal_progress_unregister(weft_coll_progress);
  weft_coll_close();
  return OMPI_SUCCESS;
}

void weft_host_want_coll_progress(void) { opal_progress_register(weft_coll_progress); }

const char* weft_host_collective_of(int tag) {
  switch (tag) {
    case MCA_COLL_BASE_TAG_ALLGATHERV:
      return "MPI_Allgatherv";
    case MCA_COLL_BASE_TAG_ALLTOALL:
      return "MPI_Alltoall";
    case MCA_COLL_BASE_TAG_ALLTOALLV:
      return "MPI_Alltoallv";
    case MCA_COLL_BASE_TAG_ALLTOALLW:
      return "MPI_Alltoallw";
    case MCA_COLL_BASE_TAG_EXSCAN:
      return "MPI_Exscan";
    case MCA_COLL_BASE_TAG_GATHER:
      return "MPI_Gather";
    case MCA_COLL_BASE_TAG_GATHERV:
      return "MPI_Gatherv";
    case MCA_COLL_BASE_TAG_REDUCE:
      return "MPI_Reduce";
    case MCA_COLL_BASE_TAG_REDUCE_SCATTER:
      return "MPI_Reduce_scatter";
    case MCA_COLL_BASE_TAG_REDUCE_SCATTER_BLOCK:
      return "MPI_Reduce_scatter_block";
    case MCA_COLL_BASE_TAG_SCAN:
      return "MPI_Scan";
    case MCA_COLL_BASE_TAG_SCATTER:
      return "MPI_Scatter";
    case MCA_COLL_BASE_TAG_SCATTERV:
      return "MPI_Scatterv";
    default:
      return tag <= MCA_COLL_BASE_TAG_NONBLOCKING_BASE ? "a non-blocking collective"
                                                       : "a collective";
  }
}
