#include "support/modules.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <random>
#include <set>
#include <sstream>

namespace taut::memory {
namespace {

using Kind = Operation::Kind;

/// The pieces between any of the separators, without the empty ones.
std::vector<std::string> split(std::string text, std::string_view separators) {
  std::ranges::replace_if(
      text, [&](char c) { return separators.find(c) != std::string_view::npos; }, '\n');
  std::vector<std::string> pieces;
  std::istringstream lines(text);
  for (std::string piece; std::getline(lines, piece);) {
    if (piece.find_first_not_of(' ') != std::string::npos) pieces.push_back(piece);
  }
  return pieces;
}

int tensor_named(Procedure& graph, const std::string& name) {
  const auto found = std::ranges::find(graph.tensors, Names{name}, &Variable::names);
  if (found != graph.tensors.end() && name != "_")
    return static_cast<int>(found - graph.tensors.begin());
  graph.tensors.push_back({128, {name}});
  return static_cast<int>(graph.tensors.size()) - 1;
}

Operation parse_op(const std::string& text, Procedure& graph,
                   const std::map<std::string, int>& numbers) {
  const std::vector<std::string> sides = split(text, "=(");
  std::vector<std::string> results = split(sides[0], " ,:");
  Operation op = {.name = results[0]};
  if (sides[0].find(':') != std::string::npos) results.erase(results.begin());
  if (sides.size() == 3) {
    op.kind = Kind::call;
    for (const std::string& word : split(sides[1], " ")) {
      if (numbers.contains(word)) op.callees.push_back(numbers.at(word));
      if (word == "if" || word == "loop") op.kind = word == "if" ? Kind::branch : Kind::loop;
    }
  }
  for (const std::string& name : split(sides.back(), " ,+*)")) {
    if (name[0] == '&') op.modified.push_back(static_cast<int>(op.operands.size()));
    op.operands.push_back(tensor_named(graph, name.substr(name[0] == '&')));
  }
  for (const std::string& name : results) op.results.push_back(tensor_named(graph, name));
  return op;
}

std::string word_for(std::string_view kind, int graph, int op, int index) {
  return fmt::format("{} {}.{}@{}", kind, graph, op, index);
}

void flatten(const PlannedModule& planned, int graph, int first_part, int end_part,
             std::vector<std::string>& words) {
  const Parts& parts = planned.parts[graph];
  for (int i = parts.starts[first_part]; i < parts.starts[end_part]; ++i) {
    const Item& item = parts.items[i];
    const Operation& op = planned.module.graphs[graph].ops[item.op];
    if (item.kind == Item::Kind::call_part) {
      flatten(planned, op.callees[0], item.index, item.index + 1, words);
    } else if (item.kind != Item::Kind::op) {
      words.push_back(word_for(name_of(item.kind), graph, item.op, item.index));
    } else if (op.kind == Kind::kernel) {
      words.push_back(word_for("normal", graph, item.op, 0));
    } else {
      for (const int body : op.callees)
        flatten(planned, body, 0, planned.parts[body].count(), words);
    }
  }
}

constexpr int64_t word_bytes = 8, large_modulus = 1'000'003;

// Random numbers are drawn one to a statement, since compilers order arguments differently.
class Generator {
 public:
  explicit Generator(uint32_t seed) : random_(seed) {}

  Module generate() && {
    module_.graphs.emplace_back();
    Draft main = {.graph = {"main"}, .depth = 3};
    for (const int state : {0, 1}) main.graph.tensors[add(main, random_size())].external = state;
    for (const int64_t bytes : random_sizes(1)) main.graph.inputs.push_back(add(main, bytes));
    fill(main, 2 + below(7));
    for (const int64_t bytes : random_sizes(1)) main.graph.outputs.push_back(pick(main, bytes));
    module_.graphs[0] = std::move(main.graph);
    return std::move(module_);
  }

 private:
  using Sizes = std::vector<int64_t>;
  struct Draft {
    Procedure graph;
    int depth = 0;
    /// Tensors that must not change.
    std::set<int> fixed;
  };

  int below(size_t count) { return static_cast<int>(random_() % count); }
  int64_t random_size() { return below(3) == 0 ? word_bytes : 16 * word_bytes; }
  Sizes random_sizes(int least) {
    Sizes sizes(least + below(3));
    for (int64_t& bytes : sizes) bytes = random_size();
    return sizes;
  }

