#include <ompi_config.h>
// The rest of Open MPI's headers need that one first.
#include <ompi/errhandler/errcode.h>
#include <ompi/proc/proc.h>
#include <opal/runtime/opal_progress.h>
#if OMPI_MAJOR_VERSION >= 5
#include <opal/mca/pmix/pmix-internal.h>
#else
#include <opal/mca/pmix/pmix.h>
#endif

#include "plugin/ompi/host/host.h"

#if OMPI_MAJOR_VERSION >= 5
#define WEFT_EVERYWHERE PMIX_GLOBAL
#else
#define WEFT_EVERYWHERE OPAL_PMIX_GLOBAL
#endif

static char card_key[] = "pml.weft";

uint64_t weft_host_own_name(void) {
  const opal_process_name_t name = OPAL_PROC_MY_NAME;
  return (uint64_t)name.jobid << 32 | name.vpid;
}

const char* weft_host_node_name(void) { return opal_process_info.nodename; }

bool weft_host_publish(const void* card, size_t size) {
  int result = OPAL_ERROR;
  OPAL_MODEX_SEND_STRING(result, WEFT_EVERYWHERE, card_key, (void*)card, size);
  return result == OPAL_SUCCESS;
}

bool weft_host_look_up(uint64_t name, void* card, size_t size) {
  opal_process_name_t process = {.jobid = name >> 32, .vpid = (uint32_t)name};
  int result = OPAL_ERROR;
  uint8_t* found = NULL;
  size_t found_size = 0;
  OPAL_MODEX_RECV_STRING(result, card_key, &process, &found, &found_size);
  const bool fits = result == OPAL_SUCCESS && found != NULL && found_size == size;
  if (fits) memcpy(card, found, size);
  free(found);
  return fits;
}

void weft_host_progress(void) { opal_progress(); }

int weft_host_add_error(const char* text) {
  const int code = ompi_mpi_errcode_add(MPI_ERR_OTHER);
  if (code < 0) return MPI_ERR_OTHER;
  char cut[MPI_MAX_ERROR_STRING] = {0};
  memcpy(cut, text, strnlen(text, sizeof cut - 1));
  ompi_mpi_errnum_add_string(code, cut, sizeof cut);
  return code;
}
