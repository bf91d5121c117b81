#include "core/peer/path.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <tuple>

#include "core/memory/remote_buffer.hpp"

namespace weft::peer {
namespace {

constexpr std::uint64_t smallest_part = 16 << 10;

bool has_subnet(Ports ports, std::uint64_t subnet) {
  return std::ranges::find(ports, subnet, &lane::PortEntry::subnet) != ports.end();
}

auto rank_of(Path path) {
  return std::tuple(path.local + path.remote, std::abs(path.local - path.remote));
}

}  // namespace

std::vector<Path> PathSet::best_first() const {
  std::vector<Path> paths;
  for (std::uint64_t bits = bits_; bits != 0; bits &= bits - 1) {
    const unsigned place = std::countr_zero(bits);
    paths.push_back({static_cast<std::uint8_t>(place / lane::max_ports),
                     static_cast<std::uint8_t>(place % lane::max_ports)});
  }
  std::ranges::sort(paths, {}, [](Path path) { return std::tuple(rank_of(path), path.local); });
  return paths;
}

Candidates paths_between(Ports own, Ports theirs) {
  Candidates candidates;
  for (std::size_t local = 0; local < own.size(); ++local) {
    for (std::size_t remote = 0; remote < theirs.size(); ++remote) {
      const Path path{static_cast<std::uint8_t>(local), static_cast<std::uint8_t>(remote)};
      const lane::PortEntry& here = own[path.local];
      const lane::PortEntry& there = theirs[path.remote];
      const bool are_paired = path == Path{} || here.subnet == there.subnet ||
                              (!has_subnet(theirs, here.subnet) && !has_subnet(own, there.subnet));
      if (!are_paired || !here.listens() || there.queue_pair == 0) continue;
      candidates.possible.add(path);
      if (there.listens()) candidates.likely.add(path);
    }
  }
  return candidates;
}

std::vector<Path> plan_stripes(Path main, PathSet working, Ports own, Ports theirs, bool is_lower) {
  std::vector<Path> paths = working.best_first();
  std::ranges::sort(paths, {}, [&](Path path) {
    return std::tuple(rank_of(path), is_lower ? path.local : path.remote);
  });
  std::vector<Path> used = {main};
  for (const Path path : paths) {
    const auto shares_a_port = [&](Path other) { return other.shares_a_port_with(path); };
    if (used.size() < memory::max_stripes && std::ranges::none_of(used, shares_a_port) &&
        own[path.local].role == RailRole::active && theirs[path.remote].role == RailRole::active) {
      used.push_back(path);
    }
  }
  used.erase(used.begin());
  return used;
}

std::vector<std::uint64_t> divide(std::uint64_t size, std::span<const unsigned> rates) {
  const double total = std::accumulate(rates.begin(), rates.end(), 0.0);
  std::vector<std::uint64_t> ends(rates.size());
  // From the last part on, so that the first takes what the others leave.
  for (std::uint64_t end = size, i = rates.size(); i-- > 0;) {
    ends[i] = end;
    const auto part = static_cast<std::uint64_t>(static_cast<double>(size) * rates[i] / total);
    if (part >= smallest_part && part < end) end = (end - part) & ~std::uint64_t{4095};
  }
  return ends;
}

}  // namespace weft::peer
