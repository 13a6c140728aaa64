#include "train/optimizer.hpp"

#include <cmath>

#include "ir/names.hpp"
#include "ops/elementwise.hpp"
#include "ops/regions.hpp"

namespace taut {
namespace {

/// One element's view of an update, whose formula changes `weight` and `state`.
struct Element {
  Value weight;
  Value gradient;
  Values state;
  Values factors;
};

struct UpdateRule {
  /// A name prefix for each tensor of state that a weight has.
  std::vector<std::string_view> state;
  /// Scalars that change from step to step, and that all weights share.
  Values factors;
  std::function<void(Element&)> formula;
};

/// The number of the step in progress, from 1, as f64.
Value count_steps(Graph& graph) {
  const Value done = graph.add_input(prefix::step, {DType::i64, {}}, Role::optimizer_state);
  const Value step = done + 1;
  graph.updates.push_back({done, step});
  return cast(step, DType::f64);
}

Value with_penalty(const Element& x, double weight_decay) {
  return weight_decay == 0 ? x.gradient : x.gradient + weight_decay * x.weight;
}

UpdateRule rule_for(Graph& graph, const SGD& sgd) {
  UpdateRule rule;
  if (sgd.momentum != 0) rule.state = {prefix::first_moment};
  if (sgd.momentum != 0 && sgd.dampening != 0) {
    // The first gradient becomes the velocity as it is.
    rule.factors = {1 - sgd.dampening * cast(less(1, count_steps(graph)), DType::f64)};
  }
  rule.formula = [sgd](Element& x) {
    Value direction = with_penalty(x, sgd.weight_decay);
    if (sgd.momentum != 0) {
      Value& velocity = x.state[0];
      velocity =
          sgd.momentum * velocity + (x.factors.empty() ? direction : x.factors[0] * direction);
      direction = sgd.nesterov ? direction + sgd.momentum * velocity : velocity;
    }
    x.weight = x.weight - sgd.lr * direction;
  };
  return rule;
}

/// Adam, whose weights also shrink by `shrink` each step.
UpdateRule rule_for(Graph& graph, const Adam& adam, double shrink = 1) {
  // Both bias corrections are folded into two scalars, which saves a division for each element:
  //   lr (m / c1) / (sqrt(v / c2) + eps) = (lr sqrt(c2) / c1) m / (sqrt(v) + eps sqrt(c2))
  const Value step = count_steps(graph);
  const Value c1 = 1 - pow(adam.betas[0], step), root_c2 = sqrt(1 - pow(adam.betas[1], step));
  const auto formula = [adam, shrink](Element& x) {
    const Value g = with_penalty(x, adam.weight_decay), rate = x.factors[0], eps = x.factors[1];
    const Value weight = shrink == 1 ? x.weight : shrink * x.weight;
    const Value m = adam.betas[0] * x.state[0] + (1 - adam.betas[0]) * g;
    const Value v = adam.betas[1] * x.state[1] + (1 - adam.betas[1]) * g * g;
    x.weight = weight - rate * m / (sqrt(v) + eps);
    x.state = {m, v};
  };
  return {{prefix::first_moment, prefix::second_moment},
          {adam.lr * root_c2 / c1, adam.eps * root_c2},
          formula};
}

UpdateRule rule_for(Graph& graph, const AdamW& adam) {
  return rule_for(graph, Adam{adam.lr, adam.betas, adam.eps}, 1 - adam.lr * adam.weight_decay);
}

void apply(const UpdateRule& rule, const TrainedWeight& trained, std::map<DType, Map>& maps) {
  const Value weight = trained.weight;
  Graph& graph = weight.graph();
  const OriginScope scope(graph, fmt::format("the update of \"{}\"", weight.name()));

  Values state = {weight};
  for (const std::string_view kind : rule.state) {
    state.push_back(
        graph.add_input(prefixed(kind, weight.name()), weight.type(), Role::optimizer_state));
  }
  Values operands = state;
  operands.push_back(trained.gradient);
  for (const Value factor : rule.factors) operands.push_back(cast(factor, weight.dtype()));

  Map& map = maps[weight.dtype()];
  if (!map.body)
    map = make_map(operands, [&](const Values& in) {
      const auto gradient = in.begin() + std::ssize(state);
      Element x = {in[0], *gradient, {in.begin() + 1, gradient}, {gradient + 1, in.end()}};
      rule.formula(x);
      x.state.insert(x.state.begin(), x.weight);
      return x.state;
    });
  const Values results = map_elements(map, operands);
  for (size_t i = 0; i < state.size(); ++i) graph.updates.push_back({state[i], results[i]});
}

void require_non_negative(std::string_view name, double value) {
  require<InputError>(std::isfinite(value) && value >= 0,
                      "the optimizer's {} must be 0 or more, but is {}", name, value);
}

void validate_own(const SGD& sgd) {
  require_non_negative("momentum", sgd.momentum);
  require_non_negative("dampening", sgd.dampening);
  require<InputError>(!sgd.nesterov || (sgd.momentum > 0 && sgd.dampening == 0),
                      "nesterov needs a momentum above 0, and no dampening");
}

void validate_own(const auto& adam) {
  require_non_negative("eps", adam.eps);
  for (const double beta : adam.betas) {
    require<InputError>(0 <= beta && beta < 1,
                        "the optimizer's betas must be at least 0 and below 1, but one is {}",
                        beta);
  }
}

}  // namespace

void validate(const Optimizer& optimizer) {
  std::visit(
      [](const auto& kind) {
        require_non_negative("lr", kind.lr);
        require_non_negative("weight_decay", kind.weight_decay);
        validate_own(kind);
      },
      optimizer);
}

void add_optimizer(Graph& graph, const Optimizer& optimizer,
                   const std::vector<TrainedWeight>& weights) {
  const OriginScope scope(graph, "the optimizer");
  const UpdateRule rule =
      std::visit([&](const auto& kind) { return rule_for(graph, kind); }, optimizer);
  std::map<DType, Map> maps;
  for (const TrainedWeight& weight : weights) apply(rule, weight, maps);
}

}  // namespace taut
