// One template computes an element's new value for every operation. An element that the CPU can
// swap in one instruction is updated in a compare-and-swap loop; any other under a lock chosen by
// its address. Which of the two applies depends on the type and address alone, so all updates of
// one element exclude each other.
#include "core/protocol/atomic.hpp"

#include <array>
#include <cstdint>
#include <cstring>
#include <mutex>
#include <optional>
#include <type_traits>

namespace weft {
namespace {

using Unsigned128 = unsigned __int128;

template <typename T>
constexpr bool is_integer_element =
    std::is_integral_v<T> || std::is_same_v<T, __int128> || std::is_same_v<T, Unsigned128>;

template <typename T>
constexpr bool is_ordered_element = is_integer_element<T> || std::is_floating_point_v<T>;

template <typename Value, typename Index = std::int32_t>
struct [[gnu::packed]] Located {
  Value value;
  Index index;
};

/// Calls `visit` with a value of the C++ type that stands for `type`; not at all for no type.
template <typename Visitor>
[[gnu::always_inline]] inline void visit_element_type(AtomicType type, Visitor visit) {
  using enum AtomicType;
  // NOLINTBEGIN(bugprone-branch-clone): the branches differ in type
  switch (type) {
    case int8:
      return visit(std::int8_t{});
    case uint8:
      return visit(std::uint8_t{});
    case int16:
      return visit(std::int16_t{});
    case uint16:
      return visit(std::uint16_t{});
    case int32:
      return visit(std::int32_t{});
    case uint32:
      return visit(std::uint32_t{});
    case int64:
      return visit(std::int64_t{});
    case uint64:
      return visit(std::uint64_t{});
    case float32:
      return visit(0.0F);
    case float64:
      return visit(0.0);
    case complex32:
      return visit(static_cast<_Complex float>(0));
    case complex64:
      return visit(static_cast<_Complex double>(0));
    case long_double:
      return visit(0.0L);
    case long_double_complex:
      return visit(static_cast<_Complex long double>(0));
    case int128:
      return visit(static_cast<__int128>(0));
    case uint128:
      return visit(Unsigned128{});
    case int32_at_int32:
      return visit(Located<std::int32_t>{});
    case int64_at_int32:
      return visit(Located<std::int64_t>{});
    case float32_at_int32:
      return visit(Located<float>{});
    case float64_at_int32:
      return visit(Located<double>{});
    case long_double_at_int32:
      return visit(Located<long double>{});
    case float32_at_float32:
      return visit(Located<float, float>{});
    case float64_at_float64:
      return visit(Located<double, double>{});
  }
  // NOLINTEND(bugprone-branch-clone)
}

/// Integers wrap, signed ones too.
template <typename T>
using WrappingArithmetic =
    std::conditional_t<is_integer_element<T>,
                       std::conditional_t<sizeof(T) <= 8, std::uint64_t, Unsigned128>, T>;

template <typename T>
[[gnu::always_inline]] inline std::optional<T> bitwise_update(AtomicOperation operation, T target,
                                                              T operand, T mask) {
  using enum AtomicOperation;
  if constexpr (is_integer_element<T>) {
    if (operation == bitwise_or) return static_cast<T>(target | operand);
    if (operation == bitwise_and) return static_cast<T>(target & operand);
    if (operation == bitwise_xor) return static_cast<T>(target ^ operand);
    if (operation == masked_swap) return static_cast<T>((operand & mask) | (target & ~mask));
  }
  return std::nullopt;
}

/// Whether an operation that stores its operand, or nothing, stores it.
template <typename T>
[[gnu::always_inline]] inline bool stores_operand(AtomicOperation operation, T target, T operand,
                                                  T comparand) {
  using enum AtomicOperation;
  if constexpr (is_ordered_element<T>) {
    if (operation == min) return operand < target;
    if (operation == max) return operand > target;
    if (operation == swap_if_less_equal) return comparand <= target;
    if (operation == swap_if_less) return comparand < target;
    if (operation == swap_if_greater_equal) return comparand >= target;
    if (operation == swap_if_greater) return comparand > target;
  }
  if (operation == swap_if_equal) return comparand == target;
  if (operation == swap_if_not_equal) return comparand != target;
  return operation == write;
}

/// The value to store, if any. A read stores none: its target may be mapped read-only.
template <typename T>
[[gnu::always_inline]] inline std::optional<T> updated_value(AtomicOperation operation, T target,
                                                             T operand, T comparand) {
  using enum AtomicOperation;
  using Wrapping = WrappingArithmetic<T>;
  const auto truth = [](bool holds) { return static_cast<T>(holds ? 1 : 0); };
  const T zero{};
  switch (operation) {
    case sum:
      return static_cast<T>(static_cast<Wrapping>(target) + static_cast<Wrapping>(operand));
    case product:
      return static_cast<T>(static_cast<Wrapping>(target) * static_cast<Wrapping>(operand));
    case logical_or:
      return truth(target != zero || operand != zero);
    case logical_and:
      return truth(target != zero && operand != zero);
    case logical_xor:
      return truth((target != zero) != (operand != zero));
    default:
      if (stores_operand(operation, target, operand, comparand)) return operand;
      return bitwise_update(operation, target, operand, comparand);
  }
}

template <typename Value, typename Index>
std::optional<Located<Value, Index>> updated_value(AtomicOperation operation,
                                                   Located<Value, Index> target,
                                                   Located<Value, Index> operand,
                                                   Located<Value, Index>) {
  using enum AtomicOperation;
  const bool wins_tie = operand.value == target.value && operand.index < target.index;
  if (operation == write || (operation == min && (operand.value < target.value || wins_tie)) ||
      (operation == max && (operand.value > target.value || wins_tie))) {
    return operand;
  }
  return std::nullopt;
}

template <typename T>
T load_element(const std::byte* elements, std::size_t offset) {
  T value{};
  if (elements != nullptr) std::memcpy(&value, elements + offset, sizeof value);
  return value;
}

std::mutex& element_lock(const std::byte* target) {
  static std::array<std::mutex, 61> locks;
  return locks[reinterpret_cast<std::uintptr_t>(target) % locks.size()];
}

/// Updates one element and returns its old value.
template <typename T>
T update_element(AtomicOperation operation, std::byte* target, T operand, T comparand) {
  if constexpr (sizeof(T) <= sizeof(std::uint64_t)) {
    if (reinterpret_cast<std::uintptr_t>(target) % sizeof(T) == 0) {
      struct alignas(sizeof(T)) Word {
        T value;
      };
      auto* word = reinterpret_cast<Word*>(target);
      Word old{};
      __atomic_load(word, &old, __ATOMIC_SEQ_CST);
      while (const auto value = updated_value(operation, old.value, operand, comparand)) {
        Word next{*value};
        if (__atomic_compare_exchange(word, &old, &next, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
          break;
      }
      return old.value;
    }
  }
  const std::lock_guard lock(element_lock(target));
  const T old = load_element<T>(target, 0);
  if (const auto value = updated_value(operation, old, operand, comparand)) {
    std::memcpy(target, &*value, sizeof(T));
  }
  return old;
}

template <typename T>
bool is_defined_for(AtomicOperation operation) {
  using enum AtomicOperation;
  if (std::is_class_v<T>) return operation <= max || operation == read || operation == write;
  switch (operation) {
    case bitwise_or:
    case bitwise_and:
    case bitwise_xor:
    case masked_swap:
      return is_integer_element<T>;
    case min:
    case max:
    case swap_if_less_equal:
    case swap_if_less:
    case swap_if_greater_equal:
    case swap_if_greater:
      return is_ordered_element<T>;
    default:
      return operation < masked_swap;
  }
}

template <typename T>
void update_plainly(AtomicOperation operation, const AtomicBuffers& buffers, std::size_t from,
                    std::size_t until) {
  for (std::size_t offset = from; offset < until; offset += sizeof(T)) {
    const T old = load_element<T>(buffers.target, offset);
    if (const auto value = updated_value(operation, old, load_element<T>(buffers.operands, offset),
                                         load_element<T>(buffers.comparands, offset))) {
      std::memcpy(buffers.target + offset, &*value, sizeof(T));
    }
    if (buffers.results != nullptr) std::memcpy(buffers.results + offset, &old, sizeof old);
  }
}

constexpr std::size_t vector_run = 256;

/// With the operation and the count fixed, and no overlap, the compiler vectorises the loop.
template <AtomicOperation operation, typename T>
void update_run(std::byte* __restrict target, const std::byte* __restrict operands) {
  for (std::size_t i = 0; i != vector_run / sizeof(T); ++i) {
    T old;
    T operand;
    std::memcpy(&old, target + i * sizeof(T), sizeof old);
    std::memcpy(&operand, operands + i * sizeof(T), sizeof operand);
    const T value = updated_value(operation, old, operand, T{}).value_or(old);
    std::memcpy(target + i * sizeof(T), &value, sizeof value);
  }
}

/// Updates whole runs if the operation is one of the `usual`. Gives how many bytes that was.
template <typename T, AtomicOperation... usual>
std::size_t update_runs(AtomicOperation operation, const AtomicBuffers& buffers, std::size_t size) {
  void (*update)(std::byte*, const std::byte*) = nullptr;
  ((update = operation == usual ? update_run<usual, T> : update), ...);
  if (update == nullptr) return 0;
  size -= size % vector_run;
  if (buffers.results != nullptr) std::memcpy(buffers.results, buffers.target, size);
  for (std::size_t offset = 0; offset != size; offset += vector_run) {
    update(buffers.target + offset, buffers.operands + offset);
  }
  return size;
}

}  // namespace

void apply_guarded(AtomicOperation operation, AtomicType type, std::size_t size,
                   const AtomicBuffers& buffers) noexcept {
  using enum AtomicOperation;
  if (operation == read || (operation == write && buffers.results == nullptr)) {
    if (buffers.results != nullptr) std::memmove(buffers.results, buffers.target, size);
    if (operation == write) std::memmove(buffers.target, buffers.operands, size);
    return;
  }
  visit_element_type(type, [&]<typename T>(T) {
    std::size_t done = 0;
    if constexpr (std::is_arithmetic_v<T> && sizeof(T) <= sizeof(std::uint64_t)) {
      if (size >= vector_run) {
        done = update_runs<T, sum, min, max, bitwise_or, bitwise_and, bitwise_xor, write>(
            operation, buffers, size);
      }
    }
    update_plainly<T>(operation, buffers, done, size);
  });
}

std::size_t atomic_element_size(AtomicOperation operation, AtomicType type) noexcept {
  std::size_t size = 0;
  visit_element_type(type, [&]<typename T>(T) {
    if (is_defined_for<T>(operation)) size = sizeof(T);
  });
  return size;
}

void protocol::apply_atomic(AtomicOperation operation, AtomicType type, std::size_t count,
                            const AtomicBuffers& buffers) {
  visit_element_type(type, [&]<typename T>(T) {
    for (std::size_t offset = 0; offset < count * sizeof(T); offset += sizeof(T)) {
      const T old = update_element(operation, buffers.target + offset,
                                   load_element<T>(buffers.operands, offset),
                                   load_element<T>(buffers.comparands, offset));
      if (buffers.results != nullptr) std::memcpy(buffers.results + offset, &old, sizeof old);
    }
  });
}

}  // namespace weft
