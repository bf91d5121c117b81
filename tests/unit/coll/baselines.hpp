#pragma once

#include "tests/unit/coll/wire.hpp"

// The time of the usual algorithms on a Wire, for a number of nodes that is a power of two.
namespace weft::coll::simulation {

Duration binomial_broadcast(const Wire::Figures& figures, std::uint32_t nodes, std::size_t size);
Duration doubling_allreduce(const Wire::Figures& figures, std::uint32_t nodes, std::size_t size);
Duration doubling_allgather(const Wire::Figures& figures, std::uint32_t nodes, std::size_t block);
Duration ring_allgather(const Wire::Figures& figures, std::uint32_t nodes, std::size_t block);

}  // namespace weft::coll::simulation
