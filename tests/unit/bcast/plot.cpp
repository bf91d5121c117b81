// Writes docs/broadcast-scaling.svg to standard output, and its figures to standard error.
#include <fmt/core.h>

#include <array>
#include <cstdio>
#include <string>
#include <vector>

#include "tests/unit/bcast/scaling.hpp"

namespace {

using namespace weft::bcast::simulation;

constexpr std::array<std::size_t, 5> node_counts = {16, 64, 256, 1024, 4096};
constexpr std::size_t broadcasts = 2000;
constexpr int plot_width = 280;
constexpr int plot_height = 200;
constexpr int baseline = 270;

struct Series {
  const char* name;
  const char* stroke;
  std::vector<RootCost> costs;
};

struct Panel {
  const char* title;
  int left;
  int top_value;
  double RootCost::*value;
};

void draw_text(int x, int y, const char* anchor, const std::string& text) {
  fmt::print("<text x='{}' y='{}' text-anchor='{}'>{}</text>\n", x, y, anchor, text);
}

void draw_panel(const Panel& panel, const std::vector<Series>& all_series) {
  constexpr int intervals = node_counts.size() - 1;
  const auto x_of = [&](std::size_t i) { return panel.left + int(i) * plot_width / intervals; };
  draw_text(panel.left + plot_width / 2, baseline - plot_height - 14, "middle", panel.title);
  draw_text(panel.left + plot_width / 2, baseline + 36, "middle", "nodes");
  for (int i = 0; i <= intervals; ++i) {
    const int y = baseline - i * plot_height / intervals;
    fmt::print("<path d='M{} {}h{}' stroke='#ddd'/>\n", panel.left, y, plot_width);
    draw_text(panel.left - 8, y + 4, "end", std::to_string(i * panel.top_value / intervals));
    draw_text(x_of(i), baseline + 18, "middle", std::to_string(node_counts[i]));
  }
  for (const Series& series : all_series) {
    std::string points;
    for (std::size_t i = 0; i < node_counts.size(); ++i) {
      const double height = series.costs[i].*panel.value * plot_height / panel.top_value;
      points += fmt::format(" {},{:.1f}", x_of(i), baseline - height);
    }
    fmt::print("<polyline fill='none' {} points='{}'/>\n", series.stroke, points.substr(1));
  }
}

}  // namespace

int main() {
  std::vector<Series> all_series = {
      {"binomial tree (calculated)", "stroke='#555' stroke-width='2'"},
      {"Weft, no loss", "stroke='#56b4e9' stroke-width='5'"},
      {"Weft, 0.1% loss", "stroke='#b34700' stroke-width='2' stroke-dasharray='6 4'"}};
  for (const std::size_t nodes : node_counts) {
    all_series[0].costs.push_back(binomial_cost(nodes));
    all_series[1].costs.push_back(multicast_cost(nodes, 0, broadcasts));
    all_series[2].costs.push_back(multicast_cost(nodes, 0.001, broadcasts));
    for (const Series& series : all_series) {
      const RootCost& cost = series.costs.back();
      fmt::print(stderr, "{:5} nodes  {:27} sent {:.2f} packets, {:.0f} bytes; received {:.2f}\n",
                 nodes, series.name, cost.packets_sent, cost.bytes_sent, cost.packets_received);
    }
  }

  fmt::print(
      "<svg xmlns='http://www.w3.org/2000/svg' width='720' height='350' "
      "font-family='sans-serif' font-size='13'>\n"
      "<rect width='720' height='350' fill='white'/>\n");
  draw_text(360, 24, "middle",
            fmt::format("Simulation: what the root sends for one broadcast of {} bytes",
                        scaling_message_size));
  draw_panel({"packets", 50, 12, &RootCost::packets_sent}, all_series);
  draw_panel({"bytes", 410, 800, &RootCost::bytes_sent}, all_series);
  int x = 60;
  for (const Series& series : all_series) {
    fmt::print("<path d='M{} 330h30' {}/>\n", x, series.stroke);
    draw_text(x + 36, 334, "start", series.name);
    x += 235;
  }
  fmt::print("</svg>\n");
}
