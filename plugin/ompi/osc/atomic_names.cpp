#include "plugin/ompi/osc/atomic_names.hpp"

#include <algorithm>
#include <initializer_list>
#include <type_traits>
#include <utility>

#include "plugin/ompi/error.hpp"
#include "plugin/ompi/process.hpp"

namespace weft::ompi {
namespace {

bool is_among(MPI_Datatype type, std::initializer_list<MPI_Datatype> types) {
  return std::ranges::find(types, type) != types.end();
}

std::optional<AtomicType> by_size(std::size_t size,
                                  std::initializer_list<std::pair<std::size_t, AtomicType>> types) {
  for (const auto& [bytes, type] : types) {
    if (bytes == size) return type;
  }
  return std::nullopt;
}

// An Open MPI without Fortran has none of these.
std::optional<AtomicType> sized_fortran_type_of([[maybe_unused]] MPI_Datatype element) {
#if defined(MPI_INTEGER4) && defined(MPI_INTEGER8) && defined(MPI_REAL4) && defined(MPI_REAL8)
  if (element == MPI_INTEGER4) return AtomicType::int32;
  if (element == MPI_INTEGER8) return AtomicType::int64;
  if (element == MPI_REAL4) return AtomicType::float32;
  if (element == MPI_REAL8) return AtomicType::float64;
#endif
  return std::nullopt;
}

std::optional<AtomicType> atomic_type_of(MPI_Datatype element) {
  using enum AtomicType;
  const std::size_t size = weft_host_type_size(element);
  if (is_among(element, {MPI_DOUBLE, MPI_FLOAT, MPI_DOUBLE_PRECISION, MPI_REAL})) {
    return by_size(size, {{4, float32}, {8, float64}});
  }
  if (is_among(element,
               {MPI_INT, MPI_LONG, MPI_LONG_LONG, MPI_INT64_T, MPI_INT32_T, MPI_INT16_T, MPI_INT8_T,
                MPI_SHORT, MPI_SIGNED_CHAR, MPI_AINT, MPI_OFFSET, MPI_COUNT, MPI_INTEGER})) {
    return by_size(size, {{1, int8}, {2, int16}, {4, int32}, {8, int64}});
  }
  if (is_among(element, {MPI_UNSIGNED, MPI_UNSIGNED_LONG, MPI_UNSIGNED_LONG_LONG, MPI_UINT64_T,
                         MPI_UINT32_T, MPI_UINT16_T, MPI_UINT8_T, MPI_UNSIGNED_SHORT,
                         MPI_UNSIGNED_CHAR, MPI_BYTE, MPI_C_BOOL})) {
    return by_size(size, {{1, uint8}, {2, uint16}, {4, uint32}, {8, uint64}});
  }
  if (is_among(element,
               {MPI_C_DOUBLE_COMPLEX, MPI_C_FLOAT_COMPLEX, MPI_DOUBLE_COMPLEX, MPI_COMPLEX})) {
    return by_size(size, {{8, complex32}, {16, complex64}});
  }
  if (element == MPI_CHAR) return std::is_signed_v<char> ? int8 : uint8;
  if (element == MPI_LONG_DOUBLE) return long_double;
  if (element == MPI_C_LONG_DOUBLE_COMPLEX) return long_double_complex;
  return sized_fortran_type_of(element);
}

// MPI_SHORT_INT is missing, since it has a gap inside.
std::optional<AtomicType> pair_type_of(MPI_Datatype element) {
  using enum AtomicType;
  const std::size_t size = weft_host_type_size(element);
  if (is_among(element, {MPI_2INT, MPI_2INTEGER})) return by_size(size, {{8, int32_at_int32}});
  if (element == MPI_LONG_INT) return by_size(size, {{8, int32_at_int32}, {12, int64_at_int32}});
  if (element == MPI_FLOAT_INT) return float32_at_int32;
  if (element == MPI_DOUBLE_INT) return float64_at_int32;
  if (element == MPI_LONG_DOUBLE_INT) return long_double_at_int32;
  if (!is_among(element, {MPI_2REAL, MPI_2DOUBLE_PRECISION})) return std::nullopt;
  return by_size(size, {{8, float32_at_float32}, {16, float64_at_float64}});
}

std::optional<AtomicOperation> atomic_operation_of(MPI_Op op) {
  using enum AtomicOperation;
  const std::pair<MPI_Op, AtomicOperation> operations[] = {
      {MPI_SUM, sum},        {MPI_REPLACE, write},    {MPI_NO_OP, read},
      {MPI_MIN, min},        {MPI_MAX, max},          {MPI_PROD, product},
      {MPI_LOR, logical_or}, {MPI_LAND, logical_and}, {MPI_LXOR, logical_xor},
      {MPI_BOR, bitwise_or}, {MPI_BAND, bitwise_and}, {MPI_BXOR, bitwise_xor},
      {MPI_MINLOC, min},     {MPI_MAXLOC, max}};
  for (const auto& [named, operation] : operations) {
    if (named == op) return operation;
  }
  return std::nullopt;
}

/// Loops ask the same again and again. The handles of predefined types and operations never change.
struct Answer {
  MPI_Datatype element = nullptr;
  MPI_Op op = nullptr;
  AtomicNames names{};
};

[[gnu::noinline]] std::optional<AtomicNames> look_up(MPI_Datatype element, MPI_Op op) {
  const std::optional<AtomicType> pair = pair_type_of(element);
  const std::optional<AtomicType> type = pair ? pair : atomic_type_of(element);
  if (!type) return std::nullopt;
  const std::optional<AtomicOperation> operation = atomic_operation_of(op);
  const bool suits_pairs = op == MPI_MINLOC || op == MPI_MAXLOC;
  const bool suits_both = op == MPI_REPLACE || op == MPI_NO_OP;
  if (!operation || (!suits_both && suits_pairs != pair.has_value()) ||
      atomic_element_size(*operation, *type) == 0)
    throw MpiError{MPI_ERR_OP};
  return AtomicNames{*operation, *type};
}

}  // namespace

std::optional<AtomicNames> atomic_names_of(MPI_Datatype element, MPI_Op op) {
  static Answer last;
  if (Process::is_threaded()) return look_up(element, op);
  if (last.element == element && last.op == op) return last.names;
  const std::optional<AtomicNames> names = look_up(element, op);
  if (names) last = {element, op, *names};
  return names;
}

}  // namespace weft::ompi
