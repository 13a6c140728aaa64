// What autodiff builds for calls, branches and loops, and the gradients of the values around them.
// Their own rules are checked with those of all other primitives, in autodiff_test.cpp.

#include "ir/evaluate.hpp"
#include "ir/names.hpp"
#include "ir/search.hpp"
#include "ir/text.hpp"
#include "ir/verify.hpp"
#include "support/errors.hpp"
#include "support/regions.hpp"
#include "train/autodiff.hpp"
#include "train/gate.hpp"

namespace taut {
namespace {

using Names = std::vector<std::string>;

/// Compares the gradient of each value that depends on an input with finite differences.
void expect_every_gradient(const Types& operands,
                           const std::function<Value(const Values&)>& formula) {
  const Graph graph =
      graph_of(operands, [&](const Values& x) { return Values{sum_to(formula(x), {})}; });
  const std::vector<bool> is_varied = dependents_of(graph, [](Value) { return true; });
  Values variables;
  for (const auto& node : graph.nodes()) {
    for (const Value x : node->results()) {
      if (is_varied[node->position] && is_float(x.dtype())) variables.push_back(x);
    }
  }
  const Value loss = graph.outputs[0].value;
  const Gradients gradients = differentiate(loss, variables);
  const std::vector<Tensor> inputs = random_inputs(graph);
  Evaluator value_of = evaluator_for(graph, inputs);
  for (size_t i = 0; i < variables.size(); ++i) {
    const Value x = variables[i];
    const bool is_f64 = x.dtype() == DType::f64;
    const double step = is_f64 ? 1e-6 : 1e-2;
    const auto loss_at = [&](int64_t element, double change) {
      Tensor nudged = value_of(x);
      MutableElements(nudged).set_real(element, Elements(value_of(x)).real(element) + change);
      Evaluator changed = evaluator_for(graph, inputs);
      changed.assume(x, nudged);
      return changed(loss).item();
    };
    Tensor slopes(x.dtype(), x.shape());
    for (int64_t j = 0; j < x.size(); ++j)
      MutableElements(slopes).set_real(j, (loss_at(j, step) - loss_at(j, -step)) / (2 * step));
    EXPECT_TRUE(are_close({value_of(gradients[i] ? gradients[i] : full_like(x, 0))}, {slopes},
                          is_f64 ? 1e-6 : 1e-3))
        << "for a result of " << x.node().op.name();
  }
}

/// The gradients of the sum of what `formula` gives, for the floating-point inputs.
Graph gradients_of(std::string_view operands, const std::function<Value(const Values&)>& formula) {
  expect_every_gradient(parse_types(operands), formula);
  Graph graph = graph_of(parse_types(operands), [&](const Values& x) {
    Values variables = x;
    erase_if(variables, [](Value each) { return !is_float(each.dtype()); });
    return differentiate(sum_to(formula(x), {}), variables);
  });
  verify(graph);
  return graph;
}

Names names_of(const Values& values) {
  Names names;
  for (const Value value : values) names.push_back(value.name());
  return names;
}

const Region& layer() {
  static const Region body = std::make_shared<Graph>(parse(R"(
    graph "F"(%x: f64[2,2], %w: f64[2,2]) {
      %t = transpose %w perm=[1,0] : f64[2,2]
      %p = matmul %x, %t : f64[2,2]
      %s = sin %p : f64[2,2]
      %y = exp %s : f64[2,2]
      return %y
    })"));
  return body;
}

TEST(CallGradient, AllSitesShareBothHalves) {
  const Graph graph = gradients_of("f64[2,2] f64[2,2]", [](const Values& x) {
    Value y = full_like(x[0], 1);  // So the first site needs fewer gradients than the others.
    for (const Value w : {x[0], x[1], x[0]}) y = call(y.graph(), layer(), {y, w})[0];
    return y;
  });
  const std::vector<Node*> calls = nodes_of<Call>(graph);
  ASSERT_EQ(calls.size(), 6);
  for (size_t i = 0; i < calls.size(); ++i) {
    EXPECT_EQ(calls[i]->op.as<Call>()->body, calls[i < 3 ? 0 : 3]->op.as<Call>()->body) << i;
  }
}

TEST(CallGradient, SavesNoInputOutputOrViewAndNamesValuesAfterTheForwardOnes) {
  const Graph graph = gradients_of(
      "f64[2,2] f64[2,2]", [](const Values& x) { return call(x[0].graph(), layer(), x)[0]; });
  const Graph& forward = *nodes_of<Call>(graph)[0]->op.as<Call>()->body;
  const Graph& backward = *nodes_of<Call>(graph)[1]->op.as<Call>()->body;
  EXPECT_EQ(forward.name, "F");
  EXPECT_EQ(names_of(forward.output_values()), (Names{"y", "p"}));
  EXPECT_EQ(backward.name, "F_bwd");
  EXPECT_EQ(names_of(backward.inputs()), (Names{"x", "w", "p", "y", "Gradient___y"}));
  EXPECT_EQ(names_of(backward.output_values()), (Names{"Gradient___x", "Gradient___w"}));
  EXPECT_EQ(nodes_of<Transpose>(backward)[0]->names[0], "t");
  EXPECT_TRUE(print(backward).starts_with("graph \"F_bwd\"("));
}

TEST(GradientScopes, MapNamesBothWaysAndRefuseTheWrongScope) {
  const experimental::GradientScopes scopes = {"main/F", "B"};
  EXPECT_EQ(scopes.forward_to_gradient("main/F/x"), "B/Gradient___x");
  EXPECT_EQ(scopes.gradient_to_forward("B/Gradient___x"), "main/F/x");
  EXPECT_EQ(scopes.forward_to_clone("main/F/x"), "B/x");
  EXPECT_EQ(scopes.clone_to_forward("B/x"), "main/F/x");
  EXPECT_ERROR(InputError, scopes.forward_to_gradient("main/Fx"), "not a name in the scope");
  EXPECT_ERROR(InputError, scopes.clone_to_forward("main/F/x"), "not a name in the scope");
  EXPECT_ERROR(InputError, scopes.gradient_to_forward("B/a_long_plain_name"),
               "not the name of a gradient");
  EXPECT_ERROR(InputError, scopes.gradient_to_forward("B/Gradient___"),
               "not the name of a gradient");
}

TEST(IfGradient, BranchesShareTheRoomForResiduals) {
  const Graph graph = gradients_of("bool[] f64[3]", [](const Values& x) {
    return if_of(x[0], {x[1]}, FORMULA(sin(sin(x[0]))), FORMULA(cos(cos(cos(x[0])))))[0];
  });
  EXPECT_EQ(*nodes_of<If>(graph)[0]->types, parse_types("f64[3] f64[3] f64[3]"));
}

TEST(LoopGradient, StacksOnlyWhatChangesFromTripToTrip) {
  // Besides the state, the backward pass reads a view of it, a function of a captured value, a row
  // of another, and the trip's number.
  const auto body =
      FORMULA(x[1], matmul(transpose(x[2], {1, 0}), exp(x[3])) * gather(x[4], x[0], 0));
  const Graph graph = gradients_of("f64[2,2] f64[2,2] f64[5,2,2]", [&](const Values& x) {
    return loop_of(3, {x[0]}, {x[1], x[2]}, body, 5)[0];
  });
  const std::vector<Node*> loops = nodes_of<Loop>(graph);
  ASSERT_EQ(loops.size(), 2);
  // The state, the count, and stacks of the state and of the product.
  EXPECT_EQ(*loops[0]->types, parse_types("f64[2,2] i64[] f64[5,2,2] f64[5,2,2]"));
  EXPECT_EQ(*loops[1]->types, types_of(graph.inputs()));
}

TEST(LoopGradient, AsksForALimitOnlyOnTheWayToTheLoss) {
  const auto unbounded = [](Value x) {
    return loop_of(3, {x}, {}, FORMULA(x[1], sin(x[2])), -1)[0];
  };
  EXPECT_ERROR(InputError, gradients_of("f64[]", [&](const Values& x) { return unbounded(x[0]); }),
               "max_trips");
  const Graph graph =
      gradients_of("f64[]", [&](const Values& x) { return x[0] + unbounded(full_like(x[0], 1)); });
  EXPECT_EQ(evaluate(graph, parse_tensors("f64[]{2}"))[0].item(), 1);
}

TEST(Loop, RefusesToPassItsLimit) {
  const Graph graph = graph_of(
      parse_types("f64[]"), FORMULA(loop_of(9, {x[0]}, {}, FORMULA(less(x[2], 3), x[2] + 1), 3)));
  EXPECT_EQ(evaluate(graph, parse_tensors("f64[]{1}"))[0].item(), 4);
  EXPECT_ERROR(InputError, evaluate(graph, parse_tensors("f64[]{0}")), "not ended after 3 trips");
}

TEST(Gate, WaitsForChecksInRegionsAndForLimitsButNotForTheBackwardPass) {
  const auto lookup = FORMULA(x[1], x[2] * gather(x[3], check_index(x[4], 3), 0));
  Graph graph;
  const Value x = graph.add_input("x", TensorType{DType::f64, {3}}),
              i = graph.add_input("i", TensorType{DType::i64, {3}});
  const Value checked = call_of({x, i}, FORMULA(gather(x[0], check_index(x[1], 3), 0)))[0];
  const Value limited = loop_of(2, call_of({checked}, FORMULA(sin(x[0]))), {x, i}, lookup)[0];
  const Value loss = sum_to(limited, {});
  graph.outputs.push_back({"", differentiate(loss, {x})[0]});
  add_gate(graph, loss);
  EXPECT_EQ(Values(graph.gates.begin() + 1, graph.gates.end()), (Values{checked, limited}));
}

TEST(RegionGradients, DeepNestingIsCheap) {
  constexpr int depth = 60;
  for (const int kinds : {1, 2, 3}) {
    const Graph nested = gradients_of("bool[] f32[2] f32[2]", [&](const Values& x) {
      return call(x[0].graph(), nest(depth, kinds), x)[0];
    });
    const Graph flat = gradients_of("bool[] f32[2] f32[2]", [](const Values& x) {
      Value y = x[1];
      for (int i = 0; i < depth; ++i) y = sin(y);
      return tanh(y * x[2]);
    });
    const std::vector<Tensor> inputs = random_inputs(flat);
    EXPECT_TRUE(are_close(evaluate(nested, inputs), evaluate(flat, inputs), 1e-6)) << kinds;
  }
}

}  // namespace
}  // namespace taut
