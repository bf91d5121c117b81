#pragma once

// Finding functions among the libraries of the process.
namespace weft::mpi {

/// The definition of `name` that the program would call without this library, or null.
void* next_definition(const char* name);

/// The same, if that is not the MPI's own but a profiler's.
void* next_profiler(const char* name);

/// The file of a profiler that takes the calls of `name` and does not call `pmpi_name`, or null.
const char* hiding_profiler(const char* name, const char* pmpi_name);

/// Whether the program's MPI is the one that this library was built for.
bool host_fits();

/// The function `name` of the library beside this one. If that is missing, says so and gives null.
void* weft_definition(const char* name);

}  // namespace weft::mpi
