#include "memory/sharing.hpp"

#include <climits>
#include <unordered_map>
#include <unordered_set>

namespace taut::memory {

Sharing::Sharing(const Module& module) : module_(module) {
  for (const Procedure& graph : module.graphs) {
    const bool is_main = facts_.empty();
    Facts facts = {std::vector<bool>(graph.tensors.size()), std::vector(graph.tensors.size(), -1)};
    for (int i = 0; i < std::ssize(graph.ops); ++i) {
      for (const int tensor : graph.ops[i].operands) facts.last_reader[tensor] = i;
      for (const int tensor : written_by(graph.ops[i])) facts.is_written[tensor] = true;
    }
    for (size_t tensor = 0; tensor < graph.tensors.size(); ++tensor) {
      if (graph.tensors[tensor].external >= 0) facts.last_reader[tensor] = INT_MAX;
    }
    for (const int tensor : graph.outputs) facts.last_reader[tensor] = INT_MAX;
    for (const int tensor : graph.inputs) {
      if (!is_main) facts.last_reader[tensor] = INT_MAX;
    }
    facts_.push_back(std::move(facts));
  }
}

std::vector<int> Sharing::stand_ins(int graph, int op, int callee) const {
  const Operation& site = module_.graphs[graph].ops[op];
  const Procedure& body = module_.graphs[callee];
  const bool is_loop = site.kind == Operation::Kind::loop;
  std::vector<int> stand_ins(body.tensors.size(), -1);

  std::unordered_map<int, int> times_passed;
  for (const int tensor : site.operands) ++times_passed[tensor];
  std::unordered_set<int> written_back;
  for (const int operand : site.modified) written_back.insert(site.operands[operand]);

  const int first_plain_input = is_loop ? static_cast<int>(body.outputs.size()) + 1 : 0;
  for (int i = first_plain_input; i < std::ssize(body.inputs); ++i) {
    const int outer = site.operand_for(i), inner = body.inputs[i];
    const bool is_declared = written_back.contains(outer);
    const bool may_change =
        times_passed[outer] == 1 && (is_declared || facts_[graph].last_reader[outer] == op);
    if (may_change || (!is_declared && !facts_[callee].is_written[inner])) stand_ins[inner] = outer;
  }

  std::vector<bool> is_taken(body.tensors.size());
  for (const int input : body.inputs) is_taken[input] = !is_loop;
  for (int i = 0; i < std::ssize(site.results); ++i) {
    const int inner = body.outputs[site.output_for(i)];
    if (!is_taken[inner]) stand_ins[inner] = site.results[i];
    is_taken[inner] = true;
  }
  return stand_ins;
}

}  // namespace taut::memory
