#include "api/budget.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "ops/control_flow.hpp"
#include "ops/markers.hpp"
#include "ops/regions.hpp"
#include "ops/shape.hpp"
#include "passes/passes.hpp"

namespace taut {
namespace {

Graph copy_of(const Graph& graph) {
  Graph copy;
  std::vector<Node*> nodes(graph.nodes().size());
  const auto redirect = [&](Value& x) { x = nodes[x.node().position]->result(x.index()); };
  for (const Value x : graph.inputs())
    nodes[x.node().position] = &copy.add_input(x.name(), *x.defined_by<Input>()).node();
  for (const auto& node : graph.nodes()) {
    if (node->op.as<Input>()) continue;
    auto own = std::make_unique<Node>(*node);
    std::ranges::for_each(own->operands, redirect);
    nodes[node->position] = own.get();
    copy.put_back(std::move(own));
  }
  for (Output& output : copy.outputs = graph.outputs) redirect(output.value);
  for (Update& update : copy.updates = graph.updates)
    redirect(update.state), redirect(update.value);
  for (Value& gate : copy.gates = graph.gates) redirect(gate);
  copy.accumulates = graph.accumulates;
  return copy;
}

double cost_of(const Graph& graph, Backend& backend);

double cost_of(const Node& node, Backend& backend) {
  if (node.operands.empty() || is_view(node.op) || node.op.as<Marker>()) return 0;
  if (!runs_subgraphs(node.op)) return backend.estimate_seconds(node);
  double cost = 0;
  for (const Region& region : node.op.regions()) cost += cost_of(*region, backend);
  constexpr int64_t usual_trips = 100;
  const Loop* loop = node.op.as<Loop>();
  return cost * (!loop ? 1 : loop->max_trips > 0 ? loop->max_trips : usual_trips);
}

double cost_of(const Graph& graph, Backend& backend) {
  double cost = 0;
  for (const auto& node : graph.nodes()) cost += cost_of(*node, backend);
  return cost;
}

}  // namespace

Program fit_to_budget(const Graph& graph, int64_t budget, Backend& backend,
                      const std::function<Program(Graph)>& finish) {
  Program best = finish(copy_of(graph));
  const auto fits = [&](const Program& program) { return program.plan.total_bytes <= budget; };
  if (fits(best)) return best;

  int64_t peak = 0;
  Graph measured = copy_of(graph);
  run_everywhere(measured, [&](Graph& each) {
    peak = std::max(peak, estimate_live_bytes(each));
    return false;
  });
  double best_cost = 0;
  // Limits in a row that changed nothing after one that did, since recomputation gave up.
  std::optional<int> hopeless;
  // The estimate knows nothing of fusion, scratch or packing, so only a finished program counts.
  const auto try_share = [&](double share) {
    Graph copy = copy_of(graph);
    bool has_changed = false;
    const auto limit = static_cast<int64_t>(share * peak);
    const auto apply = [&](const std::function<bool(Graph&)>& pass) {
      run_everywhere(copy, [&](Graph& each) {
        const bool changes = pass(each);
        has_changed |= changes;
        return changes;
      });
    };
    apply([&](Graph& each) { return limit_entropy_chunks(each, limit / 2); });
    apply([&](Graph& each) {
      return recompute(each, limit, [&](const Node& node) { return cost_of(node, backend); });
    });
    if (!has_changed && hopeless) ++*hopeless;
    if (!has_changed) return false;
    hopeless = 0;
    const double cost = cost_of(copy, backend);
    Program program = finish(std::move(copy));
    const bool is_enough = fits(program);
    if (fits(best) ? is_enough && cost < best_cost
                   : program.plan.total_bytes < best.plan.total_bytes)
      best = std::move(program), best_cost = cost;
    return is_enough;
  };

  constexpr int rungs = 22, halvings = 2;
  constexpr double ratio = 0.87;
  for (int rung = 1; rung <= rungs && hopeless < 2; ++rung) {
    double share = std::pow(ratio, rung), too_much = share / ratio;
    if (!try_share(share)) continue;
    // The choices are greedy, so a lower limit is sometimes cheaper too.
    for (const int further : {1, 2}) try_share(std::pow(ratio, rung + further));
    for (int i = 0; i < halvings; ++i) {
      const double between = (share + too_much) / 2;
      (try_share(between) ? share : too_much) = between;
    }
    break;
  }
  return best;
}

}  // namespace taut
