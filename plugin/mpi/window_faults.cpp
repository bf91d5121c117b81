// Ways round two faults of Open MPI 4's osc/rdma, which occur over any btl.
//
// It dereferences a null pointer when a rank aims a 64-bit MPI_Compare_and_swap at itself in a
// created window that lies within one node. Weft executes the other ranks' atomics with the
// processor's instructions, so this one can use them too.
//
// At the first access to another node in a dynamic window, versions 4.1.1 to 4.1.4 wait for a lock
// that they hold themselves. Such a window goes to osc/pt2pt instead.
#include <mpi.h>

#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION == 4

#include <dlfcn.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <utility>

#include "plugin/mpi/host.hpp"
#include "plugin/mpi/runtime.hpp"
#include "weft/export.hpp"
#include "weft/log.hpp"

namespace weft::mpi {
namespace {

auto* const host_create_dynamic =
    host_function<decltype(PMPI_Win_create_dynamic)>("PMPI_Win_create_dynamic");
auto* const host_compare_and_swap =
    host_function<decltype(PMPI_Compare_and_swap)>("PMPI_Compare_and_swap");

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool weft_serves_windows() {
  return variable("FI_PROVIDER") == "weft" && variable("OMPI_MCA_btl") == "self,ofi" &&
         variable("OMPI_MCA_osc") == "rdma,sm,pt2pt";
}

// On several nodes a rank's atomics to itself pass through Weft, and this one could overtake them.
bool weft_serves_windows_on_one_node() {
  return weft_serves_windows() && !variable("OMPI_COMM_WORLD_SIZE").empty() &&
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

// The way round is collective, so every member must take it.
bool all_members_have_the_library(MPI_Comm communicator) try {
  const Runtime* runtime = Runtime::get();
  if (runtime == nullptr || communicator == MPI_COMM_NULL) return false;
  if (runtime->agreement().preload_is_even && lies_within_world(communicator)) return true;
  warn_once("dynamic_window_unguarded",
            "Open MPI 4 hangs in a dynamic window across nodes, and Weft cannot prevent that "
            "unless all members are ranks of one job that have its preloaded library; add `--mca "
            "osc pt2pt,sm`, or use Open MPI 5");
  return false;
} catch (const CallFailed&) {
  return false;
}

bool spans_nodes(MPI_Comm communicator) {
  MPI_Comm node = MPI_COMM_NULL;
  if (PMPI_Comm_split_type(communicator, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node) !=
      MPI_SUCCESS) {
    return false;
  }
  int all = 0;
  int near = 0;
  PMPI_Comm_size(communicator, &all);
  PMPI_Comm_size(node, &near);
  PMPI_Comm_free(&node);
  return near < all;
}

// The priority by which osc/rdma competes for each new window. MPI_T offers it read-only.
unsigned* rdma_priority() {
  using Find = int(const char*, int*);
  using Locate = int(int, unsigned**, void*, void*);
  auto* find = reinterpret_cast<Find*>(::dlsym(RTLD_DEFAULT, "mca_base_var_find_by_name"));
  auto* locate = reinterpret_cast<Locate*>(::dlsym(RTLD_DEFAULT, "mca_base_var_get_value"));
  int index = 0;
  unsigned* priority = nullptr;
  if (find != nullptr && locate != nullptr && find("osc_rdma_priority", &index) == 0) {
    locate(index, &priority, nullptr, nullptr);
  }
  return priority;
}

std::atomic<bool> swap_may_hang{false};

// osc/pt2pt answers a swap with a blocking send from inside its progress function. Over a btl that
// cannot send at once, it then re-enters itself and waits for its own operation.
void warn_of_dynamic_swap(MPI_Win window) {
  if (!swap_may_hang.load(std::memory_order_relaxed) || window == MPI_WIN_NULL ||
      *window_attribute<int>(window, MPI_WIN_CREATE_FLAVOR) != MPI_WIN_FLAVOR_DYNAMIC) {
    return;
  }
  swap_may_hang = false;
  warn_once("dynamic_swap",
            "Open MPI 4 can hang when ranks contend with MPI_Compare_and_swap in a dynamic window "
            "on the btl route; use `weft run --route mtl`, or Open MPI 5");
}

int create_dynamic_over_messages(MPI_Info info, MPI_Comm communicator, MPI_Win* window) {
  int level = 0;
  PMPI_Query_thread(&level);
  unsigned* priority = rdma_priority();
  if (priority == nullptr || level == MPI_THREAD_MULTIPLE) {
    log_line(LogLevel::error,
             "Open MPI 4 would hang in a dynamic window across nodes, and its other component "
             "refuses MPI_THREAD_MULTIPLE; ask for a lower thread level, or use Open MPI 5");
    PMPI_Comm_call_errhandler(communicator, MPI_ERR_WIN);
    return MPI_ERR_WIN;
  }
  fall_back("dynamic_window",
            "dynamic windows across nodes use messages (osc/pt2pt) in place of RDMA, since Open "
            "MPI 4's osc/rdma hangs in them; Open MPI 5 does not");
  swap_may_hang = variable("OMPI_MCA_pml") == "ob1";
  const unsigned usual = std::exchange(*priority, 0);
  const int code = host_create_dynamic(info, communicator, window);
  *priority = usual;
  return code;
}

}  // namespace

extern "C" WEFT_API int weft_mpi_win_create_dynamic(MPI_Info info, MPI_Comm comm, MPI_Win* win) {
  constexpr bool would_hang =
      OMPI_MINOR_VERSION == 1 && OMPI_RELEASE_VERSION >= 1 && OMPI_RELEASE_VERSION <= 4;
  if (would_hang && weft_serves_windows() && all_members_have_the_library(comm) &&
      spans_nodes(comm)) {
    return create_dynamic_over_messages(info, comm, win);
  }
  return host_create_dynamic(info, comm, win);
}

extern "C" WEFT_API int weft_mpi_compare_and_swap(const void* origin_addr, const void* compare_addr,
                                                  void* result_addr, MPI_Datatype datatype,
                                                  int target_rank, MPI_Aint target_disp,
                                                  MPI_Win win) {
  warn_of_dynamic_swap(win);
  std::uint64_t* word = crashing_target(datatype, target_rank, target_disp, win);
  if (word == nullptr) {
    return host_compare_and_swap(origin_addr, compare_addr, result_addr, datatype, target_rank,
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

}  // namespace weft::mpi

#endif
