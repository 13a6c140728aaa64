#include "train/autodiff.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/backward.hpp"
#include "ops/constant.hpp"
#include "ops/elementwise.hpp"

namespace taut {
namespace {

/// One reverse sweep over the nodes from position `first` to the graph's present end.
class Sweep {
 public:
  Sweep(Graph& graph, size_t first, const Values& variables)
      : graph_(graph), first_(first), end_(graph.nodes().size()) {
    varied_.insert(variables.begin(), variables.end());
    for (size_t i = first_; i < end_; ++i) {
      Node& node = *graph_.nodes()[i];
      if (!reads_varied(node)) continue;
      for (const Value result : node.results()) {
        if (is_float(result.dtype())) varied_.insert(result);
      }
    }
  }

  /// Whether the value changes with the variables, and so needs a gradient.
  bool is_varied(Value value) const { return varied_.contains(value); }

  // Contributions are summed as they arrive, so that they never all exist at once.
  void contribute(Value value, Value gradient) {
    if (!gradient || !is_varied(value)) return;
    ensure(gradient.type() == value.type(), "a value of type {} got a gradient of type {}",
           value.type(), gradient.type());
    Value& total = gradients_[value];
    total = total ? total + gradient : gradient;
  }

  Value gradient_of(Value value) const {
    const auto found = gradients_.find(value);
    return found == gradients_.end() ? Value() : found->second;
  }

  void run() {
    for (size_t i = end_; i-- > first_;) visit(*graph_.nodes()[i]);
  }

 private:
  bool reads_varied(const Node& node) const {
    return std::any_of(node.operands.begin(), node.operands.end(),
                       [&](Value operand) { return is_varied(operand); });
  }

  void visit(Node& node);

  Graph& graph_;
  size_t first_, end_;
  std::unordered_set<Value> varied_;
  std::unordered_map<Value, Value> gradients_;
};

class NodeBackward final : public Backward {
 public:
  NodeBackward(const Sweep& sweep, Node& node)
      : sweep_(sweep), inputs_(node.operands), outputs_(node.results()) {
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
    Sweep inner(output().graph(), first, variables);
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

 private:
  const Sweep& sweep_;
  Values inputs_, outputs_, gradients_;
};

void Sweep::visit(Node& node) {
  if (!reads_varied(node)) return;
  const NodeBackward backward(*this, node);
  const Values& given = backward.output_gradients();
  if (std::count(given.begin(), given.end(), Value()) == std::ssize(given)) return;

  const OriginScope scope(graph_, node.origin);
  try {
    const Gradients gradients = node.op.gradient(backward);
    for (size_t i = 0; i < gradients.size(); ++i) contribute(node.operands[i], gradients[i]);
  } catch (Error& error) {
    if (node.origin) add_context(error, "cannot differentiate " + *node.origin);
    throw;
  }
}

}  // namespace

Gradients differentiate(Value loss, const Values& variables) {
  Sweep sweep(loss.graph(), 0, variables);
  sweep.contribute(loss, full_like(loss, 1));
  sweep.run();
  Gradients gradients;
  for (const Value variable : variables) gradients.push_back(sweep.gradient_of(variable));
  return gradients;
}

}  // namespace taut
