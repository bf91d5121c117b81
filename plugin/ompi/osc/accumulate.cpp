// Accumulates and compare-and-swap. The target executes them on the types that Weft's atomics have.
// Any other type, such as the pairs of MPI_MAXLOC, is read, changed and written back under a lock.
// The type alone decides, so all operations on one element are atomic with each other.
#include <algorithm>

#include "plugin/ompi/error.hpp"
#include "plugin/ompi/host/entry.h"
#include "plugin/ompi/osc/atomic_names.hpp"
#include "plugin/ompi/osc/transfer.hpp"

namespace weft::ompi {
namespace {

using Bytes = std::vector<std::byte>;

/// Packed arrays of one size. Those that the operation does not use are null.
struct AtomicArrays {
  const std::byte* operands = nullptr;
  const std::byte* comparands = nullptr;
  std::byte* results = nullptr;
  std::size_t size = 0;
};

void post_atomics(Transfer& transfer, const RemoteBuffer& target, AtomicOperation operation,
                  AtomicType type, const AtomicArrays& arrays) {
  target.for_each_batch(arrays.size, max_atomic_size, [&](const RemoteBuffer::Batch& batch) {
    const auto part_of = [&](const std::byte* array, iovec& part) {
      if (array == nullptr) return Segments{};
      part = {const_cast<std::byte*>(array) + batch.offset, batch.size};
      return Segments{&part, 1};
    };
    std::array<iovec, 3> parts{};
    transfer.post([&](PeerId peer, void* context) {
      return Process::get().endpoint().atomic(
          {peer, operation, type, part_of(arrays.operands, parts[0]),
           part_of(arrays.comparands, parts[1]), part_of(arrays.results, parts[2]), batch.ranges, 0,
           context});
    });
  });
}

// Open MPI's own components give a single old value at once, and programs have come to rely on it.
void await_old_value(const RemoteBuffer& target) { target.window().targets().flush(target.rank()); }

/// Calls `change` on the target's packed bytes, and stores them if it gives true.
template <typename Change>
void update_under_lock(const RemoteBuffer& target, std::size_t size, Change change) {
  Targets& targets = target.window().targets();
  Bytes values(size);
  const auto move_values = [&](auto post) {
    const int posted = code_of([&] {
      Transfer::run(target, nullptr,
                    [&](Transfer& transfer) { post(transfer, target, values.data(), size); });
    });
    targets.flush(target.rank());
    check(posted);
  };
  targets.flush(target.rank());  // Accumulates keep their order.
  RemoteLock lock(targets, target.rank(), RemoteLock::Word::accumulate);
  lock.lock(true);
  const int code = code_of([&] {
    move_values(post_get);
    if (change(values)) move_values(post_put);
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

void accumulate_under_lock(const RemoteBuffer& target, std::size_t size, const Buffer& origin,
                           const Buffer* result, MPI_Datatype element, MPI_Op op) {
  update_under_lock(target, size, [&](Bytes& values) {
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
    const RemoteBuffer target(Window::of(window), rank, displacement, target_count, target_type);
    const bool fetches = result_type != nullptr;
    const bool changes = op != MPI_NO_OP;  // Otherwise the origin's arguments mean nothing.
    const Buffer from = changes ? Buffer(origin, count, type) : Buffer();
    Buffer into = fetches ? Buffer(result, result_count, result_type) : Buffer();
    const std::size_t size = changes ? from.size() : target.size();
    if (size > target.size() || (fetches && size > into.size())) throw MpiError{MPI_ERR_TRUNCATE};
    if (request != nullptr) *request = weft_host_completed_request();
    if (size == 0 || (!changes && !fetches)) return;

    MPI_Datatype element = weft_host_element_type(target_type);
    if (element == nullptr) throw MpiError{MPI_ERR_TYPE};
    const std::optional<weft::AtomicType> atomic_type = atomic_type_of(element);
    if (!atomic_type) {
      return accumulate_under_lock(target, size, from, fetches ? &into : nullptr, element, op);
    }
    const std::optional<weft::AtomicOperation> operation = atomic_operation_of(op);
    if (!operation || weft::atomic_element_size(*operation, *atomic_type) == 0) {
      throw MpiError{MPI_ERR_OP};
    }
    Transfer::run(target, request, [&](Transfer& transfer) {
      post_atomics(transfer, target, *operation, *atomic_type,
                   {.operands = changes ? transfer.source(from) : nullptr,
                    .results = fetches ? transfer.sink(std::move(into), size) : nullptr,
                    .size = size});
    });
    if (fetches && request == nullptr && size == weft_host_type_size(element))
      await_old_value(target);
  });
}

int weft_osc_compare_and_swap(const void* origin, const void* comparand, void* result,
                              MPI_Datatype type, int rank, MPI_Aint displacement,
                              MPI_Win window) noexcept {
  return code_of([&] {
    const RemoteBuffer target(Window::of(window), rank, displacement, 1, type);
    if (!weft_host_is_contiguous(type, 1)) throw MpiError{MPI_ERR_TYPE};
    const AtomicArrays arrays{static_cast<const std::byte*>(origin),
                              static_cast<const std::byte*>(comparand),
                              static_cast<std::byte*>(result), target.size()};
    MPI_Datatype element = weft_host_element_type(type);
    if (element == nullptr) throw MpiError{MPI_ERR_TYPE};
    if (const std::optional<weft::AtomicType> atomic_type = atomic_type_of(element)) {
      Transfer::run(target, nullptr, [&](Transfer& transfer) {
        post_atomics(transfer, target, weft::AtomicOperation::swap_if_equal, *atomic_type, arrays);
      });
      return await_old_value(target);
    }
    update_under_lock(target, arrays.size, [&](Bytes& value) {
      const bool equal = std::equal(value.begin(), value.end(), arrays.comparands);
      const Bytes old = std::exchange(value, {arrays.operands, arrays.operands + arrays.size});
      std::ranges::copy(old, arrays.results);
      return equal;
    });
  });
}
