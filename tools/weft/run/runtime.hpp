#pragma once

#include <string>

#include "tools/weft/run/variables.hpp"
#include "weft/error.hpp"

namespace weft::tool {

enum class Mpi { openmpi4, openmpi5, mpich };

/// How Open MPI reaches Weft: through Weft's own components, or through libfabric, from the layer
/// that leaves matching to it or from the one that only moves bytes.
enum class Route { native, mtl, btl };

/// The values of --mpi, in the order of Mpi. They also name the broadcast libraries.
Words mpi_names();
std::string name_of(Mpi mpi);

/// The MPI called `name` or, if that is empty, the one that `launcher --version` describes. Any
/// other program than an MPI's launcher is not run, and stands for the mpiexec on PATH.
Result<Mpi> recognise_mpi(const std::string& name, const std::string& launcher);

/// Such as "4.1.4", if the launcher, or else the mpiexec on PATH, is that Open MPI's. Else empty.
std::string open_mpi_release(Mpi mpi, const std::string& launcher);

bool is_srun(const std::string& launcher);
/// By its name, such as mpirun or mpiexec.hydra.
bool is_mpi_launcher(const std::string& program);

/// Makes MPICH take each rank for a node, so that it leaves all traffic to Weft.
inline constexpr const char* mpich_no_local_variable = "MPIR_CVAR_NOLOCAL";

/// Variables that put the MPI on Weft and leave it no other transport to choose.
Variables selection_variables(Mpi mpi, Route route);

/// Variables that only make the route work better; the user's own values take precedence.
Variables tuning_variables(Mpi mpi, Route route);

}  // namespace weft::tool
