// What the components need of Open MPI's internals. Its own headers compile only as C, so only the
// files of this folder and of loader/ include them, and link-time optimisation inlines these calls.
#pragma once

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

// Processes, in process.c. A name holds a process's job in its upper half, and its rank there.

uint64_t weft_host_own_name(void);
uint32_t weft_host_job_size(void);
bool weft_host_is_finalizing(void);
const char* weft_host_node_name(void);
bool weft_host_publish(const void* card, size_t size);
/// False unless the process has published a card of this size.
bool weft_host_look_up(uint64_t name, void* card, size_t size);
/// The same for the coll component, whose card never changes.
bool weft_host_publish_policy(const void* card, size_t size);
bool weft_host_look_up_policy(uint64_t name, void* card, size_t size);
/// Runs all of Open MPI's progress functions, Weft's among them.
void weft_host_progress(void);
/// A new error code of class MPI_ERR_OTHER, for which MPI_Error_string gives `text`.
int weft_host_add_error(const char* text);

// Communicators, in communicator.c. Ranks are those of the remote group.

void* weft_host_communicator_state(MPI_Comm communicator);
void weft_host_set_communicator_state(MPI_Comm communicator, void* state);
/// Empty if it has none.
const char* weft_host_communicator_name(MPI_Comm communicator);
int weft_host_own_rank(MPI_Comm communicator);
int weft_host_remote_size(MPI_Comm communicator);
uint64_t weft_host_name_of(MPI_Comm communicator, int rank);
/// The id that all its processes know it by: 31 bits in `id[0]`, or else, if this gives true, an
/// extended one of 128 bits.
bool weft_host_context_id(MPI_Comm communicator, uint64_t id[2]);
void weft_host_retain_communicator(MPI_Comm communicator);
void weft_host_release_communicator(MPI_Comm communicator);
/// Works during MPI_Finalize too.
void weft_host_free_communicator(MPI_Comm communicator);

// Datatypes, in datatype.c.

size_t weft_host_type_size(MPI_Datatype type);
bool weft_host_is_contiguous(MPI_Datatype type, size_t count);
ptrdiff_t weft_host_true_lower_bound(MPI_Datatype type);
ptrdiff_t weft_host_true_upper_bound(MPI_Datatype type);
ptrdiff_t weft_host_extent(MPI_Datatype type);
/// The one predefined type that `type` is made of, or null.
MPI_Datatype weft_host_element_type(MPI_Datatype type);
/// How many equal blocks, `stride` bytes apart, make up the type. 0 if it is not that regular.
size_t weft_host_regular_blocks(MPI_Datatype type, ptrdiff_t* stride);
bool weft_host_commutes(MPI_Op op);
int weft_host_reduce(const void* operands, void* totals, int count, MPI_Datatype type, MPI_Op op);

/// Walks through `count` items at address 0, and retains their type.
struct opal_convertor_t;
struct opal_convertor_t* weft_host_open_convertor(size_t count, MPI_Datatype type);
void weft_host_close_convertor(struct opal_convertor_t* convertor, MPI_Datatype type);
/// Gives the next of their pieces, at most `*count`. True after the last.
bool weft_host_list_pieces(struct opal_convertor_t* convertor, struct iovec* pieces,
                           uint32_t* count);

// Requests and messages, in request.c.

enum { weft_host_request_size = 256 };

/// Makes a request in that many bytes. Its functions are those of entry.h.
MPI_Request weft_host_construct_request(void* storage, bool of_window);
void weft_host_destroy_request(MPI_Request request);
/// Readies a request for a new use. A persistent one is left inactive.
void weft_host_open_request(MPI_Request request, MPI_Comm communicator, bool persistent);
void weft_host_open_window_request(MPI_Request request, MPI_Win window);
void weft_host_restart_request(MPI_Request request);
MPI_Status* weft_host_status_of(MPI_Request request);
/// Runs the request's callback, which may free it or start other operations.
void weft_host_complete_request(MPI_Request request);
bool weft_host_is_complete(MPI_Request request);
int weft_host_free_request(MPI_Request* request);
/// Requests that are always complete. Freeing the second, as MPI_Wait does, calls weft_pml_flush.
MPI_Request weft_host_completed_request(void);
MPI_Request weft_host_injected_request(void);

/// Null if memory has run out.
MPI_Message weft_host_open_message(MPI_Comm communicator, const MPI_Status* status, void* state);
/// Gives the state.
void* weft_host_close_message(MPI_Message* message);

/// Room in the buffer of MPI_Buffer_attach, or null.
void* weft_host_take_attached(size_t size);
void weft_host_return_attached(void* room);

// Collectives, in coll.c and coll_request.c.

/// Such as "MPI_Reduce", for a negative tag.
const char* weft_host_collective_of(int tag);
/// From now on, Open MPI's progress calls weft_coll_progress.
void weft_host_want_coll_progress(void);
/// Its functions pass `state` to those of entry.h. Null if memory has run out.
MPI_Request weft_host_open_coll_request(MPI_Comm communicator, bool persistent, void* state);
/// A tag for one collective, which all ranks must ask for in the same order.
int weft_host_reserve_tag(MPI_Comm communicator);
/// These four work with any pml.
int weft_host_start_send(const void* bytes, size_t size, int rank, int tag, MPI_Comm communicator,
                         MPI_Request* request);
int weft_host_start_receive(void* bytes, size_t size, int rank, int tag, MPI_Comm communicator,
                            MPI_Request* request);
void weft_host_cancel_any_request(MPI_Request request);
void weft_host_free_any_request(MPI_Request request);

// Windows, in osc.c.

void* weft_host_window_state(MPI_Win window);

#ifdef __cplusplus
}
#endif
