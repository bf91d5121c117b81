// Open MPI 4's osc/rdma, over any btl, dereferences a null pointer when a rank aims a 64-bit
// MPI_Compare_and_swap at itself in a created window that lies within one node. Weft executes
// the other ranks' atomics with the processor's instructions, so this one can use them too.
#include <mpi.h>

#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION == 4

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "weft/export.hpp"

namespace weft::mpi {
namespace {

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// On several nodes a rank's atomics to itself pass through Weft, and this one could overtake them.
bool weft_serves_windows_on_one_node() {
  return variable("FI_PROVIDER") == "weft" && variable("OMPI_MCA_btl") == "self,ofi" &&
         variable("OMPI_MCA_osc") == "rdma,sm" && !variable("OMPI_COMM_WORLD_SIZE").empty() &&
         variable("OMPI_COMM_WORLD_SIZE") == variable("OMPI_COMM_WORLD_LOCAL_SIZE");
}

template <typename T>
T* window_attribute(MPI_Win window, int key) {
  T* value = nullptr;
  int found = 0;
  PMPI_Win_get_attr(window, key, static_cast<void*>(&value), &found);
  return value;
}

int own_rank_in(MPI_Win window) {
  MPI_Group group = MPI_GROUP_NULL;
  int rank = MPI_UNDEFINED;
  PMPI_Win_get_group(window, &group);
  PMPI_Group_rank(group, &rank);
  PMPI_Group_free(&group);
  return rank;
}

// The word that the call aims at, if the call is one that would crash.
std::uint64_t* crashing_target(MPI_Datatype type, int rank, MPI_Aint displacement, MPI_Win window) {
  static const bool applies = weft_serves_windows_on_one_node();
  if (!applies || window == MPI_WIN_NULL || type == MPI_DATATYPE_NULL) return nullptr;
  int size = 0;
  PMPI_Type_size(type, &size);
  if (size != sizeof(std::uint64_t) || rank != own_rank_in(window) ||
      *window_attribute<int>(window, MPI_WIN_CREATE_FLAVOR) != MPI_WIN_FLAVOR_CREATE) {
    return nullptr;
  }
  const MPI_Aint offset = displacement * *window_attribute<int>(window, MPI_WIN_DISP_UNIT);
  if (offset < 0 || offset + size > *window_attribute<MPI_Aint>(window, MPI_WIN_SIZE))
    return nullptr;
  return reinterpret_cast<std::uint64_t*>(window_attribute<char>(window, MPI_WIN_BASE) + offset);
}

}  // namespace
}  // namespace weft::mpi

extern "C" WEFT_API int MPI_Compare_and_swap(const void* origin_addr, const void* compare_addr,
                                             void* result_addr, MPI_Datatype datatype,
                                             int target_rank, MPI_Aint target_disp, MPI_Win win) {
  std::uint64_t* word = weft::mpi::crashing_target(datatype, target_rank, target_disp, win);
  if (word == nullptr) {
    return PMPI_Compare_and_swap(origin_addr, compare_addr, result_addr, datatype, target_rank,
                                 target_disp, win);
  }
  std::uint64_t found = 0;
  std::uint64_t replacement = 0;
  std::memcpy(&found, compare_addr, sizeof found);
  std::memcpy(&replacement, origin_addr, sizeof replacement);
  __atomic_compare_exchange_n(word, &found, replacement, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
  std::memcpy(result_addr, &found, sizeof found);
  return MPI_SUCCESS;
}

#endif
