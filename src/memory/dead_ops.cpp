#include "memory/dead_ops.hpp"

#include <algorithm>
#include <utility>

namespace taut::memory {
namespace {

using Kind = Operation::Kind;
using Flags = std::vector<bool>;

/// What is known to be needed of one graph. Flags only ever turn on.
struct Needs {
  Flags inputs, outputs, ops;
  bool has_check = false;
};

template <class Items>
void keep_only(Items& items, const Flags& needed, size_t first = 0) {
  size_t kept = first;
  for (size_t i = first; i < items.size(); ++i) {
    if (!needed[i - first]) continue;
    if (kept != i) items[kept] = std::move(items[i]);
    ++kept;
  }
  items.resize(kept);
}

class Analysis {
 public:
  explicit Analysis(const Module& module) : module_(module), needs_(module.graphs.size()) {
    std::vector<int> order = callees_first(module);
    for (const int g : order) {
      const Procedure& graph = module.graphs[g];
      const auto checks = [&](const Operation& op) { return is_check(op); };
      needs_[g] = {Flags(graph.inputs.size(), g == 0), Flags(graph.outputs.size(), g == 0),
                   Flags(graph.ops.size()),
                   std::any_of(graph.ops.begin(), graph.ops.end(), checks)};
    }
    // Needs flow into callees by their outputs and back by their inputs, so sweep both ways.
    while (std::exchange(changed_, false)) {
      std::reverse(order.begin(), order.end());
      for (const int graph : order) sweep(graph);
    }
  }

  std::vector<Needs> take() && { return std::move(needs_); }

 private:
  bool is_check(const Operation& op) const {
    return op.is_check || std::any_of(op.callees.begin(), op.callees.end(),
                                      [&](int callee) { return needs_[callee].has_check; });
  }

  void raise(Flags& flags, size_t index, bool needed = true) {
    changed_ |= needed && !flags[index];
    if (needed) flags[index] = true;
  }

  void sweep(int g) {
    const Procedure& graph = module_.graphs[g];
    Flags live(graph.tensors.size());
    for (size_t i = 0; i < graph.outputs.size(); ++i) {
      if (needs_[g].outputs[i]) live[graph.outputs[i]] = true;
    }
    for (size_t i = graph.ops.size(); i-- > 0;) {
      const Operation& op = graph.ops[i];
      const auto matters = [&](int tensor) {
        return live[tensor] || graph.tensors[tensor].external >= 0;
      };
      raise(needs_[g].ops, i,
            is_check(op) || std::any_of(op.results.begin(), op.results.end(), matters));
      if (!needs_[g].ops[i]) continue;
      const Flags operands = needed_operands(op, live);
      for (const int result : op.results) live[result] = false;
      for (size_t j = 0; j < operands.size(); ++j) {
        if (operands[j]) live[op.operands[j]] = true;
      }
    }
    for (size_t i = 0; i < graph.inputs.size(); ++i) {
      raise(needs_[g].inputs, i, live[graph.inputs[i]]);
    }
  }

  Flags needed_operands(const Operation& op, const Flags& live) {
    if (op.kind == Kind::kernel) return Flags(op.operands.size(), true);
    // The two branches of an If keep one interface.
    Needs &first = needs_[op.callees.front()], &last = needs_[op.callees.back()];
    for (int i = 0; i < std::ssize(op.results); ++i) {
      raise(first.outputs, op.output_for(i), live[op.results[i]]);
    }
    for (Flags Needs::*ports : {&Needs::inputs, &Needs::outputs}) {
      for (size_t i = 0; i < (first.*ports).size(); ++i) {
        raise(first.*ports, i, (last.*ports)[i]);
        raise(last.*ports, i, (first.*ports)[i]);
      }
    }
    if (op.kind == Kind::loop) {
      raise(first.inputs, 0);
      // The next trip may read a carried value, and with no trip its initial value is the result.
      for (size_t i = 0; i < first.outputs.size(); ++i) {
        raise(first.outputs, i, i == 0 || first.inputs[i + 1]);
        raise(first.inputs, i + 1, first.outputs[i]);
      }
    }
    Flags operands = first.inputs;
    if (op.kind == Kind::branch) operands.insert(operands.begin(), true);
    return operands;
  }

  const Module& module_;
  std::vector<Needs> needs_;
  bool changed_ = true;
};

}  // namespace

void remove_dead_ops(Module& module) {
  const std::vector<Needs> needs = Analysis(module).take();
  for (const int g : callees_first(module)) {
    Procedure& graph = module.graphs[g];
    keep_only(graph.ops, needs[g].ops);
    keep_only(graph.inputs, needs[g].inputs);
    keep_only(graph.outputs, needs[g].outputs);
    for (Operation& op : graph.ops) {
      if (op.kind == Kind::kernel) continue;
      const Needs& callee = needs[op.callees[0]];
      keep_only(op.operands, callee.inputs, op.kind == Kind::branch);
      keep_only(op.results, {callee.outputs.begin() + op.output_for(0), callee.outputs.end()});
    }
  }
}

}  // namespace taut::memory
