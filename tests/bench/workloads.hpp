#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace weft::bench {

/// What programs do: both ranks of a Pair send at once, write their data before and read it after.
/// These give microseconds for one exchange of `size` bytes each way:
///
///   exchange   of one buffer
///   rotating   of 64 MiB of buffers in turn, so that none is in a cache of the processor
///   column, vector, rows   of a derived type, with blocks of 8, 32 or 1,024 bytes and equal gaps
///   overlap    with a computation between the start and the wait, as long as a copy at 2 GB/s
///   threads    by each of four threads; it needs MPI_THREAD_MULTIPLE
///
/// `incast` gives the MB/s at which rank 0 receives while all other ranks send.
std::optional<double> measure_workload(const std::string& figure, std::size_t size, double seconds);

}  // namespace weft::bench
