// The requests of broadcasts, and those that a team makes of the pml.
#include <ompi_config.h>
// The rest of Open MPI's headers need that one first.
#include <ompi/mca/coll/base/coll_base_util.h>
#include <ompi/mca/pml/pml.h>

#include "plugin/ompi/host/entry.h"
#include "plugin/ompi/host/host.h"
#include "plugin/ompi/host/library.h"

// MPI_Ibcast takes its request for this class.
typedef struct {
  ompi_coll_base_nbc_request_t base;
  char room[weft_room_to_grow];
  void* state;
} weft_coll_request;

static OBJ_CLASS_INSTANCE(weft_coll_request, ompi_coll_base_nbc_request_t, NULL, NULL);

static int start_broadcasts(size_t count, MPI_Request* requests) {
  int result = MPI_SUCCESS;
  for (size_t i = 0; i < count && result == MPI_SUCCESS; ++i) {
    weft_host_restart_request(requests[i]);
    result = weft_coll_restart(((weft_coll_request*)requests[i])->state);
  }
  return result;
}

static int refuse_to_cancel(MPI_Request request, int unused) {
  (void)request, (void)unused;
  return MPI_ERR_REQUEST;
}

static int free_broadcast(MPI_Request* request) {
  weft_coll_request* freed = (weft_coll_request*)*request;
  if (!weft_host_is_complete(*request)) return MPI_ERR_REQUEST;
  OMPI_REQUEST_FINI(*request);
  *request = MPI_REQUEST_NULL;
  weft_coll_free(freed->state);
  OBJ_RELEASE(freed);
  return MPI_SUCCESS;
}

MPI_Request weft_host_open_coll_request(MPI_Comm communicator, bool persistent, void* state) {
  weft_coll_request* made = OBJ_NEW(weft_coll_request);
  if (made == NULL) return NULL;
  made->state = state;
  MPI_Request request = &made->base.super;
  weft_host_open_request(request, communicator, persistent);
  request->req_status = ompi_status_empty;
  request->req_type = OMPI_REQUEST_COLL;
  request->req_start = start_broadcasts;
  request->req_cancel = refuse_to_cancel;
  request->req_free = free_broadcast;
  return request;
}

int weft_host_reserve_tag(MPI_Comm communicator) {
  return ompi_coll_base_nbc_reserve_tags(communicator, 1);
}

int weft_host_start_send(const void* bytes, size_t size, int rank, int tag, MPI_Comm communicator,
                         MPI_Request* request) {
  return MCA_PML_CALL(
      isend(bytes, size, MPI_BYTE, rank, tag, MCA_PML_BASE_SEND_STANDARD, communicator, request));
}

int weft_host_start_receive(void* bytes, size_t size, int rank, int tag, MPI_Comm communicator,
                            MPI_Request* request) {
  return MCA_PML_CALL(irecv(bytes, size, MPI_BYTE, rank, tag, communicator, request));
}

void weft_host_cancel_any_request(MPI_Request request) { ompi_request_cancel(request); }

void weft_host_free_any_request(MPI_Request request) { ompi_request_free(&request); }
