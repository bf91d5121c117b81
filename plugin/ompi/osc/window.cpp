// A window's life, and the calls that synchronise on it.
#include "plugin/ompi/osc/window.hpp"

#include "plugin/ompi/host/entry.h"

namespace weft::ompi {
namespace {

// Unlike a duplicate, it runs none of the application's attribute callbacks.
MPI_Comm private_copy_of(MPI_Comm communicator) {
  MPI_Comm copy = MPI_COMM_NULL;
  check(PMPI_Comm_split(communicator, 0, 0, &copy));
  check(PMPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN));
  return copy;
}

// A rank that fails still meets the others, so that they fail too and do not hang.
SharedMemory allocate_for(const Window::Options& options, MPI_Comm communicator) {
  constexpr std::size_t cache_line = 64;
  const std::size_t size = options.flavor == MPI_WIN_FLAVOR_ALLOCATE ? options.size : 0;
  Result<SharedMemory> shared = SharedMemory::allocate(
      (size + cache_line - 1) / cache_line * cache_line + sizeof(RemoteLock::Words),
      options.alignment);
  if (shared) return std::move(*shared);
  log_line(LogLevel::error, "cannot make a window: " + shared.error().message);
  const Targets none(communicator, {});
  throw MpiError{MPI_ERR_NO_MEM};
}

template <typename T>
T value_of(const Result<T>& result) {
  if (!result) throw MpiError{Process::get().directory().error_code(result.error().message)};
  if constexpr (!std::is_void_v<T>) return *result;
}

template <typename Body>
[[gnu::always_inline]] inline int with_window(MPI_Win handle, Body body) noexcept {
  return code_of([&] { body(Window::of(handle)); });
}

/// Opens a passive epoch, which may overlap no active one.
PassiveEpochs& to_lock(Window& window) {
  if (window.active().is_accessing()) throw MpiError{MPI_ERR_RMA_SYNC};
  window.active().leave_fence();
  return window.passive();
}

ActiveEpochs& to_activate(Window& window) {
  if (window.passive().is_open()) throw MpiError{MPI_ERR_RMA_SYNC};
  return window.active();
}

void check_rank(Window& window, int rank) {
  if (rank < 0 || rank >= window.targets().count()) throw MpiError{MPI_ERR_RANK};
}

}  // namespace

ExposedMemory::ExposedMemory(void* start, std::size_t size, SharedMemory& guard, Pinning pinning) {
  RegionTable& regions = Process::get().regions();
  key_ = value_of(regions.expose(
      {.start = start, .size = size, .remote_read = true, .remote_write = true, .remote_base = 0}));
  value_of(regions.guard_atomics(key_, guard));
  value_of(regions.pin(key_, pinning));
}

Window::Window(const Options& options)
    : handle_(options.handle),
      is_dynamic_(options.flavor == MPI_WIN_FLAVOR_DYNAMIC),
      communicator_(private_copy_of(options.communicator)),
      shared_(allocate_for(options, communicator_.get())),
      base_(options.flavor == MPI_WIN_FLAVOR_ALLOCATE && options.size != 0 ? shared_.data()
                                                                           : options.base),
      // What is attached may serve one access only.
      memory_(base_, options.size, shared_,
              is_dynamic_ ? Pinning::when_reused : Pinning::at_first_use),
      locks_(RemoteLock::words_in(shared_), sizeof(RemoteLock::Words), shared_, Pinning::never),
      targets_(
          communicator_.get(),
          {{memory_.key(), locks_.key(), is_dynamic_ ? INT64_MAX : options.size,
            static_cast<std::uint64_t>(std::max(options.unit, 1))},
           {&shared_, is_dynamic_ ? std::nullopt : std::optional(static_cast<std::byte*>(base_))},
           options.flavor == MPI_WIN_FLAVOR_ALLOCATE}) {}

void Window::make_progress() { Process::get().progress(); }

void Window::attach(void* start, std::size_t size) {
  if (!is_dynamic_) throw MpiError{MPI_ERR_RMA_FLAVOR};
  if (size == 0) return;
  if (!Process::get().regions().attach(memory_.key(), start, size)) {
    throw MpiError{MPI_ERR_RMA_ATTACH};
  }
}

