#include "passes/marks.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_set>

#include "ir/names.hpp"
#include "ir/value_table.hpp"
#include "ops/constant.hpp"
#include "ops/dequantize.hpp"
#include "ops/elementwise.hpp"
#include "ops/norm.hpp"
#include "ops/regions.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

Values norms_and_followers(const Values& forward) {
  Values found;
  std::unordered_set<Value> is_found;
  const auto is_marked = [&](Value x) { return is_found.contains(under_views(x)); };
  const auto is_free = [&](Value x) { return is_marked(x) || x.defined_by<Broadcast>(); };
  for (const Value x : forward) {
    const Values& operands = x.node().operands;
    const bool follows =
        (x.defined_by<Elementwise>() || x.defined_by<Map>() || x.defined_by<Cast>()) &&
        std::ranges::any_of(operands, is_marked) && std::ranges::all_of(operands, is_free);
    if (follows || (x.defined_by<Norm>() && x.index() == 0)) is_found.insert(found.emplace_back(x));
  }
  return found;
}

/// Returns the packed weights once they are widened, and what is made of those and of constants.
Values widened_weights(const Values& forward) {
  Values found;
  std::unordered_set<Value> is_found;
  const auto is_widened = [&](Value x) { return is_found.contains(under_views(x)); };
  const auto is_fixed = [&](Value x) {
    return is_widened(x) || under_views(x).defined_by<Constant>();
  };
  for (const Value x : forward) {
    const Values& operands = x.node().operands;
    if (x.defined_by<Dequantize>() ||
        (std::ranges::any_of(operands, is_widened) && std::ranges::all_of(operands, is_fixed)))
      is_found.insert(found.emplace_back(x));
  }
  return found;
}

/// Cuts the forward pass into stretches that save about equally much for the backward pass, each
/// time where least crosses. What crosses is kept, and so is all of the last stretch.
MarkedValues square_root_rule(const Graph& graph, const Values& forward, size_t forward_end) {
  struct ReadSummary {
    size_t last_forward = 0;
    bool has_backward = false;
  };
  ValueTable<ReadSummary> readers(graph);
  for (const auto& node : graph.nodes()) {
    if (is_view(node->op)) continue;
    for (const Value x : node->operands) {
      ReadSummary& own = readers[under_views(x)];
      node->position <= forward_end ? void(own.last_forward = node->position)
                                    : void(own.has_backward = true);
    }
  }
  // By position: the bytes saved up to it, and those that the forward pass carries past it.
  Ints saved(forward_end + 1), crossing(forward_end + 1);
  int64_t count = 0;
  for (const Value x : forward) {
    const int64_t bytes = x.type().byte_size();
    const size_t made = x.node().position;
    if (readers[x].has_backward) saved[made] += bytes, count += x.index() == 0;
    crossing[made] += bytes;
    crossing[std::max(made, readers[x].last_forward)] -= bytes;
  }
  std::partial_sum(saved.begin(), saved.end(), saved.begin());
  std::partial_sum(crossing.begin(), crossing.end(), crossing.begin());

  const double stretches = std::round(std::sqrt(count));
  const auto position_at = [&](double stretch) {
    return std::ranges::lower_bound(saved, saved.back() * stretch / stretches) - saved.begin();
  };
  std::vector<size_t> cuts;
  for (int i = 1; i < stretches; ++i) {
    cuts.push_back(std::min_element(crossing.begin() + position_at(i - 0.3),
                                    crossing.begin() + position_at(i + 0.3)) -
                   crossing.begin());
  }
  MarkedValues values;
  for (const Value x : forward) {
    const auto cut = std::ranges::lower_bound(cuts, x.node().position);
    if (cut != cuts.end())
      (readers[x].last_forward > *cut ? values.kept : values.dropped).push_back(x);
  }
  return values;
}

}  // namespace

void mark_under_views(const Graph& graph, Marks& marks) {
  for (const auto& node : graph.nodes()) {
    for (std::set<std::string>* names : {&marks.dropped, &marks.kept}) {
      if (!is_view(node->op) || !names->contains(node->names[0])) continue;
      const Value stored = under_views(node->result());
      stored.suggest_name(node->names[0]);
      names->insert(stored.name());
    }
  }
}

MarkedValues resolve_marks(const Graph& graph, const Marks& marks, size_t forward_end) {
  Values forward;
  for (const auto& node : graph.nodes()) {
    if (node->operands.empty() || is_view(node->op)) continue;
    if (node->position > forward_end || node->names[0].starts_with(prefix::gradient)) break;
    for (const Value x : node->results()) forward.push_back(x);
  }
  MarkedValues values;
  if (marks.mode == Recompute::Mode::all) values.dropped = forward;
  if (marks.mode == Recompute::Mode::norms) values.dropped = norms_and_followers(forward);
  if (marks.mode == Recompute::Mode::standard)
    values = square_root_rule(graph, forward, forward_end);
  const auto drop = [&](Value x) {
    values.dropped.push_back(x);
    erase_if(values.kept, [&](Value kept) { return kept == x; });
  };
  for (const Value x : widened_weights(forward)) drop(x);
  for (const auto& node : graph.nodes()) {
    for (const Value x : node->results()) {
      if (marks.dropped.contains(x.name())) drop(under_views(x));
    }
  }
  for (const auto& node : graph.nodes()) {
    for (const Value x : node->results()) {
      if (marks.kept.contains(x.name())) values.kept.push_back(under_views(x));
    }
  }
  return values;
}

}  // namespace taut
