// A sum at the graph's end is cut along its first axis, and the cut is followed back through each
// op that keeps the slices apart. Nothing is assumed about which axis holds the samples.
//
// An activation is a value that depends on both the data and the weights. Any other value may be
// computed whole and then cut: so counts, checks and dropout's masks are those of the whole batch.

#include <map>
#include <tuple>
#include <unordered_map>

#include "ir/search.hpp"
#include "ops/indexing.hpp"
#include "ops/reduce.hpp"
#include "passes/cuts.hpp"
#include "passes/passes.hpp"
#include "passes/patterns.hpp"

namespace taut {
namespace {

constexpr int deepest_sum = 64;

class Slicer {
 public:
  Slicer(Graph& graph, int64_t count, std::string_view index)
      : graph_(graph),
        count_(count),
        index_(graph.add_input(index, TensorType{DType::i64, {}})),
        is_activation_(find_activations(graph)) {}

  /// Returns what this slice adds to x, or null.
  Value share(Value x, int depth = 0) {
    if (const auto known = shares_.find(x); known != shares_.end()) return known->second;
    return shares_[x] = new_share(x, depth);
  }

  bool has_sliced() const { return !parts_.empty(); }

 private:
  bool is_activation(Value x) const { return is_activation_[x.node().position]; }

  Value new_share(Value x, int depth) {
    if (!is_activation(x)) return select(equal(index_, 0), x, 0);
    if (depth > deepest_sum) return {};
    const Op& op = x.node().op;
    Values operands = x.node().operands;
    if (const auto* sum = op.as<Reduce>(); sum && sum->kind == Reduction::sum) {
      for (const int64_t axis : sum->axes) {
        const int64_t size = operands[0].shape()[axis];
        if (size == 1) continue;
        const Value own = size % count_ == 0
                              ? part(operands[0], {static_cast<int>(axis), size / count_})
                              : Value();
        return own ? emit(*sum, own) : own;
      }
    }

    // The operands in which the op is linear. The others must be the same in every slice.
    std::vector<size_t> linear;
    if (applies(x, Function::add) || applies(x, Function::sub)) linear = {0, 1};
    if (applies(x, Function::mul)) linear = {is_activation(operands[0]) ? 0U : 1U};
    if (applies(x, Function::select)) linear = {1, 2};
    if (applies(x, Function::div) || applies(x, Function::neg) || is_view(op) ||
        (op.as<Reduce>() && x.size() == operands[0].size()))
      linear = {0};
    for (size_t i = 0; i < operands.size(); ++i) {
      const bool is_linear = std::ranges::count(linear, i) > 0;
      if (is_linear) operands[i] = share(operands[i], depth + 1);
      if (is_linear ? !operands[i] : is_activation(operands[i])) return {};
    }
    return is_float(x.dtype()) && !linear.empty() ? graph_.add(op, operands).result() : Value();
  }

  Value& known(Value x, Cut cut) {
    return parts_[{x.node().position, x.index(), cut.axis, cut.run}];
  }

  /// Returns this slice's part of a value, or null if an activation would be needed whole.
  Value part(Value wanted, Cut wanted_cut) {
    // The stack is explicit, since a graph may be very deep.
    std::vector<std::pair<Value, Cut>> open = {{wanted, wanted_cut}};
    while (!open.empty()) {
      const auto [x, cut] = open.back();
      const size_t depth = open.size();
      const std::optional<Cuts> cuts = known(x, cut) ? std::nullopt : operand_cuts(x, cut, count_);
      if (!known(x, cut) && !cuts) {
        if (is_activation(x)) return {};
        known(x, cut) = cut_from_whole(x, cut);
      }
      Values operands;
      for (const Cut each : cuts.value_or(Cuts())) {
        const Value operand = x.operand(operands.size());
        if (each.axis == whole && is_activation(operand)) return {};
        if (!operands.emplace_back(each.axis == whole ? operand : known(operand, each)))
          open.emplace_back(operand, each);
      }
      if (open.size() > depth) continue;
      if (cuts) rebuild(x, cut, operands);
      open.pop_back();
    }
    return known(wanted, wanted_cut);
  }

  void rebuild(Value x, Cut cut, const Values& operands) {
    for (const Value own : rebuild_for(x, sliced_shape(x, cut, count_), operands).results()) {
      const Value old = x.node().result(own.index());
      if (old.shape() == x.shape()) known(old, cut) = own;
    }
  }

  Value cut_from_whole(Value x, Cut cut) const {
    const OriginScope scope(graph_, "the slices of the batch");
    const Shape runs = {x.shape()[cut.axis] / (count_ * cut.run), count_, cut.run};
    const Shape shape =
        joined(joined(part_of(x.shape(), 0, cut.axis), runs), part_of(x.shape(), cut.axis + 1));
    return reshape(gather(reshape(x, shape), index_, cut.axis + 1), sliced_shape(x, cut, count_));
  }

  Graph& graph_;
  int64_t count_;
  Value index_;
  std::vector<bool> is_activation_;
  std::map<std::tuple<size_t, int, int, int64_t>, Value> parts_;
  std::unordered_map<Value, Value> shares_;
};

}  // namespace

bool slice_batch(Graph& graph, int64_t count, std::string_view index) {
  if (!graph.updates.empty() || !graph.gates.empty()) return false;
  Slicer slicer(graph, count, index);
  std::vector<Output> outputs = graph.outputs;
  for (Output& output : outputs) {
    output.value = slicer.share(output.value);
    if (!output.value) return false;
  }
  if (!slicer.has_sliced()) return false;
  graph.outputs = std::move(outputs);
  remove_dead_code(graph);
  return true;
}

}  // namespace taut
