#include "plugin/mpi/preload/pmix_store.hpp"

#include <pmix.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "plugin/mpi/preload/symbols.hpp"
#include "weft/export.hpp"

namespace weft::mpi::pmix_store {
namespace {

/// The number is the version of the messages in agreement.cpp.
constexpr const char* key = "weft.preload.1";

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
  pmix_value_t value{.type = PMIX_BOOL, .data = {.flag = true}};
  published = call<decltype(PMIx_Put)>("PMIx_Put", PMIX_GLOBAL, key, &value) == PMIX_SUCCESS &&
              call<decltype(PMIx_Commit)>("PMIx_Commit") == PMIX_SUCCESS;
}

}  // namespace

void watch() { watching = true; }

bool stop_watching() {
  watching = false;
  return published;
}

bool has_key(int rank) {
  pmix_proc_t owner{.rank = static_cast<pmix_rank_t>(rank)};
  std::snprintf(owner.nspace, sizeof owner.nspace, "%s", std::getenv("PMIX_NAMESPACE"));
  // The local server has all keys by now. Without this it would wait for a missing one.
  const pmix_info_t at_once{PMIX_IMMEDIATE, 0, {.type = PMIX_BOOL, .data = {.flag = true}}};
  pmix_value_t* value = nullptr;
  const pmix_status_t status =
      call<decltype(PMIx_Get)>("PMIx_Get", &owner, key, &at_once, std::size_t{1}, &value);
  std::free(value);
  return status == PMIX_SUCCESS;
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
