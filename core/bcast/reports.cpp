#include "core/bcast/reports.hpp"

#include <algorithm>

#include "core/bcast/window.hpp"

namespace weft::bcast {
namespace {

constexpr Sequence report_step = window_size / 2;
constexpr Standing of_nobody = {.consumed = ~Sequence{0} - window_size, .left = true};

}  // namespace

Reports::Reports(const Position& position, Network& network)
    : position_(position),
      network_(network),
      edges_(position.edge_count()),
      others_(beyond(position.all_edges(), of_nobody)) {}

void Reports::receive(Edge edge, const Packet& report) {
  Standing& heard = edges_[edge].heard;
  heard = {.consumed = std::max(heard.consumed, report.sequence),
           .lossy = report.flags.lossy,
           .left = heard.left || report.flags.left};
  others_ = beyond(position_.all_edges(), of_nobody);
  changed_ = true;
}

void Reports::update(Standing own) {
  own.consumed -= own.consumed % report_step;
  if (own == own_ && !changed_) return;
  own_ = own;
  changed_ = false;
  for (Edge edge = 0; edge < position_.edge_count(); ++edge) {
    Standing side = beyond(position_.all_edges() & ~edge_bit(edge), own);
    if (position_.neighbours()[edge].same_node) side.lossy = false;  // Only leaders care.
    Standing& told = edges_[edge].told;
    if (side == told || told.left) continue;
    told = side;
    network_.send(edge, {.kind = Kind::report,
                         .flags = {.lossy = side.lossy, .left = side.left},
                         .sequence = side.consumed});
  }
}

Standing Reports::beyond(EdgeSet edges, Standing start) const {
  for (Edge edge = 0; edge < position_.edge_count(); ++edge) {
    if ((edges & edge_bit(edge)) == 0) continue;
    const Standing& heard = edges_[edge].heard;
    start = {.consumed = std::min(start.consumed, heard.consumed),
             .lossy = start.lossy || heard.lossy,
             .left = start.left && heard.left};
  }
  return start;
}

}  // namespace weft::bcast
