// The entry points that preload.cpp passes calls on to.
// Everything else in the library calls the host MPI by its PMPI names.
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
  if (communicator == MPI_COMM_NULL || (settings && settings->bcast == BcastMode::off))
    return false;
  Runtime* runtime = Runtime::get();
  if (runtime == nullptr) return false;
  if (!settings) {
    log_line(LogLevel::error, settings.error().message);
    throw CallFailed{};
  }
  return runtime->communicator(communicator).broadcast(message, root);
}

template <typename Count, typename HostCall>
int broadcast(void* buffer, Count count, MPI_Datatype type, int root, MPI_Comm communicator,
              HostCall host_call) {
  CallFailed failure;
  bool done = false;
  try {
    done = broadcast_by_multicast({buffer, count, type}, root, communicator);
    failure.code = MPI_SUCCESS;
  } catch (const CallFailed& thrown) {
    failure = thrown;
  } catch (const std::bad_alloc&) {
    failure.code = MPI_ERR_NO_MEM;
  } catch (const std::exception& error) {
    log_line(LogLevel::error, error.what());
  }
  if (failure.code == MPI_SUCCESS) {
    return done ? MPI_SUCCESS : host_call(buffer, count, type, root, communicator);
  }
  if (!failure.handled) PMPI_Comm_call_errhandler(communicator, failure.code);
  return failure.code;
}

}  // namespace
}  // namespace weft::mpi

extern "C" {

WEFT_API int MPI_Bcast(void* buffer, int count, MPI_Datatype datatype, int root, MPI_Comm comm) {
  return weft::mpi::broadcast(buffer, count, datatype, root, comm, PMPI_Bcast);
}

#if MPI_VERSION >= 4
WEFT_API int MPI_Bcast_c(void* buffer, MPI_Count count, MPI_Datatype datatype, int root,
                         MPI_Comm comm) {
  return weft::mpi::broadcast(buffer, count, datatype, root, comm, PMPI_Bcast_c);
}
#endif

#ifdef OPEN_MPI
// Open MPI's Fortran libraries go straight to PMPI_Bcast. Its mpi_f08 handles are structures of
// one integer, and there `error` is optional, so one function serves all three interfaces.
extern MPI_Fint mpi_fortran_bottom_ __attribute__((weak));

WEFT_API void mpi_bcast_(void* buffer, const MPI_Fint* count, const MPI_Fint* type,
                         const MPI_Fint* root, const MPI_Fint* communicator, MPI_Fint* error) {
  const int code = MPI_Bcast(buffer == &mpi_fortran_bottom_ ? MPI_BOTTOM : buffer, *count,
                             PMPI_Type_f2c(*type), *root, PMPI_Comm_f2c(*communicator));
  if (error != nullptr) *error = code;
}

#endif

}  // extern "C"
