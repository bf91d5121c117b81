#include <ompi_config.h>
// The rest of Open MPI's headers need that one first.
#include <ompi/mca/pml/base/pml_base_bsend.h>
#include <ompi/message/message.h>
#include <ompi/request/request.h>

#include "plugin/ompi/host/entry.h"
#include "plugin/ompi/host/host.h"
#include "plugin/ompi/host/library.h"

_Static_assert(sizeof(ompi_request_t) <= weft_host_request_size, "a request must fit its storage");

int weft_host_start_requests(size_t count, ompi_request_t** requests) {
  for (size_t i = 0; i < count; ++i) {
    // MPI_Startall passes on requests of other kinds too.
    if (requests[i] != NULL && requests[i]->req_type == OMPI_REQUEST_PML) {
      weft_request_start(requests[i]);
    }
  }
  return OMPI_SUCCESS;
}

static int cancel_request(ompi_request_t* request, int unused) {
  (void)unused;
  weft_request_cancel(request);
  return OMPI_SUCCESS;
}

__attribute__((flatten)) int weft_host_free_request(MPI_Request* request) {
  MPI_Request freed = *request;
  *request = MPI_REQUEST_NULL;
  OMPI_REQUEST_FINI(freed);
  weft_request_free(freed);
  return OMPI_SUCCESS;
}

MPI_Request weft_host_construct_request(void* storage, bool of_window) {
  ompi_request_t* request = storage;
  OBJ_CONSTRUCT(request, ompi_request_t);
  request->req_type = of_window ? OMPI_REQUEST_WIN : OMPI_REQUEST_PML;
  request->req_start = weft_host_start_requests;
  request->req_cancel = cancel_request;
  request->req_free = weft_host_free_request;
  return request;
}

void weft_host_destroy_request(MPI_Request request) { OBJ_DESTRUCT(request); }

void weft_host_open_request(MPI_Request request, MPI_Comm communicator, bool persistent) {
  OMPI_REQUEST_INIT(request, persistent);
  request->req_state = persistent ? OMPI_REQUEST_INACTIVE : OMPI_REQUEST_ACTIVE;
  request->req_status.MPI_ERROR = MPI_SUCCESS;
  request->req_status._cancelled = 0;
  request->req_mpi_object.comm = communicator;
}

void weft_host_open_window_request(MPI_Request request, MPI_Win window) {
  weft_host_open_request(request, NULL, false);
  request->req_status = ompi_status_empty;
  request->req_mpi_object.win = window;
}

void weft_host_restart_request(MPI_Request request) {
  request->req_complete = REQUEST_PENDING;
  request->req_state = OMPI_REQUEST_ACTIVE;
  request->req_status.MPI_ERROR = MPI_SUCCESS;
  request->req_status._cancelled = 0;
}

MPI_Status* weft_host_status_of(MPI_Request request) { return &request->req_status; }

void weft_host_complete_request(MPI_Request request) {
  if (opal_using_threads()) opal_atomic_wmb();
  ompi_request_complete(request, true);
}

bool weft_host_is_complete(MPI_Request request) {
  return __atomic_load_n(&request->req_complete, __ATOMIC_ACQUIRE) == REQUEST_COMPLETED;
}

MPI_Request weft_host_completed_request(void) { return &ompi_request_empty; }

static ompi_request_t injected;

static int free_injected(MPI_Request* request) {
  *request = MPI_REQUEST_NULL;
  weft_pml_flush();
  return OMPI_SUCCESS;
}

// Like Open MPI's empty request, which does not exist yet when the pml opens.
void weft_host_prepare_requests(void) {
  OBJ_CONSTRUCT(&injected, ompi_request_t);
  weft_host_open_request(&injected, MPI_COMM_WORLD, false);
  injected.req_type = OMPI_REQUEST_NULL;
  injected.req_complete = REQUEST_COMPLETED;
  injected.req_status = (MPI_Status){.MPI_SOURCE = MPI_PROC_NULL, .MPI_TAG = MPI_ANY_TAG};
  injected.req_free = free_injected;
}

// Of several threads that wait, Open MPI lets one poll and puts the rest to sleep. Waking costs
// microseconds, and on a shared core a time slice, as the woken thread spins until its waker runs
// again. So each polls for itself at first.
static ompi_request_fns_t usual;

static void poll_for(size_t count, ompi_request_t** requests) {
  enum { most_rounds = 1 << 14 };
  size_t next = 0;
  for (int round = 0; round < most_rounds && next < count;) {
    const ompi_request_t* request = requests[next];
    if (request->req_state != OMPI_REQUEST_INACTIVE && !REQUEST_COMPLETE(request)) {
      opal_progress();
      ++round;
    } else if (request->req_status.MPI_ERROR == MPI_SUCCESS) {
      ++next;
    } else {
      return;
    }
  }
}

static int wait_for_one(ompi_request_t** request, ompi_status_public_t* status) {
  poll_for(1, request);
  return usual.req_wait(request, status);
}

static int wait_for_all(size_t count, ompi_request_t** requests, ompi_status_public_t* statuses) {
  poll_for(count, requests);
  return usual.req_wait_all(count, requests, statuses);
}

void weft_host_poll_before_sleeping(void) {
  usual = ompi_request_functions;
  ompi_request_functions.req_wait = wait_for_one;
  ompi_request_functions.req_wait_all = wait_for_all;
}

void weft_host_restore_waits(void) {
  if (usual.req_wait != NULL) ompi_request_functions = usual;
}

MPI_Request weft_host_injected_request(void) { return &injected; }

// Not from Open MPI's free list, whose inline code depends on how that was compiled.
MPI_Message weft_host_open_message(MPI_Comm communicator, const MPI_Status* status, void* state) {
  ompi_message_t* message = OBJ_NEW(ompi_message_t);
  if (message == NULL) return NULL;
  message->comm = communicator;
  message->req_ptr = state;
  message->peer = status->MPI_SOURCE;
  message->count = status->_ucount;
  return message;
}

void* weft_host_close_message(MPI_Message* message) {
  void* state = (*message)->req_ptr;
  if ((*message)->m_f_to_c_index != MPI_UNDEFINED) {
    opal_pointer_array_set_item(&ompi_message_f_to_c_table, (*message)->m_f_to_c_index, NULL);
  }
  OBJ_RELEASE(*message);
  *message = MPI_MESSAGE_NULL;
  return state;
}

void* weft_host_take_attached(size_t size) { return mca_pml_base_bsend_request_alloc_buf(size); }

void weft_host_return_attached(void* room) { mca_pml_base_bsend_request_free(room); }