// Nothing is found where the size was 0, which is no error.
void Window::detach(const void* start) {
  if (!is_dynamic_) throw MpiError{MPI_ERR_RMA_FLAVOR};
  std::ignore = Process::get().regions().detach(memory_.key(), start);
}

}  // namespace weft::ompi

using namespace weft::ompi;

int weft_osc_create(MPI_Win window, MPI_Comm communicator, int flavor, void** base, size_t size,
                    int unit, size_t alignment, void** state) noexcept {
  return code_of([&] {
    void* const given = flavor == MPI_WIN_FLAVOR_CREATE ? *base : nullptr;
    auto made = std::make_unique<Window>(
        Window::Options{window, communicator, flavor, given, size, unit, alignment});
    if (flavor == MPI_WIN_FLAVOR_ALLOCATE) *base = made->base();
    *state = made.release();
  });
}

int weft_osc_free(MPI_Win window) noexcept {
  const std::unique_ptr<Window> freed(&Window::of(window));
  const int flushed = code_of([&] { freed->targets().flush_all(); });
  const int met = code_of([&] { freed->active().barrier(); });
  return flushed != MPI_SUCCESS ? flushed : met;
}

int weft_osc_attach(MPI_Win window, void* start, size_t size) noexcept {
  return with_window(window, [&](Window& own) { own.attach(start, size); });
}

int weft_osc_detach(MPI_Win window, const void* start) noexcept {
  return with_window(window, [&](Window& own) { own.detach(start); });
}

int weft_osc_fence(int assertions, MPI_Win window) noexcept {
  return with_window(window, [&](Window& own) { to_activate(own).fence(assertions); });
}

int weft_osc_start(MPI_Group group, int assertions, MPI_Win window) noexcept {
  return with_window(window, [&](Window& own) { to_activate(own).start(group, assertions); });
}

int weft_osc_complete(MPI_Win window) noexcept {
  return with_window(window, [](Window& own) { own.active().complete(); });
}

int weft_osc_post(MPI_Group group, int assertions, MPI_Win window) noexcept {
  return with_window(window, [&](Window& own) { own.active().post(group, assertions); });
}

int weft_osc_wait(MPI_Win window) noexcept {
  return with_window(window, [](Window& own) { own.active().wait(); });
}

int weft_osc_test(MPI_Win window, int* ended) noexcept {
  weft_host_progress();
  return with_window(window, [&](Window& own) { *ended = own.active().test() ? 1 : 0; });
}

int weft_osc_lock(int type, int rank, int assertions, MPI_Win window) noexcept {
  return with_window(window, [&](Window& own) {
    check_rank(own, rank);
    to_lock(own).lock(rank, type == MPI_LOCK_EXCLUSIVE, assertions);
  });
}

int weft_osc_unlock(int rank, MPI_Win window) noexcept {
  return with_window(window, [&](Window& own) {
    check_rank(own, rank);
    own.passive().unlock(rank);
  });
}

int weft_osc_lock_all(int assertions, MPI_Win window) noexcept {
  return with_window(window, [&](Window& own) { to_lock(own).lock_all(assertions); });
}

int weft_osc_unlock_all(MPI_Win window) noexcept {
  return with_window(window, [](Window& own) { own.passive().unlock_all(); });
}

int weft_osc_flush(int rank, MPI_Win window) noexcept {
  return with_window(window, [&](Window& own) {
    check_rank(own, rank);
    const Target& target = own.targets()[rank];
    own.prepare_flush(target.is_idle());
    own.targets().flush(target);
  });
}

int weft_osc_flush_all(MPI_Win window) noexcept {
  return with_window(window, [](Window& own) {
    own.prepare_flush(own.targets().is_idle());
    own.targets().flush_all();
  });
}

int weft_osc_query_mapped(MPI_Win window, int rank, size_t* size, int* unit, void** base) noexcept {
  return with_window(window, [&](Window& own) {
    Targets& targets = own.targets();
    if (rank == MPI_PROC_NULL) {
      for (rank = 0; rank + 1 != targets.count() && targets.part(rank).size == 0;) ++rank;
    }
    check_rank(own, rank);
    const Target& target = targets[rank];
    *size = target.is_mapped() ? target.part().size : 0;
    *unit = static_cast<int>(target.part().unit);
    *base = *size != 0 ? target.place_of(0) : nullptr;
  });
}

int weft_osc_sync(MPI_Win) noexcept {
  weft_host_progress();
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return MPI_SUCCESS;
}
