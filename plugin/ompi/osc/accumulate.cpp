// Accumulates and compare-and-swap. On the types that Weft's atomics have, whoever reaches the
// memory applies them under the window's guard: this process if it has it mapped, and else the
// target. Any other type, such as MPI_SHORT_INT, is read, changed and written back under
// a lock. The type alone decides, so all operations on one element are atomic with each other.
#include <algorithm>

#include "plugin/ompi/host/entry.h"
#include "plugin/ompi/osc/atomic_names.hpp"
#include "plugin/ompi/osc/batcher.hpp"
#include "plugin/ompi/osc/put_get.hpp"

namespace weft::ompi {
namespace {

using Bytes = std::vector<std::byte>;

/// One element. Open MPI's own components give its old value at once, and programs have come to
/// rely on that.
[[gnu::always_inline]] inline void update_element(const RemoteBuffer& remote,
                                                  AtomicOperation operation, AtomicType type,
                                                  AtomicBuffers buffers) {
  Target& target = remote.target();
  const std::size_t size = remote.size();
  if (target.is_mapped()) {
    buffers.target = target.place_of(remote.start());
    const std::lock_guard guard(*target.shared());
    return apply_guarded(operation, type, size, buffers);
  }
  const std::array<iovec, 3> parts = {{{const_cast<std::byte*>(buffers.operands), size},
                                       {const_cast<std::byte*>(buffers.comparands), size},
                                       {buffers.results, size}}};
  const auto if_used = [](const iovec& part) { return Segments(&part, part.iov_base ? 1 : 0); };
  const RemoteRange range{remote.start(), size, target.part().memory};
  target.post([&](PeerId peer, void* context) {
    return Process::get().endpoint().atomic({peer,
                                             operation,
                                             type,
                                             if_used(parts[0]),
                                             if_used(parts[1]),
                                             if_used(parts[2]),
                                             {&range, 1},
                                             0,
                                             context,
                                             window_flags});
  });
  if (buffers.results != nullptr) remote.window().targets().flush(target);
}

/// The guard is let go now and then, since others spin on it.
void update_mapped(const RemoteBuffer& remote, const Batcher::Action& action, std::size_t size) {
  const Target& target = remote.target();
  std::unique_lock guard(*target.shared());
  const std::size_t longest_part = action.longest_part();
  std::size_t held_for = 0;
  remote.for_each_piece(size, [&](const RemoteBuffer::Piece& piece) {
    for (std::size_t done = 0; done != piece.size;) {
      const std::size_t part = std::min(piece.size - done, longest_part);
      const auto at = [&](auto* array) { return array ? array + piece.offset + done : array; };
      apply_guarded(action.operation, action.type, part,
                    {target.place_of(piece.address + done), at(action.operands), nullptr,
                     at(action.results)});
      done += part;
      held_for += part;
      if (held_for < longest_part) continue;
      held_for = 0;
      guard.unlock();
      guard.lock();
    }
  });
}

/// Calls `change` on the target's packed bytes, and stores the first `size` if it gives true.
template <typename Change>
void update_under_lock(const RemoteBuffer& remote, std::size_t size, Change change) {
  Targets& targets = remote.window().targets();
  Bytes values(remote.size());
  // The operations that were started use `values` even if a later one was not.
  const auto complete = [&](auto move) {
    const int posted = code_of(move);
    targets.flush(remote.target());
    check(posted);
  };
  targets.flush(remote.target());  // Accumulates keep their order.
  RemoteLock lock(remote.target(), RemoteLock::Word::accumulate);
  lock.lock(true);
  const int code = code_of([&] {
    complete([&] { get(Buffer(values.data(), values.size(), MPI_BYTE), remote, nullptr); });
    values.resize(size);
    if (!change(values)) return;
    complete([&] { put(Buffer(values.data(), size, MPI_BYTE), remote, nullptr); });
  });
  lock.unlock(true);
  check(code);
}

/// Combines packed arrays of a type that may have gaps in memory.
void reduce_packed(const Bytes& operands, Bytes& totals, MPI_Datatype element, MPI_Op op) {
  const std::size_t count = totals.size() / weft_host_type_size(element);
  const auto spread = [&](const Bytes& packed) {
    Bytes array(count * weft_host_extent(element));
    Buffer(array.data(), count, element).unpack(packed);
    return array;
  };
  Bytes combined = spread(totals);
  check(weft_host_reduce(spread(operands).data(), combined.data(), static_cast<int>(count), element,
                         op));
  Buffer(combined.data(), count, element).pack(totals);
}

void accumulate_under_lock(const RemoteBuffer& remote, std::size_t size, const Buffer& origin,
                           const Buffer* result, MPI_Datatype element, MPI_Op op) {
  update_under_lock(remote, size, [&](Bytes& values) {
    if (result != nullptr) result->unpack(values);
    if (op == MPI_NO_OP) return false;
    Bytes operands(size);
    origin.pack(operands);
    if (op == MPI_REPLACE) {
      values = std::move(operands);
    } else {
      reduce_packed(operands, values, element, op);
    }
    return true;
  });
}

}  // namespace
}  // namespace weft::ompi