  static int add(Draft& draft, int64_t bytes) {
    draft.graph.tensors.push_back({bytes});
    return static_cast<int>(draft.graph.tensors.size()) - 1;
  }

  int compute(Draft& draft, int64_t bytes, int modulus = large_modulus) {
    Operation op = {.code = modulus, .value = 1};
    for (int i = draft.graph.tensors.empty() ? 0 : 1 + below(2); i > 0; --i) {
      op.operands.push_back(below(draft.graph.tensors.size()));
    }
    op.results = {add(draft, bytes)};
    return draft.graph.ops.emplace_back(op).results[0];
  }

  int pick(Draft& draft, int64_t bytes) {
    for (size_t tries = 0; tries < draft.graph.tensors.size(); ++tries) {
      const int tensor = below(draft.graph.tensors.size());
      if (draft.graph.tensors[tensor].bytes == bytes) return tensor;
    }
    return compute(draft, bytes);
  }

  void fill(Draft& draft, int count) {
    while (count-- > 0) {
      switch (below(draft.depth > 0 ? 9 : 4)) {
        case 0:
        case 1: compute(draft, random_size()); break;
        case 2: modify(draft); break;
        case 3: repeat_layer(draft); break;
        case 4: add_branch(draft); break;
        case 5: add_loop(draft); break;
        default: add_call(draft);
      }
    }
  }

  /// In place, or by overwriting.
  void modify(Draft& draft) {
    const int target = pick(draft, random_size()), other = pick(draft, random_size());
    if (draft.fixed.contains(target)) return;
    Operation op = {.operands = {other}, .results = {target}, .code = large_modulus, .value = 1};
    if (below(4) > 0) op.operands.push_back(target);
    draft.graph.ops.push_back(op);
  }

  /// Equal runs of kernels for the outliner, each of which updates a weight.
  void repeat_layer(Draft& draft) {
    const int64_t bytes = random_size();
    int x = pick(draft, bytes);
    std::vector<int> weights(2 + below(2));
    for (int& weight : weights) {
      weight = pick(draft, bytes);
      if (draft.fixed.contains(weight)) weight = compute(draft, bytes);
    }
    for (const int weight : weights) {
      const int hidden = add(draft, bytes), y = add(draft, bytes);
      draft.graph.ops.insert(
          draft.graph.ops.end(),
          {{.operands = {x, x}, .results = {hidden}, .code = 997, .value = 1},
           {.operands = {weight, hidden}, .results = {weight}, .code = 991, .value = 1},
           {.operands = {hidden}, .results = {y}, .code = 983, .value = 1}});
      x = y;
    }
  }

  Draft start(const Draft& caller, const Sizes& inputs) {
    Draft draft = {.depth = caller.depth - 1};
    for (const int64_t bytes : inputs) draft.graph.inputs.push_back(add(draft, bytes));
    return draft;
  }

  int finish(Draft& draft) {
    draft.graph.name = fmt::format("g{}", module_.graphs.size());
    module_.graphs.push_back(std::move(draft.graph));
    return static_cast<int>(module_.graphs.size()) - 1;
  }

  int new_function(const Draft& caller, const Sizes& inputs, const Sizes& outputs, bool is_pure) {
    Draft draft = start(caller, inputs);
    if (is_pure) draft.fixed = {draft.graph.inputs.begin(), draft.graph.inputs.end()};
    fill(draft, below(5));
    for (const int64_t bytes : outputs) draft.graph.outputs.push_back(pick(draft, bytes));
    return finish(draft);
  }

  void connect(Draft& draft, Operation& op) {
    const Procedure& callee = module_.graphs[op.callees[0]];
    for (size_t i = op.kind == Kind::loop ? 2 : 0; i < callee.inputs.size(); ++i) {
      op.operands.push_back(pick(draft, callee.tensors[callee.inputs[i]].bytes));
    }
    for (size_t i = op.kind == Kind::loop; i < callee.outputs.size(); ++i) {
      const int initial = op.kind == Kind::loop ? op.operands[i + 1] : -1;
      const bool replaces = std::ranges::count(op.operands, initial) == 1 &&
                            !draft.fixed.contains(initial) && below(2) == 0;
      op.results.push_back(replaces ? initial
                                    : add(draft, callee.tensors[callee.outputs[i]].bytes));
    }
  }

