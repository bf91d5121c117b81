// The pml's table of functions.
#include <ompi_config.h>
// The rest of Open MPI's headers need that one first.
#include <limits.h>
#include <ompi/mca/pml/base/base.h>
#include <ompi/runtime/params.h>
#include <opal/runtime/opal_progress.h>

#include "plugin/ompi/host/entry.h"
#include "plugin/ompi/host/host.h"
#include "plugin/ompi/host/library.h"

// Peers are looked up when they are first used.
static int add_processes(struct ompi_proc_t** processes, size_t count) {
  return mca_pml_base_pml_check_selected("weft", processes, count);
}

static int remove_processes(struct ompi_proc_t** processes, size_t count) {
  (void)processes, (void)count;
  return OMPI_SUCCESS;
}

static int enable(bool enabled) {
  (void)enabled;
  return OMPI_SUCCESS;
}

static int dump(MPI_Comm communicator, int verbosity) {
  (void)communicator, (void)verbosity;
  return OMPI_ERR_NOT_SUPPORTED;
}

static enum weft_send_mode mode_of(mca_pml_base_send_mode_t mode) {
  if (mode == MCA_PML_BASE_SEND_SYNCHRONOUS) return weft_synchronous_send;
  return mode == MCA_PML_BASE_SEND_BUFFERED ? weft_buffered_send : weft_standard_send;
}

static int send_now(const void* buffer, size_t count, MPI_Datatype type, int rank, int tag,
                    mca_pml_base_send_mode_t mode, MPI_Comm communicator) {
  return weft_pml_send(buffer, count, type, rank, tag, mode_of(mode), communicator);
}

static int start_send(const void* buffer, size_t count, MPI_Datatype type, int rank, int tag,
                      mca_pml_base_send_mode_t mode, MPI_Comm communicator, MPI_Request* request) {
  return weft_pml_isend(buffer, count, type, rank, tag, mode_of(mode), communicator, request);
}

static int prepare_send(const void* buffer, size_t count, MPI_Datatype type, int rank, int tag,
                        mca_pml_base_send_mode_t mode, MPI_Comm communicator,
                        MPI_Request* request) {
  return weft_pml_send_init(buffer, count, type, rank, tag, mode_of(mode), communicator, request);
}

static mca_pml_base_module_t pml = {
    .pml_add_procs = add_processes,
    .pml_del_procs = remove_processes,
    .pml_enable = enable,
    .pml_progress = weft_progress,
    .pml_add_comm = weft_pml_add_communicator,
    .pml_del_comm = weft_pml_remove_communicator,
    .pml_irecv_init = weft_pml_receive_init,
    .pml_irecv = weft_pml_ireceive,
    .pml_recv = weft_pml_receive,
    .pml_isend_init = prepare_send,
    .pml_isend = start_send,
    .pml_send = send_now,
    .pml_iprobe = weft_pml_iprobe,
    .pml_probe = weft_pml_probe,
    .pml_start = weft_host_start_requests,
    .pml_improbe = weft_pml_improbe,
    .pml_mprobe = weft_pml_mprobe,
    .pml_imrecv = weft_pml_imreceive,
    .pml_mrecv = weft_pml_mreceive,
    .pml_dump = dump,
    .pml_max_contextid = INT_MAX,
    .pml_max_tag = INT_MAX,
#if OMPI_MAJOR_VERSION >= 5
    .pml_flags = MCA_PML_BASE_FLAG_SUPPORTS_EXT_CID,
#endif
};

mca_pml_base_module_t* weft_host_open_pml(int* priority, bool progress_threads, bool threaded) {
#if OMPI_MAJOR_VERSION >= 5 && OPAL_ENABLE_FT_MPI
  if (ompi_ftmpi_enabled) {
    weft_log_error(
        "the native route does not serve Open MPI's fault tolerance (--with-ft); use `weft run "
        "--route btl`");
    return NULL;
  }
#endif
  if (!weft_open(threaded || progress_threads)) return NULL;
  weft_host_prepare_requests();
  if (threaded) weft_host_poll_before_sleeping();
  *priority = 100;
  return &pml;
}

int weft_host_close_pml(void) {
  opal_progress_unregister(weft_progress);
  weft_host_restore_waits();
  weft_close();
  return OMPI_SUCCESS;
}
