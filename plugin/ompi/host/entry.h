// The calls that Open MPI makes to Weft. pml.c, osc.c and coll.c put them in its tables.
#pragma once

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
#define WEFT_NOEXCEPT noexcept
extern "C" {
#else
#define WEFT_NOEXCEPT
#endif

/// Says why, if it fails.
bool weft_open(bool threaded) WEFT_NOEXCEPT;
void weft_close(void) WEFT_NOEXCEPT;
bool weft_is_open(void) WEFT_NOEXCEPT;
int weft_progress(void) WEFT_NOEXCEPT;
void weft_log_error(const char* text) WEFT_NOEXCEPT;

void weft_request_start(MPI_Request request) WEFT_NOEXCEPT;
void weft_request_cancel(MPI_Request request) WEFT_NOEXCEPT;
void weft_request_free(MPI_Request request) WEFT_NOEXCEPT;

enum weft_send_mode { weft_standard_send, weft_synchronous_send, weft_buffered_send };

int weft_pml_add_communicator(MPI_Comm communicator) WEFT_NOEXCEPT;
int weft_pml_remove_communicator(MPI_Comm communicator) WEFT_NOEXCEPT;

int weft_pml_send(const void* buffer, size_t count, MPI_Datatype type, int rank, int tag,
                  enum weft_send_mode mode, MPI_Comm communicator) WEFT_NOEXCEPT;
int weft_pml_isend(const void* buffer, size_t count, MPI_Datatype type, int rank, int tag,
                   enum weft_send_mode mode, MPI_Comm communicator,
                   MPI_Request* request) WEFT_NOEXCEPT;
void weft_pml_flush(void) WEFT_NOEXCEPT;
int weft_pml_send_init(const void* buffer, size_t count, MPI_Datatype type, int rank, int tag,
                       enum weft_send_mode mode, MPI_Comm communicator,
                       MPI_Request* request) WEFT_NOEXCEPT;

int weft_pml_receive(void* buffer, size_t count, MPI_Datatype type, int rank, int tag,
                     MPI_Comm communicator, MPI_Status* status) WEFT_NOEXCEPT;
int weft_pml_ireceive(void* buffer, size_t count, MPI_Datatype type, int rank, int tag,
                      MPI_Comm communicator, MPI_Request* request) WEFT_NOEXCEPT;
int weft_pml_receive_init(void* buffer, size_t count, MPI_Datatype type, int rank, int tag,
                          MPI_Comm communicator, MPI_Request* request) WEFT_NOEXCEPT;

int weft_pml_iprobe(int rank, int tag, MPI_Comm communicator, int* found,
                    MPI_Status* status) WEFT_NOEXCEPT;
int weft_pml_probe(int rank, int tag, MPI_Comm communicator, MPI_Status* status) WEFT_NOEXCEPT;
int weft_pml_improbe(int rank, int tag, MPI_Comm communicator, int* found, MPI_Message* message,
                     MPI_Status* status) WEFT_NOEXCEPT;
int weft_pml_mprobe(int rank, int tag, MPI_Comm communicator, MPI_Message* message,
                    MPI_Status* status) WEFT_NOEXCEPT;
int weft_pml_mreceive(void* buffer, size_t count, MPI_Datatype type, MPI_Message* message,
                      MPI_Status* status) WEFT_NOEXCEPT;
int weft_pml_imreceive(void* buffer, size_t count, MPI_Datatype type, MPI_Message* message,
                       MPI_Request* request) WEFT_NOEXCEPT;

/// For an allocated window, sets `*base`.
int weft_osc_create(MPI_Win window, MPI_Comm communicator, int flavor, void** base, size_t size,
                    int unit, size_t alignment, void** state) WEFT_NOEXCEPT;
int weft_osc_free(MPI_Win window) WEFT_NOEXCEPT;
int weft_osc_attach(MPI_Win window, void* start, size_t size) WEFT_NOEXCEPT;
int weft_osc_detach(MPI_Win window, const void* start) WEFT_NOEXCEPT;
/// The size is 0 where loads and stores do not reach the rank's memory.
int weft_osc_query_mapped(MPI_Win window, int rank, size_t* size, int* unit,
                          void** base) WEFT_NOEXCEPT;

// In these three, `request` may be null.
int weft_osc_put(const void* origin, int count, MPI_Datatype type, int rank, MPI_Aint displacement,
                 int target_count, MPI_Datatype target_type, MPI_Win window,
                 MPI_Request* request) WEFT_NOEXCEPT;
int weft_osc_get(void* origin, int count, MPI_Datatype type, int rank, MPI_Aint displacement,
                 int target_count, MPI_Datatype target_type, MPI_Win window,
                 MPI_Request* request) WEFT_NOEXCEPT;
/// `result_type` is null if the old values are not wanted.
int weft_osc_accumulate(const void* origin, int count, MPI_Datatype type, void* result,
                        int result_count, MPI_Datatype result_type, int rank, MPI_Aint displacement,
                        int target_count, MPI_Datatype target_type, MPI_Op op, MPI_Win window,
                        MPI_Request* request) WEFT_NOEXCEPT;
int weft_osc_fetch_and_op(const void* origin, void* result, MPI_Datatype type, int rank,
                          MPI_Aint displacement, MPI_Op op, MPI_Win window) WEFT_NOEXCEPT;
int weft_osc_compare_and_swap(const void* origin, const void* comparand, void* result,
                              MPI_Datatype type, int rank, MPI_Aint displacement,
                              MPI_Win window) WEFT_NOEXCEPT;

int weft_osc_fence(int assertions, MPI_Win window) WEFT_NOEXCEPT;
int weft_osc_start(MPI_Group group, int assertions, MPI_Win window) WEFT_NOEXCEPT;
int weft_osc_complete(MPI_Win window) WEFT_NOEXCEPT;
int weft_osc_post(MPI_Group group, int assertions, MPI_Win window) WEFT_NOEXCEPT;
int weft_osc_wait(MPI_Win window) WEFT_NOEXCEPT;
int weft_osc_test(MPI_Win window, int* ended) WEFT_NOEXCEPT;
int weft_osc_lock(int type, int rank, int assertions, MPI_Win window) WEFT_NOEXCEPT;
int weft_osc_unlock(int rank, MPI_Win window) WEFT_NOEXCEPT;
int weft_osc_lock_all(int assertions, MPI_Win window) WEFT_NOEXCEPT;
int weft_osc_unlock_all(MPI_Win window) WEFT_NOEXCEPT;
int weft_osc_flush(int rank, MPI_Win window) WEFT_NOEXCEPT;
int weft_osc_flush_all(MPI_Win window) WEFT_NOEXCEPT;
int weft_osc_sync(MPI_Win window) WEFT_NOEXCEPT;

void weft_coll_publish(void) WEFT_NOEXCEPT;
int weft_coll_open(void) WEFT_NOEXCEPT;
void weft_coll_close(void) WEFT_NOEXCEPT;
int weft_coll_progress(void) WEFT_NOEXCEPT;
void weft_coll_forget(void* state) WEFT_NOEXCEPT;

/// These two note a blocking collective for `weft status`. The second takes what the first gave.
const char* weft_coll_enter(MPI_Comm communicator, const char* name) WEFT_NOEXCEPT;
void weft_coll_leave(MPI_Comm communicator, const char* outer) WEFT_NOEXCEPT;
/// In place of an error code, on all ranks alike. `*state` is the communicator's, and null at
/// first.
enum { weft_not_served = 0x7fffffff };
int weft_coll_barrier(MPI_Comm communicator, void** state) WEFT_NOEXCEPT;
int weft_coll_broadcast(void* buffer, size_t count, MPI_Datatype type, int root,
                        MPI_Comm communicator, void** state) WEFT_NOEXCEPT;
int weft_coll_allreduce(const void* input, void* output, size_t count, MPI_Datatype type, MPI_Op op,
                        MPI_Comm communicator, void** state) WEFT_NOEXCEPT;
int weft_coll_allgather(const void* input, size_t input_count, MPI_Datatype input_type,
                        void* output, size_t count, MPI_Datatype type, MPI_Comm communicator,
                        void** state) WEFT_NOEXCEPT;
int weft_coll_start_broadcast(void* buffer, size_t count, MPI_Datatype type, int root,
                              MPI_Comm communicator, void** state,
                              MPI_Request* request) WEFT_NOEXCEPT;
int weft_coll_prepare_broadcast(void* buffer, size_t count, MPI_Datatype type, int root,
                                MPI_Comm communicator, MPI_Request* request) WEFT_NOEXCEPT;
int weft_coll_restart(void* broadcast) WEFT_NOEXCEPT;
void weft_coll_free(void* broadcast) WEFT_NOEXCEPT;

#ifdef __cplusplus
}
#endif
