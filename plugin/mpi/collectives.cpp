// The entry points that the preloaded library passes calls on to.
// Everything else in this library calls the host MPI by its PMPI names.
#include <mpi.h>

#include <exception>
#include <new>

#include "plugin/mpi/communicator.hpp"
#include "plugin/mpi/host.hpp"
#include "plugin/mpi/requests.hpp"
#include "weft/export.hpp"
#include "weft/log.hpp"

namespace weft::mpi {
namespace {

/// Null if Weft has no part in this job's collectives.
Communicator* communicator_of(MPI_Comm handle) {
  Runtime* runtime = Runtime::get();
  if (handle == MPI_COMM_NULL || runtime == nullptr || broadcast_is_off()) return nullptr;
  if (const Result<Settings>& settings = process_settings(); !settings) {
    log_line(LogLevel::error, settings.error().message);
    throw CallFailed{};
  }
  const Agreement& agreement = runtime->agreement();
  return agreement.may_broadcast || !agreement.obstacle.empty() ? &runtime->communicator(handle)
                                                                : nullptr;
}

/// Runs `work`, and passes its failure to the communicator's error handler.
template <typename Work>
int guarded(MPI_Comm communicator, Work work) {
  CallFailed failure;
  try {
    work();
    return MPI_SUCCESS;
  } catch (const CallFailed& thrown) {
    failure = thrown;
  } catch (const std::bad_alloc&) {
    failure.code = MPI_ERR_NO_MEM;
  } catch (const std::exception& error) {
    log_line(LogLevel::error, error.what());
  }
  if (!failure.handled) PMPI_Comm_call_errhandler(communicator, failure.code);
  return failure.code;
}

/// Calls `host` unless `weft` serves the call, or fails.
template <typename Weft, typename Host>
int offer(MPI_Comm handle, Weft weft, Host host) {
  bool done = false;
  const int code = guarded(handle, [&] {
    Communicator* communicator = communicator_of(handle);
    done = communicator != nullptr && weft(*communicator);
  });
  return done || code != MPI_SUCCESS ? code : host();
}

template <typename Count, typename Host>
int broadcast(Host host, void* buffer, Count count, MPI_Datatype type, int root, MPI_Comm handle) {
  return offer(
      handle,
      [&](Communicator& ranks) {
        return ranks.broadcast({buffer, count, type}, root);
      },
      [&] { return host(buffer, count, type, root, handle); });
}

template <typename Count, typename Host>
int allreduce(Host host, const void* input, void* output, Count count, MPI_Datatype type, MPI_Op op,
              MPI_Comm handle) {
  return offer(
      handle,
      [&](Communicator& ranks) {
        return ranks.allreduce(input, {output, count, type}, op);
      },
      [&] { return host(input, output, count, type, op, handle); });
}

template <typename Count, typename Host>
int allgather(Host host, const void* input, Count input_count, MPI_Datatype input_type,
              void* output, Count count, MPI_Datatype type, MPI_Comm handle) {
  const Message own{const_cast<void*>(input), input_count, input_type};
  return offer(
      handle,
      [&](Communicator& ranks) {
        return ranks.allgather(own, {output, count, type});
      },
      [&] { return host(input, input_count, input_type, output, count, type, handle); });
}

#ifndef OPEN_MPI
template <typename Count, typename Host>
int ibcast(Host host, void* buffer, Count count, MPI_Datatype type, int root, MPI_Comm communicator,
           MPI_Request* request) {
  return offer(
      communicator,
      [&](Communicator& ranks) {
        return start_broadcast(ranks, {buffer, count, type}, root, request);
      },
      [&] { return host(buffer, count, type, root, communicator, request); });
}

template <typename Count, typename Host>
int bcast_init(Host host, void* buffer, Count count, MPI_Datatype type, int root,
               MPI_Comm communicator, MPI_Info info, MPI_Request* request) {
  return offer(
      communicator,
      [&](Communicator& ranks) {
        return prepare_broadcast(ranks, {buffer, count, type}, root, request);
      },
      [&] { return host(buffer, count, type, root, communicator, info, request); });
}
#endif

}  // namespace

extern "C" {

WEFT_API int weft_mpi_start(const Handover* handover) {
  return guarded(MPI_COMM_WORLD, [&] { Runtime::start(agree_on_preload(*handover)); });
}

WEFT_API int weft_mpi_barrier(MPI_Comm communicator) {
  static auto* const host = host_function<decltype(PMPI_Barrier)>("PMPI_Barrier");
  return offer(
      communicator, [](Communicator& ranks) { return ranks.barrier(); },
      [&] { return host(communicator); });
}

WEFT_API int weft_mpi_bcast(void* buffer, int count, MPI_Datatype type, int root,
                            MPI_Comm communicator) {
  static auto* const host = host_function<decltype(PMPI_Bcast)>("PMPI_Bcast");
  return broadcast(host, buffer, count, type, root, communicator);
}

WEFT_API int weft_mpi_allreduce(const void* input, void* output, int count, MPI_Datatype type,
                                MPI_Op op, MPI_Comm communicator) {
  static auto* const host = host_function<decltype(PMPI_Allreduce)>("PMPI_Allreduce");
  return allreduce(host, input, output, count, type, op, communicator);
}

WEFT_API int weft_mpi_allgather(const void* input, int input_count, MPI_Datatype input_type,
                                void* output, int count, MPI_Datatype type, MPI_Comm communicator) {
  static auto* const host = host_function<decltype(PMPI_Allgather)>("PMPI_Allgather");
  return allgather(host, input, input_count, input_type, output, count, type, communicator);
}

#ifndef OPEN_MPI
WEFT_API int weft_mpi_bcast_c(void* buffer, MPI_Count count, MPI_Datatype type, int root,
                              MPI_Comm communicator) {
  static auto* const host = host_function<decltype(PMPI_Bcast_c)>("PMPI_Bcast_c");
  return broadcast(host, buffer, count, type, root, communicator);
}

WEFT_API int weft_mpi_allreduce_c(const void* input, void* output, MPI_Count count,
                                  MPI_Datatype type, MPI_Op op, MPI_Comm communicator) {
  static auto* const host = host_function<decltype(PMPI_Allreduce_c)>("PMPI_Allreduce_c");
  return allreduce(host, input, output, count, type, op, communicator);
}

WEFT_API int weft_mpi_allgather_c(const void* input, MPI_Count input_count, MPI_Datatype input_type,
                                  void* output, MPI_Count count, MPI_Datatype type,
                                  MPI_Comm communicator) {
  static auto* const host = host_function<decltype(PMPI_Allgather_c)>("PMPI_Allgather_c");
  return allgather(host, input, input_count, input_type, output, count, type, communicator);
}

WEFT_API int weft_mpi_ibcast(void* buffer, int count, MPI_Datatype type, int root,
                             MPI_Comm communicator, MPI_Request* request) {
  static auto* const host = host_function<decltype(PMPI_Ibcast)>("PMPI_Ibcast");
  return ibcast(host, buffer, count, type, root, communicator, request);
}

WEFT_API int weft_mpi_bcast_init(void* buffer, int count, MPI_Datatype type, int root,
                                 MPI_Comm communicator, MPI_Info info, MPI_Request* request) {
  static auto* const host = host_function<decltype(PMPI_Bcast_init)>("PMPI_Bcast_init");
  return bcast_init(host, buffer, count, type, root, communicator, info, request);
}

WEFT_API int weft_mpi_ibcast_c(void* buffer, MPI_Count count, MPI_Datatype type, int root,
                               MPI_Comm communicator, MPI_Request* request) {
  static auto* const host = host_function<decltype(PMPI_Ibcast_c)>("PMPI_Ibcast_c");
  return ibcast(host, buffer, count, type, root, communicator, request);
}

WEFT_API int weft_mpi_bcast_init_c(void* buffer, MPI_Count count, MPI_Datatype type, int root,
                                   MPI_Comm communicator, MPI_Info info, MPI_Request* request) {
  static auto* const host = host_function<decltype(PMPI_Bcast_init_c)>("PMPI_Bcast_init_c");
  return bcast_init(host, buffer, count, type, root, communicator, info, request);
}

WEFT_API int weft_mpi_start_one(MPI_Request* request) {
  static auto* const host = host_function<decltype(PMPI_Start)>("PMPI_Start");
  const int code = host(request);
  return code != MPI_SUCCESS ? code : guarded(MPI_COMM_SELF, [&] { on_started({request, 1}); });
}

WEFT_API int weft_mpi_start_all(int count, MPI_Request* requests) {
  static auto* const host = host_function<decltype(PMPI_Startall)>("PMPI_Startall");
  const int code = host(count, requests);
  return code != MPI_SUCCESS ? code : guarded(MPI_COMM_SELF, [&] {
    on_started({requests, requests + count});
  });
}

WEFT_API int weft_mpi_request_free(MPI_Request* request) {
  static auto* const host = host_function<decltype(PMPI_Request_free)>("PMPI_Request_free");
  if (request != nullptr) on_free(*request);
  return host(request);
}
#endif

}  // extern "C"

}  // namespace weft::mpi
