#include "tools/weft/report/page.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "tools/weft/report/culprits.hpp"

namespace weft::tool {
namespace {

constexpr std::string_view page_head = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Weft job report</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff;
       max-width: 60em; margin: 2em auto; padding: 0 1em; }
h2 { font-size: 1.15em; margin: 1.8em 0 .4em; }
table { border-collapse: collapse; }
th, td { text-align: left; padding: .25em 1.4em .25em 0; border-bottom: 1px solid #dde2e8; }
.figure { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap; }
.finding { font-size: 1.15em; font-weight: 600; }
.note { background: #fff4d6; padding: .5em .8em; }
.scroll { overflow-x: auto; }
svg { max-width: 100%; height: auto; font-size: 12px; fill: #1c2430; }
</style></head><body>
<h1>Weft job report</h1>
)";

constexpr std::size_t max_matrix_cells = 128;  // On a side; larger jobs share cells.
constexpr std::size_t max_matrix_side = 640;
constexpr std::size_t matrix_margin = 64;

std::string html_text(std::string_view text) {
  std::string html;
  for (const char letter : printable(text)) {
    const bool special = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    html += special ? fmt::format("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return html;
}

std::string table_html(const Table& table) {
  std::vector<std::string_view> classes;
  classes.reserve(table.headings.size());
  for (std::size_t column = 0; column < table.headings.size(); ++column) {
    classes.emplace_back(table.is_numeric(column) ? " class=figure" : "");
  }
  const auto row_html = [&](const std::vector<std::string>& cells, std::string_view tag) {
    std::string html = "<tr>";
    for (std::size_t column = 0; column < cells.size(); ++column) {
      html += fmt::format("<{0}{1}>{2}</{0}>", tag, classes[column], html_text(cells[column]));
    }
    return html + "</tr>\n";
  };
  std::string html = fmt::format("<h2>{}</h2>\n<div class=scroll><table>\n{}",
                                 html_text(table.title), row_html(table.headings, "th"));
  for (const auto& row : table.rows) html += row_html(row, "td");
  return html + "</table></div>\n";
}

/// Bytes from each process to each other, as a heat map with a logarithmic scale.
class TrafficMatrix {
 public:
  explicit TrafficMatrix(const Job& job)
      : job_(job),
        group_((job.processes.size() + max_matrix_cells - 1) / max_matrix_cells),
        count_((job.processes.size() + group_ - 1) / group_),
        cell_(std::min<std::size_t>(max_matrix_side / count_, 56)) {
    for (const Flow& flow : flows_of(job)) {
      if (!flow.to || flow.traffic.sent.bytes == 0) continue;
      bytes_[{flow.from / group_, *flow.to / group_}] += flow.traffic.sent.bytes;
    }
    for (const auto& entry : bytes_) {
      least_ = std::min(least_, entry.second);
      most_ = std::max(most_, entry.second);
    }
  }

  std::string html() const {
    const std::string heading = "<h2>Traffic matrix</h2>\n";
    if (bytes_.empty()) return heading + "<p>These ranks sent each other no data.</p>\n";
    const std::size_t side = count_ * cell_;
    return fmt::format(
        "{0}<p>Bytes sent, on a logarithmic scale; a grey cell had none.{1} Point at a cell for "
        "its figure.</p>\n"
        "<svg role=img aria-label='Bytes sent between ranks' width={2} height={3} "
        "viewBox='-{4} -{4} {2} {3}'>\n<rect width={5} height={5} "
        "fill='#f0f0f0'/>\n{6}{7}{8}</svg>\n",
        heading, group_ > 1 ? fmt::format(" Each row and column sums {} ranks.", group_) : "",
        matrix_margin + side + 130, matrix_margin + std::max<std::size_t>(side, 110) + 4,
        matrix_margin, side, axes(), cells(), legend(side + 24));
  }

 private:
  static std::string shade(double fraction) {
    return fmt::format("hsl(212,70%,{:.0f}%)", 84 - 60 * fraction);
  }

  std::string name(std::size_t position) const {
    const ProcessRecord& first = job_.processes[position * group_];
    if (group_ == 1) return html_text(fmt::format("{} on {}", first.label(), first.node));
    const std::size_t end = std::min((position + 1) * group_, job_.processes.size());
    return fmt::format("{} to {}", first.label(), job_.processes[end - 1].label());
  }

  std::string axes() const {
    std::string svg = fmt::format(
        "<g text-anchor=middle><text x={0} y=-32>Receiver</text>"
        "<text transform='rotate(-90)' x=-{0} y=-48>Sender</text></g>\n",
        count_ * cell_ / 2);
    for (std::size_t position = 0; position < count_; position += (count_ + 15) / 16) {
      svg += fmt::format(
          "<text x={0} y=-8 text-anchor=middle>{2}</text><text x=-8 y={1} "
          "text-anchor=end>{2}</text>\n",
          position * cell_ + cell_ / 2, position * cell_ + cell_ / 2 + 4,
          job_.processes[position * group_].rank.value_or(position * group_));
    }
    return svg;
  }

  std::string cells() const {
    const double range = std::log(most_) - std::log(least_);
    std::string svg;
    for (const auto& [place, bytes] : bytes_) {
      svg += fmt::format(
          "<rect x={0} y={1} width={2} height={2} fill='{3}'><title>{4} &rarr; {5}: "
          "{6}</title></rect>\n",
          place.second * cell_, place.first * cell_, cell_ - 1,
          shade(range > 0 ? (std::log(bytes) - std::log(least_)) / range : 1), name(place.first),
          name(place.second), size_text(bytes));
    }
    return svg;
  }

  std::string legend(std::size_t left) const {
    const int steps = least_ == most_ ? 1 : 5;
    std::string svg;
    for (int step = 0; step < steps; ++step) {
      const double fraction = 1 - step / 4.0;
      const double bytes = std::pow(least_, 1 - fraction) * std::pow(most_, fraction);
      svg += fmt::format(
          "<rect x={} y={} width=16 height=21 fill='{}'/><text x={} y={}>{}</text>\n", left,
          step * 22, shade(fraction), left + 24, step * 22 + 15, size_text(std::llround(bytes)));
    }
    return svg;
  }

  const Job& job_;
  std::size_t group_;  // Processes to a row.
  std::size_t count_;
  std::size_t cell_;  // Pixels.
  std::map<std::pair<std::size_t, std::size_t>, std::uint64_t> bytes_;
  std::uint64_t least_ = UINT64_MAX;
  std::uint64_t most_ = 0;
};

/// A row for each node that had events, across the job's time. A bar is a port that was down.
std::string time_line_html(const Job& job) {
  constexpr std::size_t most_nodes = 24;
  constexpr double width = 760;
  constexpr int row_height = 22;
  const std::vector<NodeEvent> events = time_line(job);
  if (events.empty()) return {};
  const std::uint64_t end =
      std::max(1000 * (job.highest("time") + 1), events.back().event.time_ms + 1);
  const std::uint64_t start = std::min(
      end - std::min(end, job.highest("waits.elapsed_us") / 1000 + 1000), events[0].event.time_ms);
  const auto x_of = [&](std::uint64_t time) {
    return width * static_cast<double>(std::min(time, end) - start) /
           static_cast<double>(end - start);
  };
  std::map<std::string, std::size_t> rows;
  std::string svg;
  for (const NodeEvent& each : events) {
    if (rows.size() == most_nodes && !rows.contains(each.node)) continue;
    const auto [row, is_new] = rows.try_emplace(each.node, rows.size() * row_height);
    if (is_new) {
      svg += fmt::format(
          "<rect y={} width={} height=16 fill='#f0f0f0'/><text x=-8 y={} "
          "text-anchor=end>{}</text>\n",
          row->second, width, row->second + 12, html_text(each.node));
    }
    const bool is_outage = each.event.kind == "port_down";
    const double x = x_of(each.event.time_ms);
    svg += fmt::format(
        "<rect x={:.1f} y={} width={:.1f} height=16 fill='{}'><title>{} {}</title></rect>\n", x,
        row->second, std::max(3.0, is_outage ? x_of(each.end_ms) - x : 0),
        is_outage ? "#e8956b" : "#1c2430", clock_text(each.event.time_ms),
        html_text(each.event.text));
  }
  const std::size_t bottom = rows.size() * row_height + 12;
  return fmt::format(
      "<p>A bar is a port that was down, and a stroke any other event. Point at one for its "
      "message.</p>\n"
      "<svg role=img aria-label='Events over time' width=900 viewBox='-130 0 900 {0}'>\n{1}<text "
      "y={2}>{3}</text>"
      "<text x={4} y={2} text-anchor=end>{5} UTC</text></svg>\n",
      bottom + 8, svg, bottom, clock_text(start).substr(0, 8), width, clock_text(end).substr(0, 8));
}

}  // namespace

std::string report_page(const Job& job, const std::vector<std::string>& notes) {
  std::string html(page_head);
  for (const std::string& finding : findings_on(job))
    html += fmt::format("<p class=finding>{}</p>\n", html_text(finding));
  html += fmt::format("<p>{}</p>\n", html_text(summary_line(job)));
  for (const std::string& note : notes)
    html += fmt::format("<p class=note>{}</p>\n", html_text(note));
  html += time_line_html(job) + TrafficMatrix(job).html();
  for (const Table& table : report_tables(job)) html += table_html(table);
  return html + "</body></html>\n";
}

}  // namespace weft::tool
