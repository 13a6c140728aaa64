#include <algorithm>
#include <unordered_map>

#include "base/strides.hpp"
#include "ir/rewrite.hpp"
#include "ops/constant.hpp"
#include "ops/indexing.hpp"
#include "ops/markers.hpp"
#include "ops/matmul.hpp"
#include "ops/shape.hpp"
#include "passes/axes.hpp"
#include "passes/passes.hpp"

namespace taut {
namespace {

/// The places i with first <= i % period < first + width. Counted in row-major elements, it is the
/// same on both sides of a reshape.
struct PeriodicRange {
  int64_t period = 0, first = 0, width = 0;

  bool operator==(const PeriodicRange&) const = default;
  PeriodicRange operator*(int64_t n) const { return {period * n, first * n, width * n}; }
  PeriodicRange operator/(int64_t n) const { return {period / n, first / n, width / n}; }
};

/// A periodic range, counted in the entries of one axis.
struct AxisRange {
  int axis;
  PeriodicRange window;

  PeriodicRange in_elements(Value x) const { return window * row_major_strides(x.shape())[axis]; }
  Shape shape_in(Value x) const {
    return with_size(x.shape(), axis, x.shape()[axis] / window.period * window.width);
  }
};

std::optional<AxisRange> rows_of(Value x, PeriodicRange window) {
  const Ints strides = row_major_strides(x.shape());
  for (int axis = 0; axis < x.rank() && x.size() > 0; ++axis) {
    const int64_t stride = strides[axis];
    if (window / stride * stride == window && stride * x.shape()[axis] % window.period == 0)
      return AxisRange{axis, window / stride};
  }
  return std::nullopt;
}

/// What the node takes of its operand, if it is one fixed entry or at most half of one axis. A
/// slice of the last would cut a weight, not the work on the samples.
std::optional<PeriodicRange> window_taken_by(const Node& node) {
  if (const Gather* gather = node.op.as<Gather>()) {
    const Value x = node.operands[0], index = node.operands[1];
    const std::optional<double> place = index.size() == 1 ? uniform_value(index) : std::nullopt;
    if (!place || gather->axis + 1 == x.rank() || x.shape()[gather->axis] < 2 || x.size() == 0)
      return std::nullopt;
    return AxisRange{gather->axis, {x.shape()[gather->axis], static_cast<int64_t>(*place), 1}}
        .in_elements(x);
  }
  const Slice* slice = node.op.as<Slice>();
  if (!slice || node.types[0].size() == 0 ||
      std::ranges::any_of(slice->box.steps, [](int64_t step) { return step != 1; }))
    return std::nullopt;
  const Value x = node.operands[0];
  for (int axis = 0; axis + 1 < x.rank(); ++axis) {
    const int64_t size = x.shape()[axis], kept = slice->shape[axis];
    if (2 * kept <= size && slice->shape == with_size(x.shape(), axis, kept))
      return AxisRange{axis, {size, slice->box.starts[axis], kept}}.in_elements(x);
  }
  return std::nullopt;
}

/// For each operand: what is needed of it to make this window of y, or nothing for all of it.
using Needs = std::vector<std::optional<PeriodicRange>>;

std::optional<Needs> needs_for(Value y, PeriodicRange window) {
  const std::optional<AxisRange> rows = rows_of(y, window);
  // The gradient at a marker may be asked for, whole.
  if (!rows || y.node().operands.empty() || y.defined_by<Marker>()) return std::nullopt;
  if (y.defined_by<Reshape>())
    return rows_of(y.operand(0), window) ? std::optional(Needs{window}) : std::nullopt;
  const std::optional<Axes> axes = operand_axes(y, rows->axis);
  if (!axes) return std::nullopt;
  Needs needs;
  for (const int axis : *axes) {
    const Value x = y.operand(needs.size());
    if (axis != whole && x.size() == 0) return std::nullopt;
    needs.push_back(axis == whole ? std::nullopt
                                  : std::optional(AxisRange{axis, rows->window}.in_elements(x)));
  }
  return needs;
}

Value cut_from_whole(Value x, PeriodicRange window) {
  const AxisRange rows = *rows_of(x, window);
  const Shape periods = {x.shape()[rows.axis] / rows.window.period, rows.window.period};
  const Shape shape =
      joined(joined(part_of(x.shape(), 0, rows.axis), periods), part_of(x.shape(), rows.axis + 1));
  return reshape(slice_axis(reshape(x, shape), rows.axis + 1, rows.window.first, rows.window.width),
                 rows.shape_in(x));
}

/// What all readers of a node need of its first result.
struct Demand {
  std::optional<PeriodicRange> window;
  bool is_whole = false;
  /// This is set if the node can compute just that window.
  std::optional<Needs> needs;
};

/// Returns the demand on each node, by position.
std::vector<Demand> find_demands(const Graph& graph) {
  std::vector<Demand> demands(graph.nodes().size());
  const auto ask = [&](Value x, std::optional<PeriodicRange> window) {
    Demand& demand = demands[x.node().position];
    demand.is_whole |= !window || x.index() > 0 || (demand.window && demand.window != window);
    demand.window = window;
  };
  for (const Value root : graph.roots()) ask(root, std::nullopt);
  for (size_t position = demands.size(); position-- > 0;) {
    Node& node = *graph.nodes()[position];
    Demand& demand = demands[position];
    if (const std::optional<PeriodicRange> taken = window_taken_by(node)) {
      for (size_t i = 0; i < node.operands.size(); ++i)
        ask(node.operands[i], i == 0 ? taken : std::nullopt);
      continue;
    }
    if (demand.window && !demand.is_whole) demand.needs = needs_for(node.result(), *demand.window);
    for (size_t i = 0; i < node.operands.size(); ++i)
      ask(node.operands[i], demand.needs ? (*demand.needs)[i] : std::nullopt);
  }
  return demands;
}

}  // namespace

bool skip_unread_rows(Graph& graph) {
  if (!graph.may_have<Gather, Slice>() || std::ranges::none_of(graph.nodes(), [](const auto& node) {
        return window_taken_by(*node).has_value();
      }))
    return false;
  const std::vector<Demand> demands = find_demands(graph);
  std::unordered_map<Value, Value> windows;
  size_t position = 0;
  return rewrite_nodes(graph, [&](Node& node) -> Values {
    const auto& [window, is_whole, needs] = demands[position++];
    const auto has_window = [&](Value x) { return windows.contains(x); };
    if (window_taken_by(node) && has_window(node.operands[0]))
      return {reshape(windows.at(node.operands[0]), node.types[0].shape)};
    // Before the first product there is too little work to save.
    if (!needs || (!node.op.as<MatMul>() && std::ranges::none_of(node.operands, has_window)))
      return {};
    Values operands = node.operands;
    for (size_t i = 0; Value & x : operands) {
      if (const std::optional<PeriodicRange> need = (*needs)[i++])
        x = has_window(x) ? windows.at(x) : cut_from_whole(x, *need);
    }
    const Value y = node.result();
    windows[y] = rebuild_for(y, rows_of(y, *window)->shape_in(y), operands).result();
    return {};
  });
}

}  // namespace taut
