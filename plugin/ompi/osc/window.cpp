// A window's life, and the calls that synchronise on it.
#include "plugin/ompi/osc/window.hpp"

#include "plugin/ompi/error.hpp"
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

void* allocate_for(const Window::Options& options) {
  constexpr std::size_t cache_line = 64;
  void* memory = nullptr;
  if (options.flavor == MPI_WIN_FLAVOR_ALLOCATE && options.size != 0 &&
      posix_memalign(&memory, std::max(options.alignment, cache_line), options.size) != 0) {
    throw std::bad_alloc();
  }
  return memory;
}

RegionKey expose_memory(void* start, std::size_t size) {
  const Result<RegionKey> key = Process::get().regions().expose(
      {.start = start, .size = size, .remote_read = true, .remote_write = true, .remote_base = 0});
  if (!key) throw MpiError{Process::get().directory().error_code(key.error().message)};
  return *key;
}

template <typename Body>
int with_window(MPI_Win handle, Body body) noexcept {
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

// A program may flush in a loop until a peer has changed its memory, so each flush makes progress.
Targets& to_flush(Window& window) {
  if (!window.passive().is_open()) throw MpiError{MPI_ERR_RMA_SYNC};
  Process::get().progress();
  return window.targets();
}

}  // namespace

ExposedMemory::ExposedMemory(void* start, std::size_t size) : key_(expose_memory(start, size)) {}

Window::Window(const Options& options)
    : handle_(options.handle),
      is_dynamic_(options.flavor == MPI_WIN_FLAVOR_DYNAMIC),
      communicator_(private_copy_of(options.communicator)),
      allocated_(allocate_for(options)),
      base_(options.flavor == MPI_WIN_FLAVOR_CREATE ? options.base : allocated_.get()),
      memory_(base_, options.size),
      locks_(lock_words_.data(), sizeof lock_words_),
      targets_(communicator_.get(),
               {memory_.key(), locks_.key(), is_dynamic_ ? INT64_MAX : options.size,
                static_cast<std::uint64_t>(options.unit)}) {}

void Window::admit(int rank) {
  if (!active_.admits(rank) && !passive_.admit(rank)) throw MpiError{MPI_ERR_RMA_SYNC};
}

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
    to_lock(own).lock(rank, type == MPI_LOCK_EXCLUSIVE, assertions);
  });
}

int weft_osc_unlock(int rank, MPI_Win window) noexcept {
  return with_window(window, [&](Window& own) { own.passive().unlock(rank); });
}

int weft_osc_lock_all(int assertions, MPI_Win window) noexcept {
  return with_window(window, [&](Window& own) { to_lock(own).lock_all(assertions); });
}

int weft_osc_unlock_all(MPI_Win window) noexcept {
  return with_window(window, [](Window& own) { own.passive().unlock_all(); });
}

int weft_osc_flush(int rank, MPI_Win window) noexcept {
  return with_window(window, [&](Window& own) {
    if (rank < 0 || rank >= own.targets().count()) throw MpiError{MPI_ERR_RANK};
    to_flush(own).flush(rank);
  });
}

int weft_osc_flush_all(MPI_Win window) noexcept {
  return with_window(window, [](Window& own) { to_flush(own).flush_all(); });
}

int weft_osc_sync(MPI_Win) noexcept {
  weft_host_progress();
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return MPI_SUCCESS;
}
