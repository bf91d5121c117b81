#include "plugin/mpi/preload/pmix_store.hpp"

#include <pmix.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "plugin/mpi/preload/symbols.hpp"
#include "weft/export.hpp"

namespace weft::mpi::pmix_store {
namespace {

/// The number is the version of the messages in agreement.cpp.
constexpr const char* key = "weft.preload.1";
constexpr int patience_seconds = 5;

std::atomic<bool> watching;
std::atomic<bool> published;

// PMIx's own macros for these structures call into its library, which may not be linked here.
template <typename Function, typename... Arguments>
pmix_status_t call(const char* name, Arguments... arguments) {
  auto* function = reinterpret_cast<Function*>(next_definition(name));
  return function != nullptr ? function(arguments...) : PMIX_ERR_NOT_SUPPORTED;
}

bool collects_data(const pmix_info_t* options, std::size_t count) {
  for (const pmix_info_t* option = options; option != options + count; ++option) {
    if (std::strcmp(option->key, PMIX_COLLECT_DATA) != 0) continue;
    return option->value.type == PMIX_UNDEF || option->value.data.flag;
  }
  return false;
}

void before_fence(const pmix_proc_t* members, std::size_t member_count, const pmix_info_t* options,
                  std::size_t option_count) {
  if (!watching || published || std::getenv("PMIX_NAMESPACE") == nullptr) return;
  const bool of_all =
      member_count == 0 || (member_count == 1 && members->rank == PMIX_RANK_WILDCARD);
  if (!of_all || !collects_data(options, option_count)) return;
  pmix_value_t value{.type = PMIX_UINT32, .data = {.uint32 = 1}};
  published = call<decltype(PMIx_Put)>("PMIx_Put", PMIX_GLOBAL, key, &value) == PMIX_SUCCESS &&
              call<decltype(PMIx_Commit)>("PMIx_Commit") == PMIX_SUCCESS;
}

/// For values that are numbers.
std::optional<std::uint32_t> get(int rank, const char* name, const pmix_info_t& option) {
  pmix_proc_t owner{.rank = static_cast<pmix_rank_t>(rank)};
  std::snprintf(owner.nspace, sizeof owner.nspace, "%s", std::getenv("PMIX_NAMESPACE"));
  pmix_value_t* value = nullptr;
  if (call<decltype(PMIx_Get)>("PMIx_Get", &owner, name, &option, std::size_t{1}, &value) !=
      PMIX_SUCCESS) {
    return std::nullopt;
  }
  const std::uint32_t number = value->data.uint32;
  std::free(value);
  return number;
}

}  // namespace

void watch() { watching = true; }

bool stop_watching() {
  watching = false;
  return published;
}

// Whatever the fence was asked, PMIx 5 may leave a remote rank's keys with that rank's server.
// Asked for a missing key, that server waits for it, and only then starts the time-out. So a slow
// network does not make a key seem missing.
bool has_key(int rank) {
  const pmix_info_t at_once{PMIX_IMMEDIATE, 0, {.type = PMIX_BOOL, .data = {.flag = true}}};
  if (get(rank, key, at_once)) return true;
  const char* own_rank = std::getenv("PMIX_RANK");
  const auto here =
      own_rank != nullptr ? get(std::atoi(own_rank), PMIX_NODEID, at_once) : std::nullopt;
  if (here && here == get(rank, PMIX_NODEID, at_once)) return false;
  return get(rank, key,
             {PMIX_TIMEOUT, 0, {.type = PMIX_INT, .data = {.integer = patience_seconds}}})
      .has_value();
}

extern "C" {

WEFT_API pmix_status_t PMIx_Fence(const pmix_proc_t procs[], size_t nprocs,
                                  const pmix_info_t info[], size_t ninfo) {
  before_fence(procs, nprocs, info, ninfo);
  return call<decltype(PMIx_Fence)>("PMIx_Fence", procs, nprocs, info, ninfo);
}

WEFT_API pmix_status_t PMIx_Fence_nb(const pmix_proc_t procs[], size_t nprocs,
                                     const pmix_info_t info[], size_t ninfo,
                                     pmix_op_cbfunc_t cbfunc, void* cbdata) {
  before_fence(procs, nprocs, info, ninfo);
  return call<decltype(PMIx_Fence_nb)>("PMIx_Fence_nb", procs, nprocs, info, ninfo, cbfunc, cbdata);
}

}  // extern "C"

}  // namespace weft::mpi::pmix_store
