// The entry points that the preloaded library passes calls on to.
// Everything else in this library calls the host MPI by its PMPI names.
#include <mpi.h>

#include <exception>
#include <new>

#include "plugin/mpi/communicator.hpp"
#include "plugin/mpi/host.hpp"
#include "weft/export.hpp"
#include "weft/log.hpp"

namespace weft::mpi {
namespace {

bool broadcast_by_multicast(const Message& message, int root, MPI_Comm communicator) {
  const Result<Settings>& settings = process_settings();
  if (communicator == MPI_COMM_NULL || broadcast_is_off()) return false;
  Runtime* runtime = Runtime::get();
  if (runtime == nullptr) return false;
  if (!settings) {
    log_line(LogLevel::error, settings.error().message);
    throw CallFailed{};
  }
  return runtime->communicator(communicator).broadcast(message, root);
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

template <typename Count, typename HostCall>
int broadcast(void* buffer, Count count, MPI_Datatype type, int root, MPI_Comm communicator,
              HostCall host_call) {
  bool done = false;
  const int code = guarded(communicator, [&] {
    done = broadcast_by_multicast({buffer, count, type}, root, communicator);
  });
  return done || code != MPI_SUCCESS ? code : host_call(buffer, count, type, root, communicator);
}

}  // namespace

extern "C" {

WEFT_API int weft_mpi_start(const Handover* handover) {
  return guarded(MPI_COMM_WORLD, [&] { Runtime::start(agree_on_preload(*handover)); });
}

WEFT_API int weft_mpi_bcast(void* buffer, int count, MPI_Datatype type, int root,
                            MPI_Comm communicator) {
  return broadcast(buffer, count, type, root, communicator, host_bcast);
}

#ifndef OPEN_MPI
WEFT_API int weft_mpi_bcast_c(void* buffer, MPI_Count count, MPI_Datatype type, int root,
                              MPI_Comm communicator) {
  static auto* const host_call = host_function<decltype(PMPI_Bcast_c)>("PMPI_Bcast_c");
  return broadcast(buffer, count, type, root, communicator, host_call);
}
#endif

}  // extern "C"

}  // namespace weft::mpi
