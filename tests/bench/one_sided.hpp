#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace weft::bench {

/// Microseconds for a one-sided call of rank 0 on rank 1, and its flush. Both ranks call this, and
/// rank 0 has the result. Empty if `figure` is none of these:
///
///   put, get, fetch-add, accumulate, lock    on `number` bytes of a created window, while rank 1
///                                            waits in MPI
///   allocated-put and so on                  the same in an allocated window
///   sleeping-put, computing-put and so on    the first call after rank 1 has left MPI
///   windows                                  for making, using and freeing one of `number` windows
std::optional<double> measure_one_sided(const std::string& figure, std::size_t number,
                                        double seconds);

}  // namespace weft::bench
