// The passes that reach into the regions of calls, branches and loops.

#include "ops/regions.hpp"

#include <list>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "ir/lineage.hpp"
#include "ir/prefetch.hpp"
#include "ir/rewrite.hpp"
#include "ops/constant.hpp"
#include "ops/control_flow.hpp"
#include "ops/shape.hpp"
#include "passes/passes.hpp"

namespace taut {
namespace {

bool may_have_sites(const Graph& graph) { return graph.may_have<Call, If, Loop>(); }

/// Replaces the regions of a graph's sites by edited copies. Sites that shared one still do.
class RegionEditor {
 public:
  /// Applies `edit` to each copy. `edit` calls `visit` again to go deeper.
  void visit(const Graph& graph, const std::function<void(Graph&)>& edit) {
    if (!may_have_sites(graph)) return;
    for (const auto& node : graph.nodes()) {
      prefetch_ahead(graph.nodes(), node->position);
      if (!runs_subgraphs(node->op)) continue;
      node->op = node->op.with_regions([&](const Region& region) {
        Region& result = done_[region];
        if (!result) {
          Graph copy = editable_copy(*region);
          edit(copy);
          result = std::make_shared<const Graph>(std::move(copy));
        }
        return result;
      });
    }
  }

 private:
  std::unordered_map<Region, Region> done_;
};

/// For each input of a region: the constant that is broadcast to it, if there is one.
using Bindings = std::vector<std::optional<Op>>;

std::optional<Op> small_constant(Value x) {
  x = skip<Broadcast>(x);
  if (!x.defined_by<Constant>() || x.type().byte_size() > max_folded_bytes) return std::nullopt;
  return x.node().op;
}

class ConstantSinker {
 public:
  /// Returns whether the graph has regions.
  bool visit(Graph& graph) {
    bool found = false;
    for (const auto& node : graph.nodes()) {
      if (!runs_subgraphs(node->op)) continue;
      visit(*node);
      found = true;
    }
    return found;
  }

 private:
  void visit(Node& node) {
    // No constant sinks into a called graph, or each call site would need its own copy of it.
    const size_t first_captured = node.op.as<If>()     ? 1
                                  : node.op.as<Loop>() ? 2 + node.types.size()
                                                       : node.operands.size();
    Bindings bindings;
    Values kept;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      bindings.push_back(i < first_captured ? std::nullopt : small_constant(node.operands[i]));
      if (!bindings.back()) kept.push_back(node.operands[i]);
    }
    if (node.op.as<If>()) bindings.erase(bindings.begin());
    node.op = node.op.with_regions([&](const Region& region) { return bound(region, bindings); });
    node.operands = std::move(kept);
  }

  Region bound(const Region& region, const Bindings& bindings) {
    auto& made = done_[region];
    for (const auto& [earlier, result] : made) {
      if (earlier == bindings) return result;
    }
    Graph body;
    body.name = region->name;
    Values arguments;
    for (size_t i = 0; i < bindings.size(); ++i) {
      const Value input = region->inputs()[i];
      arguments.push_back(bindings[i]
                              ? broadcast_to(body.add(*bindings[i], {}).result(), input.shape())
                              : body.add_input(input.name(), input.type()));
    }
    for (const Value result : inline_region(body, *region, arguments)) {
      body.outputs.push_back({region->outputs[body.outputs.size()].name, result});
    }
    visit(body);
    return made.emplace_back(bindings, std::make_shared<const Graph>(std::move(body))).second;
  }

  std::unordered_map<Region, std::list<std::pair<Bindings, Region>>> done_;
};

}  // namespace

void share_equal_callees(Graph& graph) {
  RegionEditor editor;
  std::unordered_set<Op> calls;
  const std::function<void(Graph&)> edit = [&](Graph& each) {
    editor.visit(each, edit);
    for (const auto& node : each.nodes()) {
      if (node->op.as<Call>()) node->op = *calls.insert(node->op).first;
    }
  };
  edit(graph);
}

void run_everywhere(Graph& graph, const std::function<bool(Graph&)>& pass) {
  RegionEditor editor;
  const std::function<void(Graph&)> edit = [&](Graph& each) {
    if (pass(each)) remove_dead_code(each);
    editor.visit(each, edit);
  };
  edit(graph);
}

bool sink_constants(Graph& graph) { return may_have_sites(graph) && ConstantSinker().visit(graph); }

}  // namespace taut