  void add_call(Draft& draft) {
    std::vector<int>& known = functions_[draft.depth];
    if (known.empty() || below(3) == 0) {
      const Sizes inputs = random_sizes(1);
      const int function = new_function(draft, inputs, random_sizes(0), false);
      known.push_back(function);
    }
    Operation op = {.kind = Kind::call, .callees = {known[below(known.size())]}};
    connect(draft, op);
    std::set<int> taken = draft.fixed;
    for (int i = 0; i < std::ssize(op.operands); ++i) {
      if (below(3) == 0 && taken.insert(op.operands[i]).second) op.modified.push_back(i);
    }
    draft.graph.ops.push_back(op);
  }

  void add_branch(Draft& draft) {
    const Sizes inputs = random_sizes(0), outputs = random_sizes(1);
    Operation op = {.kind = Kind::branch, .operands = {compute(draft, word_bytes, 2)}};
    while (op.callees.size() < 2) op.callees.push_back(new_function(draft, inputs, outputs, true));
    connect(draft, op);
    draft.graph.ops.push_back(op);
  }

  int new_body(const Draft& caller) {
    Sizes inputs = {word_bytes, word_bytes};
    for (const int64_t bytes : random_sizes(1)) inputs.push_back(bytes);
    const auto first_captured = static_cast<int>(inputs.size());
    for (const int64_t bytes : random_sizes(0)) inputs.push_back(bytes);
    Draft body = start(caller, inputs);
    body.fixed = {0, 1};
    for (int i = first_captured; i < std::ssize(inputs); ++i) body.fixed.insert(i);
    fill(body, below(4));
    body.graph.outputs = {below(2) == 0 ? 1 : compute(body, word_bytes, 4)};
    for (int i = 2; i < first_captured; ++i) {
      body.graph.outputs.push_back(below(3) == 0 ? i : compute(body, inputs[i]));
    }
    return finish(body);
  }

  void add_loop(Draft& draft) {
    std::vector<int>& known = bodies_[draft.depth];
    if (known.empty() || below(2) == 0) known.push_back(new_body(draft));
    Operation op = {.kind = Kind::loop, .callees = {known[below(known.size())]}};
    for (const int modulus : {4, 5}) op.operands.push_back(compute(draft, word_bytes, modulus));
    connect(draft, op);
    draft.graph.ops.push_back(op);
  }

  std::mt19937 random_;
  Module module_;
  /// By the depth of their callers, so that there is no recursion.
  std::map<int, std::vector<int>> functions_, bodies_;
};

}  // namespace

Module parse_module(const std::string& text) {
  const std::vector<std::string> sources = split(text, "}");
  std::map<std::string, int> numbers;
  for (const std::string& source : sources) numbers.emplace(split(source, " (")[0], numbers.size());

  Module module;
  for (const std::string& source : sources) {
    const std::vector<std::string> statements = split(source, "{;");
    const std::vector<std::string> head = split(statements[0], " (,)");
    Procedure& graph = module.graphs.emplace_back(Procedure{head[0]});
    for (size_t i = 1; i < head.size(); ++i) graph.inputs.push_back(tensor_named(graph, head[i]));
    for (size_t i = 1; i < statements.size(); ++i) {
      const std::vector<std::string> words = split(statements[i], " ,");
      if (words[0] != "ret") graph.ops.push_back(parse_op(statements[i], graph, numbers));
      for (size_t j = 1; words[0] == "ret" && j < words.size(); ++j) {
        graph.outputs.push_back(tensor_named(graph, words[j]));
      }
    }
  }
  return module;
}

experimental::Schedule schedule_of(PlannedModule planned) {
  return experimental::schedule({.internals = std::make_shared<PlannedModule>(std::move(planned))});
}

std::vector<std::string> flatten_parts(const PlannedModule& planned) {
  std::vector<std::string> words;
  flatten(planned, 0, 0, planned.parts[0].count(), words);
  return words;
}

std::vector<std::string> flatten_schedule(const PlannedModule& planned) {
  using experimental::NodeKind;
  const experimental::Schedule schedule = schedule_of(planned);
  std::vector<std::string> words;
  for (const experimental::ScheduleNode& node : schedule.nodes()) {
    const Kind kind = planned.module.graphs[node.op.graph].ops[node.op.op].kind;
    if (node.is_duplicate || node.kind == NodeKind::enter || node.kind == NodeKind::exit) continue;
    if (kind == Kind::kernel || kind == Kind::call) {
      words.push_back(word_for(name_of(node.kind), node.op.graph, node.op.op, node.index));
    }
  }
  return words;
}

Module random_module(uint32_t seed) { return Generator(seed).generate(); }

}  // namespace taut::memory
