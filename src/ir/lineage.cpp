#include "ir/lineage.hpp"

#include <unordered_set>

namespace taut {

bool is_rearranged(Value x) {
  return x.node().operands.size() == 1 && x.node().op.inverse(x.operand(0).type());
}

Value root_weight(Value x) {
  while (is_rearranged(x)) x = x.operand(0);
  const Input* input = x.defined_by<Input>();
  return x.node().operands.empty() && !(input && input->role == Role::data) ? x : Value();
}

Value first_producer(Value x, const std::function<bool(Value)>& test,
                     const std::function<bool(Value)>& crosses) {
  std::unordered_set<Value> seen;
  for (Values pending = {x}; !pending.empty();) {
    const Value next = pending.back();
    pending.pop_back();
    if (!seen.insert(next).second) continue;
    if (test(next)) return next;
    const Values& operands = next.node().operands;
    if (crosses(next)) pending.insert(pending.end(), operands.rbegin(), operands.rend());
  }
  return {};
}

Consumers::Consumers(const Graph& graph) {
  for (const auto& node : graph.nodes()) {
    for (size_t i = 0; i < node->operands.size(); ++i)
      uses_[node->operands[i]].push_back({node.get(), i});
  }
}

Use Consumers::first(Value x, const Test& test) const {
  const std::vector<Use> found = search(x, test, 1);
  return found.empty() ? Use() : found[0];
}

std::vector<Use> Consumers::search(Value x, const Test& test, size_t most) const {
  std::vector<Use> found;
  std::unordered_set<const Node*> listed;
  Values views = {x};
  for (size_t i = 0; i < views.size(); ++i) {
    const auto uses = uses_.find(views[i]);
    if (uses == uses_.end()) continue;
    for (const Use use : uses->second) {
      if (test(use) && listed.insert(use.node).second) found.push_back(use);
      if (found.size() == most) return found;
      if (is_rearranged(use.node->result())) views.push_back(use.node->result());
    }
  }
  return found;
}

}  // namespace taut
