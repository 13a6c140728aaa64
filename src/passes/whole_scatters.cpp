// The indices of such a scatter are as large as its operand, so their formula is read and not run.

#include <optional>

#include "base/strides.hpp"
#include "ir/rewrite.hpp"
#include "ops/checks.hpp"
#include "ops/indexing.hpp"
#include "passes/passes.hpp"
#include "passes/patterns.hpp"

namespace taut {
namespace {

/// No element or step is larger, so that their products and sums cannot overflow.
constexpr double most = 0x1p48;
constexpr int most_nodes = 256;

/// Integers that are `first` plus their index times `steps`. No step is negative.
struct Ramp {
  int64_t first = 0;
  Ints steps;

  double largest(const Shape& shape) const {
    auto total = static_cast<double>(first);
    for (size_t axis = 0; axis < shape.size(); ++axis)
      total += static_cast<double>(steps[axis]) * static_cast<double>(shape[axis] - 1);
    return total;
  }
};
using MaybeRamp = std::optional<Ramp>;

MaybeRamp ramp_in(const Tensor& tensor) {
  const std::span<const int64_t> all = tensor.values<int64_t>();
  if (std::ranges::any_of(all, [](int64_t x) { return x < 0 || static_cast<double>(x) > most; }))
    return {};
  Ramp ramp = {all[0], row_major_strides(tensor.shape())};
  for (int64_t& step : ramp.steps) step = step < tensor.size() ? all[step] - all[0] : 0;
  if (std::ranges::any_of(ramp.steps, [](int64_t step) { return step < 0; }) ||
      ramp.largest(tensor.shape()) > most)
    return {};
  bool fits = true;
  for_each_offset(tensor.shape(), ramp.steps, ramp.first,
                  [&](int64_t i, int64_t expected) { fits &= all[i] == expected; });
  return fits ? MaybeRamp(ramp) : std::nullopt;
}

/// Only axes of size 1 may come and go.
MaybeRamp reshaped(const Ramp& ramp, const Shape& from, const Shape& to) {
  Ramp result = {ramp.first, Ints(to.size(), 0)};
  for (size_t i = 0, j = 0; j < to.size(); ++j) {
    if (to[j] == 1) continue;
    while (from[i] == 1) ++i;
    if (from[i] != to[j]) return {};
    result.steps[j] = ramp.steps[i++];
  }
  return result;
}

/// The part of a Concat that y is the Slice of, or null.
Value sliced_part(Value y) {
  const Slice* slice = y.defined_by<Slice>();
  const Concat* concat = slice ? y.operand(0).defined_by<Concat>() : nullptr;
  if (!concat) return {};
  Box box = Box::from_origin(y.rank());
  for (const Value part : y.operand(0).node().operands) {
    if (part.shape() == y.shape() && slice->box.starts == box.starts &&
        slice->box.steps == box.steps)
      return part;
    box.starts[concat->axis] += part.shape()[concat->axis];
  }
  return {};
}

MaybeRamp ramp_of(Value y, int& nodes_left) {
  if (y.dtype() != DType::i64 || y.size() == 0 || --nodes_left < 0) return {};
  if (const auto* own = y.defined_by<Constant>()) return ramp_in(own->value);
  if (const Value part = sliced_part(y)) return ramp_of(part, nodes_left);
  MaybeRamp ramp = y.node().operands.empty() ? std::nullopt : ramp_of(y.operand(0), nodes_left);
  if (!ramp) return {};
  const Shape& from = y.operand(0).shape();
  if (const auto* own = y.defined_by<Broadcast>())
    return Ramp{ramp->first, own->strides(from, ramp->steps)};
  if (y.defined_by<Reshape>()) return reshaped(*ramp, from, y.shape());
  if (const auto* own = y.defined_by<CheckIndex>())
    return ramp->largest(from) < static_cast<double>(own->size) ? ramp : std::nullopt;

  if (applies(y, Function::mul)) {
    const double factor = uniform_value(y.operand(1)).value_or(-1);
    if (factor < 0 || factor * std::max(ramp->largest(from), 1.0) > most) return {};
    ramp->first *= static_cast<int64_t>(factor);
    for (size_t axis = 0; axis < from.size(); ++axis)
      ramp->steps[axis] *= from[axis] > 1 ? static_cast<int64_t>(factor) : 0;
    return ramp;
  }
  const MaybeRamp term =
      applies(y, Function::add) ? ramp_of(y.operand(1), nodes_left) : std::nullopt;
  if (!term) return {};
  ramp->first += term->first;
  for (size_t axis = 0; axis < from.size(); ++axis) ramp->steps[axis] += term->steps[axis];
  return ramp;
}

/// Whether the elements are 0, 1, 2 and so on.
bool counts_up(Value indices) {
  int nodes_left = most_nodes;
  const MaybeRamp ramp = ramp_of(indices, nodes_left);
  if (!ramp || ramp->first != 0) return false;
  const Ints strides = row_major_strides(indices.shape());
  for (int axis = 0; axis < indices.rank(); ++axis) {
    if (indices.shape()[axis] > 1 && ramp->steps[axis] != strides[axis]) return false;
  }
  return true;
}

}  // namespace

bool remove_whole_scatters(Graph& graph) {
  const bool changed = rewrite<Scatter>(graph, [](const Scatter& op, Value y) {
    const Value indices = y.operand(1), updates = y.operand(2);
    const bool is_whole =
        op.combine == Combine::replace && updates.size() == y.size() && counts_up(indices);
    return is_whole ? reshape(updates, y.shape()) : Value();
  });
  if (!changed) return false;
  // The reshapes to a list of rows and back cancel.
  remove_dead_code(graph);
  return simplify(graph);
}

}  // namespace taut
