#pragma once

#include <string>

#include "tools/weft/run/variables.hpp"
#include "weft/error.hpp"

namespace weft::tool {

enum class Mpi { openmpi4, openmpi5, mpich };

/// Which of Open MPI's layers calls libfabric: the one that leaves matching to it, or the one
/// that only moves bytes.
enum class Route { mtl, btl };

/// The values of --mpi, in the order of Mpi. They also name the broadcast libraries.
Words mpi_names();
std::string name_of(Mpi mpi);

/// The MPI called `name` or, if that is empty, the one that `launcher --version` describes. srun
/// and an empty launcher stand for the mpiexec on PATH.
Result<Mpi> recognise_mpi(const std::string& name, const std::string& launcher);

bool is_srun(const std::string& launcher);

/// Variables that put all traffic on Weft and leave the MPI nothing else to choose.
Variables selection_variables(Mpi mpi, Route route);

/// Variables that only make the route work better; the user's own values take precedence.
Variables tuning_variables(Mpi mpi, Route route);

}  // namespace weft::tool
