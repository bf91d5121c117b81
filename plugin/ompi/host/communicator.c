#include <ompi_config.h>
// The rest of Open MPI's headers need that one first.
#include <ompi/communicator/communicator.h>

#include "plugin/ompi/host/host.h"

void* weft_host_communicator_state(MPI_Comm communicator) { return communicator->c_pml_comm; }

void weft_host_set_communicator_state(MPI_Comm communicator, void* state) {
  communicator->c_pml_comm = state;
}

const char* weft_host_communicator_name(MPI_Comm communicator) {
  return (communicator->c_flags & OMPI_COMM_NAMEISSET) != 0 ? communicator->c_name : "";
}

int weft_host_own_rank(MPI_Comm communicator) { return ompi_comm_rank(communicator); }

int weft_host_remote_size(MPI_Comm communicator) {
  return communicator->c_remote_group->grp_proc_count;
}

uint64_t weft_host_name_of(MPI_Comm communicator, int rank) {
  const opal_process_name_t name = ompi_group_get_proc_name(communicator->c_remote_group, rank);
  return (uint64_t)name.jobid << 32 | name.vpid;
}

bool weft_host_context_id(MPI_Comm communicator, uint64_t id[2]) {
#if OMPI_MAJOR_VERSION >= 5
  if (!OMPI_COMM_IS_GLOBAL_INDEX(communicator)) {
    id[0] = communicator->c_contextid.cid_base;
    id[1] = communicator->c_contextid.cid_sub.u64;
    return true;
  }
  id[0] = ompi_comm_get_local_cid(communicator);
#else
  id[0] = ompi_comm_get_cid(communicator);
#endif
  return false;
}

void weft_host_retain_communicator(MPI_Comm communicator) { OBJ_RETAIN(communicator); }

__attribute__((noinline)) static void release_in_general(MPI_Comm communicator) {
  OBJ_RELEASE(communicator);
}

void weft_host_release_communicator(MPI_Comm communicator) {
  opal_object_t* object = (opal_object_t*)communicator;
  const int32_t references = object->obj_reference_count;
  if (opal_using_threads() || references == 1) {
    release_in_general(communicator);
  } else {
    object->obj_reference_count = references - 1;
  }
}

void weft_host_free_communicator(MPI_Comm communicator) { ompi_comm_free(&communicator); }
