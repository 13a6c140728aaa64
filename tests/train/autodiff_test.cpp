#include "train/autodiff.hpp"

#include <set>

#include "ir/evaluate.hpp"
#include "ir/text.hpp"
#include "ir/verify.hpp"
#include "support/errors.hpp"
#include "support/examples.hpp"
#include "support/graphs.hpp"

namespace taut {
namespace {

// Their results are constant, piecewise constant or not floating point.
const std::set<std::string_view> passes_no_gradient = {"constant",
                                                       "sign",
                                                       "floor",
                                                       "ceil",
                                                       "round",
                                                       "is_nan",
                                                       "not",
                                                       "equal",
                                                       "less",
                                                       "less_equal",
                                                       "and",
                                                       "or",
                                                       "arg_max",
                                                       "check_index",
                                                       "mix_key",
                                                       "draw",
                                                       "bit_and",
                                                       "bit_or",
                                                       "bit_xor",
                                                       "shift_left",
                                                       "shift_right",
                                                       "bit_cast",
                                                       "top_indices",
                                                       "non_zero",
                                                       "unique",
                                                       "suppress_boxes",
                                                       "max_pool_indices",
                                                       "check_targets",
                                                       "ctc_search"};

// They appear only after autodiff has run.
const std::set<std::string_view> refuses_gradient = {"check_finite",
                                                     "max_pool_gradient",
                                                     "sum_pool_gradient",
                                                     "softmax_gradient",
                                                     "layer_norm_gradient",
                                                     "rms_norm_gradient",
                                                     "batch_norm_gradient",
                                                     "backward_recurrence",
                                                     "cofactors",
                                                     "quantized_matmul",
                                                     "integer_matmul",
                                                     "region_pool_gradient",
                                                     "attention_gradient",
                                                     "packed_attention_gradient",
                                                     "projected_entropy_gradient",
                                                     "map_sum",
                                                     "narrow_map",
                                                     "recurrence_gradient",
                                                     "fused",
                                                     "mixed"};

std::string_view subject_of(const Graph& graph) { return graph.outputs[0].value.node().op.name(); }

/// Each output element gets its own weight, so that gradients sent to the wrong place show.
Value weighted_total(Graph& graph) {
  std::mt19937 random(2);
  Value total = full(graph, {DType::f64, {}}, 0);
  for (const Output& output : graph.outputs) {
    const Value y = cast(output.value, DType::f64);
    total = total + sum_to(y * constant(graph, random_tensor(y.type(), random)), {});
  }
  return total;
}

Tensor finite_differences(Value loss, std::vector<Tensor> inputs, size_t variable) {
  constexpr double step = 1e-6;
  const Tensor center = inputs[variable];
  const auto loss_at = [&](int64_t element, double change) {
    inputs[variable] = center;
    inputs[variable].mutable_values<double>()[element] += change;
    return evaluator_for(loss.graph(), inputs)(loss).item();
  };
  std::vector<double> slopes;
  for (int64_t i = 0; i < center.size(); ++i) {
    slopes.push_back((loss_at(i, step) - loss_at(i, -step)) / (2 * step));
  }
  return {center.shape(), slopes};
}

void expect_finite_differences(Graph& graph, const std::vector<Tensor>& inputs) {
  SCOPED_TRACE(print(graph));
  const Value loss = weighted_total(graph);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value x = graph.inputs()[i];
    if (x.dtype() != DType::f64) continue;
    // One variable at a time, so that rules also meet operands that need no gradient.
    const Value alone = differentiate(loss, {x})[0];
    const Tensor expected = finite_differences(loss, inputs, i);
    Evaluator value_of = evaluator_for(graph, inputs);
    EXPECT_TRUE(are_close({value_of(alone ? alone : full_like(x, 0))}, {expected}, 1e-7))
        << "for input " << i << " alone";

    Values all = graph.inputs();
    erase_if(all, [&](Value other) { return other.dtype() != DType::f64 || other == x; });
    all.push_back(x);
    const Value among = differentiate(loss, all).back();
    EXPECT_TRUE(are_close({value_of(among ? among : full_like(x, 0))}, {expected}, 1e-7))
        << "for input " << i << " among the others";
  }
  verify(graph);
}

TEST(Gradients, EveryPrimitiveHasAnExample) {
  std::set<std::string_view> subjects;
  for (const Graph& graph : primitive_examples()) subjects.insert(subject_of(graph));
  for (const Op& op : all_primitives()) EXPECT_TRUE(subjects.contains(op.name())) << op.name();
}

TEST(Gradients, EachRuleMatchesFiniteDifferencesOrIsListedAsAbsent) {
  for (Graph& graph : primitive_examples()) {
    const std::string_view subject = subject_of(graph);
    if (refuses_gradient.contains(subject)) {
      EXPECT_ERROR(UnsupportedError, differentiate(weighted_total(graph), {graph.inputs()[0]}),
                   subject, "has no gradient");
    } else if (passes_no_gradient.contains(subject)) {
      EXPECT_FALSE(differentiate(weighted_total(graph), {graph.inputs()[0]})[0]) << subject;
    } else {
      expect_finite_differences(graph, random_inputs(graph));
    }
  }
}

TEST(Gradients, OfAProductWithNoZeroOneZeroAndTwo) {
  Graph graph = graph_of(parse_types("f64[3,3]"), FORMULA(reduce(Reduction::product, x[0], {1})));
  expect_finite_differences(graph, parse_tensors("f64[3,3]{2,3,-1,2,0,3,0,5,0}"));
}

TEST(Gradients, OfLosses) {
  for (const auto loss : {cross_entropy, negative_log_likelihood}) {
    Graph graph = graph_of(parse_types("f64[4,3,2] i64[4,2] f64[3]"), [&](const Values& x) {
      return Values{loss(x[0], x[1], {}).total(), loss(x[0], x[1], {1, 2}).mean(),
                    loss(x[0], x[1], {1, 0, exp(x[2])}).mean()};
    });
    expect_finite_differences(graph, random_inputs(graph));
  }
}

/// The gradient of the sum of the first output, for each input.
std::vector<Tensor> gradients_at(std::string_view point, const Formula& formula) {
  const std::vector<Tensor> inputs = parse_tensors(point);
  Types types;
  for (const Tensor& input : inputs) types.push_back(type_of(input));
  const auto gradients = [&](const Values& x) {
    return differentiate(sum_to(formula(x)[0], {}), x);
  };
  return evaluate(graph_of(types, gradients), inputs);
}

TEST(Gradients, AtKinksAreThoseOfPyTorch) {
  const struct {
    std::string_view point;
    Values (*formula)(const Values&);
    std::string_view gradients;
  } cases[] = {
      {"f64[3]{-1,0,1}", FORMULA(relu(x[0])), "f64[3]{0,0,1}"},
      {"f64[3]{-1,0,1}", FORMULA(abs(x[0])), "f64[3]{-1,0,1}"},
      {"f64[2]{1,2} f64[2]{1,3}", FORMULA(maximum(x[0], x[1])), "f64[2]{0.5,0} f64[2]{0.5,1}"},
      {"f64[3]{4,1,4}", FORMULA(reduce(Reduction::max, x[0], {0})), "f64[3]{0.5,0,0.5}"},
      {"f64[2]{0,0} f64[2]{0,2}", FORMULA(pow(x[0], x[1])), "f64[2]{0,0} f64[2]{0,0}"},
      {"f64[1,1,2]{3,3}", FORMULA(max_pool(x[0], {{2}, {1}, {1}, {0}, {0}})), "f64[1,1,2]{1,0}"},
  };
  for (const auto& each : cases) {
    EXPECT_TRUE(are_close(gradients_at(each.point, each.formula), parse_tensors(each.gradients), 0))
        << each.point;
  }
}

TEST(Gradients, TakeTheTypeOfTheirVariable) {
  EXPECT_TRUE(are_close(gradients_at("f32[2]{1,2}", FORMULA(3 * cast(x[0], DType::f64))),
                        parse_tensors("f32[2]{3,3}"), 0));
}

TEST(Gradients, StopAtAMarker) {
  EXPECT_TRUE(are_close(gradients_at("f64[]{3}", FORMULA(x[0] * stop_gradient(x[0]))),
                        parse_tensors("f64[]{3}"), 0));
}

TEST(Gradients, ReachVariablesThatDependOnEachOther) {
  const Graph graph = graph_of(parse_types("f64[]"), [](const Values& x) {
    const Value square = x[0] * x[0];
    return differentiate(5 * square + x[0], {x[0], square});
  });
  EXPECT_TRUE(are_close(evaluate(graph, parse_tensors("f64[]{3}")),
                        parse_tensors("f64[]{31} f64[]{5}"), 0));
}

TEST(Gradients, AMissingRuleNamesTheOrigin) {
  Graph graph;
  const Value x = graph.add_input("x", TensorType{DType::f32, {}});
  const OriginScope scope(graph, "node \"guard\"");
  EXPECT_ERROR(UnsupportedError, differentiate(check_finite(x, "x"), {x}),
               "cannot differentiate node \"guard\"");
}

}  // namespace
}  // namespace taut
