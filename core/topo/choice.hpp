#pragma once

#include "core/verbs/port.hpp"
#include "weft/ports.hpp"

namespace weft::topo {

/// Opens the port that chosen_port() describes, or if that has failed since, the next best.
Result<verbs::Port> choose_port(const Settings& settings);

struct RailChoice {
  verbs::Port port;
  unsigned distance = 0;  ///< Only the order counts. The first has 0, and so has any as good.
  std::uint64_t subnet = 0;
};

/// That port, and then the others of its fabric that can stand in for it, best first.
Result<std::vector<RailChoice>> choose_rails(const Settings& settings);
/// Their devices, each once, whether or not the ports work just now.
std::vector<std::shared_ptr<verbs::Device>> devices_of_rails(const Settings& settings);

}  // namespace weft::topo
