#include "train/autodiff.hpp"

#include <algorithm>
#include <list>
#include <unordered_map>
#include <unordered_set>

#include "ir/backward.hpp"
#include "ir/names.hpp"
#include "ir/rewrite.hpp"
#include "ops/constant.hpp"
#include "ops/elementwise.hpp"
#include "train/split.hpp"

namespace taut {
namespace {

/// The regions that have been split so far, at any depth.
class Splits {
 public:
  explicit Splits(bool checkpoints_loops) : checkpoints_loops(checkpoints_loops) {}
  const Split& get(const Region& region, const SplitRequest& request);

  bool checkpoints_loops;
  /// Whether a loop's body, or a region inside one, is being split.
  bool is_in_loop = false;

 private:
  std::unordered_map<Region, std::list<std::pair<SplitRequest, Split>>> known_;
};

/// One reverse sweep over the nodes from position `first` to the graph's present end.
class ReverseSweep {
 public:
  ReverseSweep(Graph& graph, size_t first, const Values& variables, Splits& splits)
      : graph_(graph),
        splits_(splits),
        first_(first),
        end_(graph.nodes().size()),
        own_slots_(end_ - first_) {
    for (const Value variable : variables) mark_varied(variable);
    for (size_t i = first_; i < end_; ++i) {
      Node& node = *graph_.nodes()[i];
      if (!reads_varied(node)) continue;
      for (const Value result : node.results()) {
        if (is_float(result.dtype())) mark_varied(result);
      }
    }
  }

  /// Whether the value changes with the variables, and so needs a gradient.
  bool is_varied(Value value) const { return slot_of(value) != unvaried; }

  // Contributions are summed as they arrive, so that they never all exist at once.
  void contribute(Value value, Value gradient) {
    if (!gradient || !is_varied(value)) return;
    ensure_same_type(value, gradient);
    Value& total = totals_[slot_of(value)];
    total = total ? total + gradient : gradient;
  }

  Value gradient_of(Value value) const {
    const int slot = slot_of(value);
    return slot == unvaried ? Value() : totals_[slot];
  }

  void run() {
    for (size_t i = end_; i-- > first_;) visit(*graph_.nodes()[i]);
  }

  /// Runs the sweep over a whole graph, puts that in order, and returns these values' gradients.
  /// The sweep is of no use afterwards, since it finds values by their old positions.
  Gradients finish(const Values& values) && {
    run();
    name_gradients();
    Gradients gradients;
    for (const Value x : values) {
      const Value gradient = gradients.emplace_back(gradient_of(x));
      if (gradient) ensure_same_type(x, gradient);
    }
    restore_order(graph_);
    return gradients;
  }

 private:
  using Slots = SmallVector<int, 2>;
  static constexpr int unvaried = -1;

  static void ensure_same_type(Value value, Value gradient) {
    ensure(gradient.type() == value.type(), "a value of type {} got a gradient of type {}",
           value.type(), gradient.type());
  }

  /// A value that is a whole gradient is named as that, rather than as an edge's part in one.
  void name_gradients() const {
    for (size_t i = first_; i < end_; ++i) {
      for (const Value x : graph_.nodes()[i]->results()) {
        if (const Value gradient = gradient_of(x)) gradient.suggest_name(gradient_name(x.name()));
      }
    }
    for (const auto& [part, op, operand] : edges_) {
      if (part.name().empty())
        part.suggest_name(
            edge_gradient_name(static_cast<int64_t>(op), static_cast<int64_t>(operand)));
    }
  }

  bool is_own(Value value) const {
    return first_ <= value.node().position && value.node().position < end_;
  }

  void mark_varied(Value value) {
    if (is_varied(value)) return;
    const auto slot = static_cast<int>(totals_.size());
    totals_.push_back({});
    if (!is_own(value)) return void(earlier_slots_.insert(value, slot));
    Slots& slots = own_slots_[value.node().position - first_];
    slots.resize(value.node().types.size(), unvaried);
    slots[value.index()] = slot;
  }

  int slot_of(Value value) const {
    if (!is_own(value)) {
      const int* slot = earlier_slots_.find(value);
      return slot ? *slot : unvaried;
    }
    const Slots& slots = own_slots_[value.node().position - first_];
    return value.index() < std::ssize(slots) ? slots[value.index()] : unvaried;
  }

  bool reads_varied(const Node& node) const {
    return std::any_of(node.operands.begin(), node.operands.end(),
                       [&](Value operand) { return is_varied(operand); });
  }

  void visit(Node& node);

  /// What one operand of one node adds to a gradient.
  struct Edge {
    Value part;
    size_t op, operand;
  };

