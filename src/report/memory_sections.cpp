#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <ranges>

#include "report/drawing.hpp"
#include "report/occupancy.hpp"
#include "report/page.hpp"

namespace taut::report {
namespace {

// More than these would slow a browser down, and be too small to see.
constexpr int64_t most_columns = 900;
constexpr size_t most_boxes = 6000, most_rows = 12;

/// In the order of Kind.
constexpr std::array<Paint, kind_count> paints = {{{"batch", "#8c6d46"},
                                                   {"forward values", "#3b7dd8"},
                                                   {"recomputed", "#45b8ac"},
                                                   {"gradients", "#ee8434"},
                                                   {"weight gradients", "#cc3d55"},
                                                   {"loaded from disk", "#9467bd"},
                                                   {"scratch", "#d9b926"}}};

const Paint& paint_of(const Residency& stay) { return paints[static_cast<size_t>(stay.kind)]; }

using Live = std::array<int64_t, kind_count>;
int64_t sum_of(const Live& live) { return std::reduce(live.begin(), live.end()); }

std::vector<Live> live_over_time(const Occupancy& occupancy) {
  std::vector<Live> live(occupancy.duration + 1);
  for (const Residency& stay : occupancy.stays) {
    live[stay.first][static_cast<size_t>(stay.kind)] += stay.bytes;
    live[stay.last + 1][static_cast<size_t>(stay.kind)] -= stay.bytes;
  }
  for (size_t time = 1; time < live.size(); ++time)
    std::ranges::transform(live[time - 1], live[time], live[time].begin(), std::plus());
  live.pop_back();
  return live;
}

Axis time_axis(int64_t duration) {
  return {.title = "kernel calls", .most = static_cast<double>(duration), .is_whole = true};
}
Axis byte_axis(int64_t bytes) { return {.most = static_cast<double>(bytes), .is_bytes = true}; }

std::string totals(const Plan& plan) {
  const std::pair<std::string_view, int64_t> figures[] = {
      {"total", plan.total_bytes},          {"weights", plan.weight_bytes},
      {"training state", plan.state_bytes}, {"constants", plan.constant_bytes},
      {"arena", plan.arena_bytes},          {"overhead", plan.overhead_bytes},
      {"in files", plan.offloaded_bytes}};
  std::string out = "<dl>";
  for (const auto& [label, bytes] : figures) {
    if (bytes > 0)
      out += fmt::format("<div><dt>{}</dt><dd>{}</dd></div>", label, format_bytes(bytes));
  }
  return out + "</dl>\n";
}

std::string live_memory(const Plan& plan, const std::vector<Live>& live, int64_t peak) {
  const int64_t duration = std::ssize(live), stride = (duration + most_columns - 1) / most_columns;
  Chart chart(time_axis(duration), byte_axis(plan.total_bytes - plan.overhead_bytes));
  std::vector<Paint> shown;
  double floor = 0;
  const std::pair<Paint, int64_t> lasting[] = {{{"weights", "#7d8797"}, plan.weight_bytes},
                                               {{"training state", "#a6aebb"}, plan.state_bytes},
                                               {{"constants", "#c9ced6"}, plan.constant_bytes}};
  for (const auto& [paint, bytes] : lasting) {
    if (bytes == 0) continue;
    const double ceiling = floor + static_cast<double>(bytes);
    chart.box(0, static_cast<double>(duration), floor, ceiling, paint.colour,
              fmt::format("{}: {}", paint.label, format_bytes(bytes)));
    shown.push_back(paint), floor = ceiling;
  }

  // A column that stands for several calls shows the fullest of them.
  Chart::Points below;
  std::vector<const Live*> fullest;
  for (int64_t start = 0; start < duration; start += stride) {
    const int64_t end = std::min(start + stride, duration);
    below.insert(below.end(),
                 {{static_cast<double>(start), floor}, {static_cast<double>(end), floor}});
    fullest.push_back(
        &*std::ranges::max_element(live.begin() + start, live.begin() + end, {}, sum_of));
  }
  for (size_t kind = 0; kind < kind_count; ++kind) {
    const int64_t most =
        std::ranges::max(live, {}, [&](const Live& each) { return each[kind]; })[kind];
    if (most == 0) continue;
    Chart::Points outline(below.rbegin(), below.rend());
    for (size_t i = 0; i < below.size(); ++i)
      below[i].second += static_cast<double>((*fullest[i / 2])[kind]);
    outline.insert(outline.end(), below.begin(), below.end());
    chart.area(outline, paints[kind].colour,
               fmt::format("{}: at most {}", paints[kind].label, format_bytes(most)));
    shown.push_back(paints[kind]);
  }
  chart.mark(static_cast<double>(peak) + 0.5, "peak");
  return "<h2>Live memory</h2>\n" + legend(shown) +
         chart.svg("Live memory over one run, by kind of tensor");
}

/// The stays come with the largest first.
std::string arena_map(const Plan& plan, const Occupancy& occupancy, int64_t peak) {
  Chart chart(time_axis(occupancy.duration), byte_axis(plan.arena_bytes));
  for (const Residency& stay : occupancy.stays | std::views::take(most_boxes)) {
    chart.box(static_cast<double>(stay.first), static_cast<double>(stay.last + 1),
              static_cast<double>(stay.offset), static_cast<double>(stay.offset + stay.bytes),
              paint_of(stay).colour,
              fmt::format("{}\n{} at {}, calls {} to {}", stay.name, format_bytes(stay.bytes),
                          stay.offset, stay.first, stay.last));
  }
  chart.mark(static_cast<double>(peak) + 0.5, "peak");
  return fmt::format(
      "<h2>The arena</h2>\n<p>Each box is a tensor at its address; point at one for its name. No "
      "packing of this order needs less than {}.{}</p>\n{}",
      format_bytes(plan.lower_bound_bytes),
      occupancy.stays.size() > most_boxes ? fmt::format(" The {} largest are shown.", most_boxes)
                                          : "",
      chart.svg("The arena's tensors by time and address"));
}

std::string peak_holders(const Occupancy& occupancy, int64_t peak, int64_t total) {
  std::vector<std::vector<std::string>> rows;
  const auto add = [&](const std::string& name, std::string_view kind, int64_t bytes) {
    rows.push_back(
        {name, std::string(kind), format_bytes(bytes),
         fmt::format("{:.1f}%", 100 * static_cast<double>(bytes) / static_cast<double>(total))});
  };
  Live counts = {}, rest = {};
  for (const Residency& stay : occupancy.stays) {
    if (peak < stay.first || stay.last < peak) continue;
    if (rows.size() < most_rows) {
      add(stay.name, paint_of(stay).label, stay.bytes);
    } else {
      ++counts[static_cast<size_t>(stay.kind)], rest[static_cast<size_t>(stay.kind)] += stay.bytes;
    }
  }
  for (size_t kind = 0; kind < kind_count; ++kind) {
    if (counts[kind] > 0) add(fmt::format("{} more", counts[kind]), paints[kind].label, rest[kind]);
  }
  return fmt::format("<h2>What fills the peak</h2>\n<p>{} of the arena, at call {}.</p>\n{}",
                     format_bytes(total), peak,
                     table({{"tensor"}, {"kind"}, {"size", true}, {"share", true}}, rows));
}

std::string budget_effects(const Plan& plan) {
  std::string out = "<h2>What the budget changed</h2>\n<p>";
  out += plan.unconstrained_bytes > plan.total_bytes
             ? fmt::format("Without one, the job would take {}.",
                           format_bytes(plan.unconstrained_bytes))
             : "Nothing.";
  if (plan.savings.empty()) return out + "</p>\n";
  out += fmt::format(" To save memory, at an estimated {:.2f} times the time:</p>\n<ul>",
                     plan.estimated_slowdown);
  for (const std::string& saving : plan.savings) out += "<li>" + escaped(saving) + "</li>\n";
  return out + "</ul>\n";
}

}  // namespace

std::string memory_sections(const Plan& plan) {
  Occupancy occupancy = trace_occupancy(*plan.internals);
  std::ranges::stable_sort(occupancy.stays, std::greater(), &Residency::bytes);
  const std::vector<Live> live = live_over_time(occupancy);
  const int64_t peak = std::ranges::max_element(live, {}, sum_of) - live.begin();
  return totals(plan) + live_memory(plan, live, peak) + arena_map(plan, occupancy, peak) +
         peak_holders(occupancy, peak, sum_of(live[peak])) + budget_effects(plan);
}

}  // namespace taut::report
