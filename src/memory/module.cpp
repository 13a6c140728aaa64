#include "memory/module.hpp"

#include <algorithm>
#include <climits>
#include <optional>
#include <set>
#include <span>

#include "base/errors.hpp"

namespace taut::memory {
namespace {

using Kind = Operation::Kind;

enum class Visit : uint8_t { not_yet, open, done };

void visit(const Module& module, int graph, std::vector<Visit>& visits, std::vector<int>& order) {
  ensure(0 <= graph && graph < std::ssize(module.graphs), "there is no graph {}", graph);
  ensure(visits[graph] != Visit::open, "the graph \"{}\" calls itself", module.graphs[graph].name);
  if (visits[graph] == Visit::done) return;
  visits[graph] = Visit::open;
  for (const Operation& op : module.graphs[graph].ops) {
    for (const int callee : op.callees) visit(module, callee, visits, order);
  }
  visits[graph] = Visit::done;
  order.push_back(graph);
}

bool are_distinct(std::span<const int> tensors) {
  TensorList sorted(tensors.begin(), tensors.end());
  std::ranges::sort(sorted);
  return std::ranges::adjacent_find(sorted) == sorted.end();
}

void verify_site(const Procedure& caller, const Operation& op, const Procedure& callee) {
  const bool is_loop = op.kind == Kind::loop;
  ensure(op.operands.size() == callee.inputs.size() + (op.kind == Kind::branch) &&
             op.results.size() + is_loop == callee.outputs.size() &&
             (!is_loop || callee.inputs.size() > callee.outputs.size()),
         "\"{}\" does not fit the graph \"{}\"", op.name, callee.name);
  const auto require_equal = [&](int outer, int inner) {
    ensure(caller.tensors[outer].bytes == callee.tensors[inner].bytes,
           "\"{}\" copies between tensors of different sizes", op.name);
  };
  for (int i = is_loop; i < std::ssize(callee.inputs); ++i) {
    require_equal(op.operand_for(i), callee.inputs[i]);
  }
  for (int i = 0; i < std::ssize(op.results); ++i) {
    require_equal(op.results[i], callee.outputs[op.output_for(i)]);
  }
}

void verify_body(const Procedure& body, Kind user) {
  std::set<int> fixed(body.inputs.begin(), body.inputs.end());
  if (user == Kind::loop) {
    ensure(are_distinct(body.outputs), "two outputs of the body \"{}\" are one tensor", body.name);
    for (size_t i = 0; i < body.outputs.size(); ++i) {
      ensure(body.outputs[i] == body.inputs[i + 1] || !fixed.contains(body.outputs[i]),
             "output {} of the body \"{}\" is another input", i, body.name);
    }
    for (size_t i = 0; i < body.outputs.size(); ++i) fixed.erase(body.inputs[i + 1]);
  }
  for (const Operation& op : body.ops) {
    for (const int tensor : written_by(op)) {
      ensure(!fixed.contains(tensor), "\"{}\" changes an input of \"{}\"", op.name, body.name);
    }
  }
}

void verify_graph(const Module& module, const Procedure& graph) {
  std::vector<bool> used(graph.tensors.size());
  const auto use = [&](std::span<const int> tensors) {
    for (const int tensor : tensors) {
      ensure(0 <= tensor && tensor < std::ssize(used), "\"{}\" has no tensor {}", graph.name,
             tensor);
      used[tensor] = true;
    }
  };
  ensure(are_distinct(graph.inputs), "two inputs of \"{}\" are one tensor", graph.name);
  use(graph.inputs);
  for (const Operation& op : graph.ops) {
    const size_t callees = op.kind == Kind::kernel ? 0 : op.kind == Kind::branch ? 2 : 1;
    ensure(op.callees.size() == callees, "\"{}\" must have {} graphs", op.name, callees);
    use(op.operands);
    for (const int i : op.modified) {
      ensure(op.kind == Kind::call && 0 <= i && i < std::ssize(op.operands),
             "\"{}\" cannot modify operand {}", op.name, i);
    }
    ensure(are_distinct(written_by(op)), "\"{}\" writes a tensor twice", op.name);
    for (size_t i = 0; i < op.results.size() && op.kind != Kind::kernel; ++i) {
      const int result = op.results[i];
      const bool replaces = op.kind == Kind::loop && op.operands.at(i + 2) == result &&
                            std::count(op.operands.begin(), op.operands.end(), result) == 1;
      ensure(replaces || !used.at(result), "result {} of \"{}\" is not new", i, op.name);
    }
    use(op.results);
    for (const int callee : op.callees) verify_site(graph, op, module.graphs[callee]);
  }
  use(graph.outputs);
}

}  // namespace

std::vector<int> callees_first(const Module& module) {
  std::vector<Visit> visits(module.graphs.size(), Visit::not_yet);
  std::vector<int> order;
  visit(module, 0, visits, order);
  return order;
}

TensorList tensors_of(const Operation& op) {
  TensorList tensors = op.operands;
  tensors.insert(tensors.end(), op.results.begin(), op.results.end());
  return tensors;
}

Spans::Spans(const Procedure& graph)
    : first(graph.tensors.size(), INT_MAX), last(graph.tensors.size(), -1) {
  for (int i = 0; i < std::ssize(graph.ops); ++i) {
    for (const int tensor : tensors_of(graph.ops[i])) {
      first[tensor] = std::min(first[tensor], i);
      last[tensor] = i;
    }
  }
}

TensorList written_by(const Operation& op) {
  TensorList tensors = op.results;
  for (const int operand : op.modified) tensors.push_back(op.operands[operand]);
  return tensors;
}

void verify(const Module& module) {
  std::vector<std::optional<Kind>> users(module.graphs.size());
  for (const int graph : callees_first(module)) {
    verify_graph(module, module.graphs[graph]);
    for (const Operation& op : module.graphs[graph].ops) {
      for (const int callee : op.callees) {
        ensure(users[callee].value_or(op.kind) == op.kind, "the graph \"{}\" is used in two ways",
               module.graphs[callee].name);
        if (!users[callee] && op.kind != Kind::call) verify_body(module.graphs[callee], op.kind);
        users[callee] = op.kind;
      }
    }
  }
}

}  // namespace taut::memory
