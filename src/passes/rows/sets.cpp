#include "passes/rows/sets.hpp"

#include <algorithm>
#include <cmath>

#include "ir/lineage.hpp"
#include "ops/indexing.hpp"
#include "ops/shape.hpp"
#include "ops/tables.hpp"

namespace taut {

using Kind = RowSet::Kind;

bool is_moderate(const Tensor& values) {
  const Elements all(values);
  for (int64_t i = 0; i < values.size(); ++i) {
    if (!(std::abs(all.real(i)) < 1e9)) return false;
  }
  return true;
}

int RowSets::add(const RowSet& set, bool reads_data) {
  const auto known = std::ranges::find(entries_, set, &Entry::set);
  if (known != entries_.end()) return static_cast<int>(known - entries_.begin());
  int64_t bound = set.rows;
  if (set.kind == Kind::either) {
    bound = most(set.from) + most(set.other);
  } else if (set.kind == Kind::picked && set.from == RowSet::all) {
    bound = element_count(part_of(set.value.shape(), 0, picking_axes(set.value)->second));
  } else if (set.masks.empty() && set.from != RowSet::all) {
    bound = most(set.from);
  }
  reads_data |= this->reads_data(set.from) || this->reads_data(set.other);
  entries_.push_back({set, reads_data, std::min(bound, set.rows)});
  return count() - 1;
}

int RowSets::unite(int a, int b) {
  if (contains(a, b)) return a;
  if (contains(b, a)) return b;
  return add({Kind::either, (*this)[a].rows, std::min(a, b), std::max(a, b)}, false);
}

bool RowSets::contains(int a, int b) const {
  if (a == b || a == RowSet::all) return true;
  if (b == RowSet::all) return false;
  const RowSet &large = (*this)[a], &small = (*this)[b];
  if (small.kind == Kind::either) return contains(a, small.from) && contains(a, small.other);
  if (large.kind == Kind::either) return contains(large.from, b) || contains(large.other, b);
  if (large.kind == Kind::reached) return contains(large.from, b);
  return large.kind == Kind::seen && small.kind == Kind::seen && large.masks == small.masks &&
         contains(large.from, small.from);
}

bool RowSets::order_for(int set, const KeyMask& mask) {
  if (set == RowSet::all) return true;
  const int64_t wanted = mask.is_time_major ? mask.samples : 1;
  std::optional<int64_t>& own = entries_[set].interleaved;
  if (!own) own = wanted;
  return own == wanted;
}

std::optional<std::pair<int, int>> picking_axes(Value y) {
  const Op& op = y.node().op;
  int from = 0, to = 0;
  if (const auto* gather = op.as<Gather>()) {
    from = gather->axis + 1, to = gather->axis + y.operand(1).rank();
  } else if (const auto* elements = op.as<GatherElements>()) {
    // The indices must repeat along the later axes.
    from = to = elements->axis + 1;
    const Shape& thin = skip<Broadcast>(y.operand(1)).shape();
    const int first_later = std::max(from - y.rank() + static_cast<int>(thin.size()), 0);
    if (element_count(part_of(thin, first_later)) != 1) return std::nullopt;
  } else if (const auto* slice = op.as<Slice>()) {
    for (int axis = 0; axis < y.rank(); ++axis) {
      if (y.shape()[axis] != y.operand(0).shape()[axis] || slice->box.steps[axis] != 1)
        from = to = axis + 1;
    }
  }
  if (from == 0 || from == y.operand(0).rank() || y.size() == 0) return std::nullopt;
  return std::pair(from, to);
}

Value picked_rows(Value y) {
  const auto [from, to] = *picking_axes(y);
  const Shape rows = part_of(y.operand(0).shape(), 0, from), own = part_of(y.shape(), 0, to);
  Value picked = reshape(iota(y.graph(), element_count(rows)), rows);
  if (const auto* op = y.defined_by<Slice>()) {
    picked = slice(picked, {part_of(op->box.starts, 0, to), part_of(op->box.steps, 0, to)}, own);
  } else if (y.defined_by<Gather>()) {
    picked = gather(picked, y.operand(1), from - 1);
  } else {
    const Shape column = joined(own, Shape(y.rank() - to, 1));
    const Value indices = broadcast_to(skip<Broadcast>(y.operand(1)), column);
    picked = gather_elements(picked, reshape(indices, own), from - 1);
  }
  return reshape(picked, {picked.size()});
}

}  // namespace taut