  Graph& graph_;
  Splits& splits_;
  size_t first_, end_;
  /// The gradient so far of each varied value. The sweep's own nodes find theirs by position.
  Values totals_;
  std::vector<Slots> own_slots_;
  DenseMap<Value, int> earlier_slots_;
  std::vector<Edge> edges_;
};

class NodeBackward final : public Backward {
 public:
  NodeBackward(const ReverseSweep& sweep, Splits& splits, Node& node)
      : sweep_(sweep),
        splits_(splits),
        node_(node),
        inputs_(node.operands),
        outputs_(node.results()) {
    for (const Value output : outputs_) gradients_.push_back(sweep.gradient_of(output));
  }

  const Values& inputs() const override { return inputs_; }
  const Values& outputs() const override { return outputs_; }
  const Values& output_gradients() const override { return gradients_; }
  bool needs(size_t input) const override { return sweep_.is_varied(inputs_[input]); }

  Gradients through(size_t first, const Values& results) const override {
    Values variables;
    for (const Value input : inputs_) {
      if (sweep_.is_varied(input)) variables.push_back(input);
    }
    ReverseSweep inner(output().graph(), first, variables, splits_);
    for (size_t i = 0; i < results.size(); ++i) inner.contribute(results[i], gradients_[i]);
    inner.run();

    // A value that fills several slots has one gradient, which must be counted once.
    std::unordered_set<Value> seen;
    Gradients gradients;
    for (const Value input : inputs_) {
      gradients.push_back(seen.insert(input).second ? inner.gradient_of(input) : Value());
    }
    return gradients;
  }

  const Split& split(const Region& region, const SplitRequest& request) const override {
    return splits_.get(region, request);
  }

  // In place, so that the values which the caller of `differentiate` holds stay the live ones.
  Values augment(Op op, Values operands) const override {
    node_.graph->extend(node_, std::move(op), std::move(operands));
    return node_.results();
  }

 private:
  const ReverseSweep& sweep_;
  Splits& splits_;
  Node& node_;
  Values inputs_, outputs_, gradients_;
};

/// Whether the op's derivative is infinite at some finite operand.
bool has_poles(const Op& op) {
  using enum Function;
  constexpr Function steep[] = {sqrt, log, log1p, div, pow, asin, acos, acosh, atanh};
  const auto* each = op.as<Elementwise>();
  return each && std::ranges::count(steep, each->function) > 0;
}

void ReverseSweep::visit(Node& node) {
  if (!reads_varied(node)) return;
  const NodeBackward backward(*this, splits_, node);
  const Values& given = backward.output_gradients();
  if (std::count(given.begin(), given.end(), Value()) == std::ssize(given)) return;

  const OriginScope scope(graph_, node.origin);
  try {
    const Op op = node.op;  // The rule may replace the node's.
    Gradients gradients = op.gradient(backward);
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (!gradients[i]) continue;
      // All trips share one backward pass, so what the last one carries out unread gets a gradient
      // of 0 rather than none. That must stay 0 at a pole.
      if (splits_.is_in_loop && has_poles(op))
        gradients[i] = select(equal(given[0], 0), 0, gradients[i]);
      edges_.push_back({gradients[i], node.position, i});
      contribute(backward.input(i), gradients[i]);
    }
  } catch (Error& error) {
    if (node.origin) add_context(error, fmt::format("cannot differentiate {}", *node.origin));
    throw;
  }
}

/// Differentiates a copy of the region, with one more input for each seed, and cuts it in two.
Split split_with(const Graph& region, const SplitRequest& request, Splits& splits) {
  Graph joint = editable_copy(region);
  Values variables;
  const Values inputs = joint.inputs();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (request.wanted[i]) variables.push_back(inputs[i]);
  }

  ReverseSweep sweep(joint, 0, variables, splits);
  Values seeds(joint.outputs.size());
  for (size_t i = 0; i < seeds.size(); ++i) {
    if (!request.seeded[i]) continue;
    const Value output = joint.outputs[i].value;
    seeds[i] = joint.add_input(gradient_name(output.name()), output.type());
    sweep.contribute(output, seeds[i]);
  }
  const bool was_in_loop = splits.is_in_loop;
  splits.is_in_loop |= request.first_captured.has_value();
  const Gradients gradients = std::move(sweep).finish(inputs);
  splits.is_in_loop = was_in_loop;
  return cut_in_two(joint, seeds, gradients, request.first_captured, splits.checkpoints_loops);
}

const Split& Splits::get(const Region& region, const SplitRequest& request) {
  auto& made = known_[region];
  for (const auto& [earlier, split] : made) {
    if (earlier == request) return split;
  }
  return made.emplace_back(request, split_with(*region, request, *this)).second;
}

}  // namespace

Gradients differentiate(Value loss, const Values& variables, bool checkpoints_loops) {
  Splits splits(checkpoints_loops);
  ReverseSweep sweep(loss.graph(), 0, variables, splits);
  sweep.contribute(loss, full_like(loss, 1));
  return std::move(sweep).finish(variables);
}

Split split_region(const Graph& region, const SplitRequest& request, bool checkpoints_loops) {
  Splits splits(checkpoints_loops);
  return split_with(region, request, splits);
}

}  // namespace taut
