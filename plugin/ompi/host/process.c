#include <ompi_config.h>
// The rest of Open MPI's headers need that one first.
#include <ompi/errhandler/errcode.h>
#include <ompi/proc/proc.h>
#include <ompi/runtime/mpiruntime.h>
#include <opal/runtime/opal_progress.h>
#include <pthread.h>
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

// With sessions, a job may end MPI and begin it again, all processes together. The launcher's
// library would answer with the cards that it has kept, so each round has its own key. Other jobs
// cannot know the round.
static char any_round_key[] = "pml.weft";
static char round_key[32];
static unsigned rounds;
static char policy_key[] = "coll.weft";

uint64_t weft_host_own_name(void) {
  const opal_process_name_t name = OPAL_PROC_MY_NAME;
  return (uint64_t)name.jobid << 32 | name.vpid;
}

uint32_t weft_host_job_size(void) { return ompi_process_info.num_procs; }

bool weft_host_is_finalizing(void) {
  return ompi_mpi_state == OMPI_MPI_STATE_FINALIZE_PAST_COMM_SELF_DESTRUCT;
}

const char* weft_host_node_name(void) { return opal_process_info.nodename; }

static bool publish(char* key, const void* card, size_t size) {
  int result = OPAL_ERROR;
  OPAL_MODEX_SEND_STRING(result, WEFT_EVERYWHERE, key, (void*)card, size);
  return result == OPAL_SUCCESS;
}

// PMIx can leave threads waiting for ever if they ask about one process at the same time.
static bool look_up(char* key, uint64_t name, void* card, size_t size) {
  static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;
  opal_process_name_t process = {.jobid = name >> 32, .vpid = (uint32_t)name};
  int result = OPAL_ERROR;
  uint8_t* found = NULL;
  size_t found_size = 0;
  pthread_mutex_lock(&one_at_a_time);
  OPAL_MODEX_RECV_STRING(result, key, &process, &found, &found_size);
  pthread_mutex_unlock(&one_at_a_time);
  const bool fits = result == OPAL_SUCCESS && found != NULL && found_size == size;
  if (fits) memcpy(card, found, size);
  free(found);
  return fits;
}

bool weft_host_publish(const void* card, size_t size) {
  snprintf(round_key, sizeof round_key, "%s.%u", any_round_key, ++rounds);
  return publish(any_round_key, card, size) && (rounds == 1 || publish(round_key, card, size));
}

bool weft_host_look_up(uint64_t name, void* card, size_t size) {
  const bool knows_round = rounds > 1 && name >> 32 == OPAL_PROC_MY_NAME.jobid;
  return look_up(knows_round ? round_key : any_round_key, name, card, size);
}

bool weft_host_publish_policy(const void* card, size_t size) {
  return publish(policy_key, card, size);
}

bool weft_host_look_up_policy(uint64_t name, void* card, size_t size) {
  return look_up(policy_key, name, card, size);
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