using namespace weft::ompi;

int weft_osc_accumulate(const void* origin, int count, MPI_Datatype type, void* result,
                        int result_count, MPI_Datatype result_type, int rank, MPI_Aint displacement,
                        int target_count, MPI_Datatype target_type, MPI_Op op, MPI_Win window,
                        MPI_Request* request) noexcept {
  return code_of([&] {
    const RemoteBuffer remote(Window::of(window), rank, displacement, target_count, target_type);
    const bool fetches = result_type != nullptr;
    const bool changes = op != MPI_NO_OP;  // Otherwise the origin's arguments mean nothing.
    const Buffer from = changes ? Buffer(origin, count, type) : Buffer();
    Buffer into = fetches ? Buffer(result, result_count, result_type) : Buffer();
    const std::size_t size = changes ? from.size() : remote.size();
    if (size > remote.size() || (fetches && size > into.size())) throw MpiError{MPI_ERR_TRUNCATE};
    if (request != nullptr) *request = weft_host_completed_request();
    if (size == 0 || (!changes && !fetches)) return;

    MPI_Datatype element = weft_host_element_type(target_type);
    if (element == nullptr) throw MpiError{MPI_ERR_TYPE};
    const std::optional<AtomicNames> names = atomic_names_of(element, op);
    if (!names) {
      return accumulate_under_lock(remote, size, from, fetches ? &into : nullptr, element, op);
    }
    const bool is_one_element = remote.size() == weft_host_type_size(element);
    if (is_one_element && request == nullptr && !from.packer() && !into.packer()) {
      return update_element(remote, names->operation, names->type,
                            {nullptr, from.start(), nullptr, into.start()});
    }
    Transfer::run(remote, request, [&](Transfer& transfer) {
      const Batcher::Action action{names->operation, names->type,
                                   changes ? transfer.source(from) : nullptr,
                                   fetches ? transfer.sink(std::move(into), size) : nullptr};
      if (remote.target().is_mapped()) return update_mapped(remote, action, size);
      Batcher batcher(transfer, action);
      remote.for_each_piece(size, [&](const RemoteBuffer::Piece& piece) { batcher.add(piece); });
      batcher.finish();
    });
  });
}

int weft_osc_fetch_and_op(const void* origin, void* result, MPI_Datatype type, int rank,
                          MPI_Aint displacement, MPI_Op op, MPI_Win window) noexcept {
  return code_of([&] {
    const std::optional<AtomicNames> names = atomic_names_of(type, op);
    if (!names) {
      return weft_osc_accumulate(origin, 1, type, result, 1, type, rank, displacement, 1, type, op,
                                 window, nullptr);
    }
    update_element({Window::of(window), rank, displacement, 1, type}, names->operation, names->type,
                   {nullptr, op != MPI_NO_OP ? static_cast<const std::byte*>(origin) : nullptr,
                    nullptr, static_cast<std::byte*>(result)});
    return MPI_SUCCESS;
  });
}

int weft_osc_compare_and_swap(const void* origin, const void* comparand, void* result,
                              MPI_Datatype type, int rank, MPI_Aint displacement,
                              MPI_Win window) noexcept {
  return code_of([&] {
    const RemoteBuffer remote(Window::of(window), rank, displacement, 1, type);
    MPI_Datatype element = weft_host_element_type(type);
    if (element == nullptr || remote.size() != weft_host_type_size(element) ||
        !remote.is_contiguous()) {
      throw MpiError{MPI_ERR_TYPE};
    }
    const weft::AtomicBuffers buffers{nullptr, static_cast<const std::byte*>(origin),
                                      static_cast<const std::byte*>(comparand),
                                      static_cast<std::byte*>(result)};
    if (const std::optional<AtomicNames> names = atomic_names_of(element, MPI_REPLACE)) {
      if (atomic_element_size(weft::AtomicOperation::swap_if_equal, names->type) == 0) {
        throw MpiError{MPI_ERR_TYPE};
      }
      return update_element(remote, weft::AtomicOperation::swap_if_equal, names->type, buffers);
    }
    update_under_lock(remote, remote.size(), [&](Bytes& value) {
      const bool equal = std::equal(value.begin(), value.end(), buffers.comparands);
      const Bytes old = std::exchange(value, {buffers.operands, buffers.operands + remote.size()});
      std::ranges::copy(old, buffers.results);
      return equal;
    });
  });
}
