#include <cmath>
#include <limits>
#include <numeric>

#include "ir/evaluate.hpp"
#include "kernels/matching.hpp"

namespace taut {
namespace {

// Results below this are flushed to zero.
constexpr float smallest = std::numeric_limits<float>::min();

std::vector<float> special_values() {
  std::vector<float> values = {NAN};
  for (const float size : {0.0F,
                           smallest,
                           1e-30F,
                           1e-8F,
                           1e-4F,
                           0.3F,
                           0.49999997F,
                           0.5F,
                           0.999F,
                           1.0F,
                           1.001F,
                           1.5F,
                           2.0F,
                           2.5F,
                           3.0F,
                           3.9F,
                           4.0F,
                           9.0F,
                           17.0F,
                           87.0F,
                           88.5F,
                           89.0F,
                           104.0F,
                           200.0F,
                           8388607.5F,
                           8388609.0F,
                           3e9F,
                           1e20F,
                           std::numeric_limits<float>::max(),
                           INFINITY}) {
    values.insert(values.end(), {size, -size});
  }
  return values;
}

bool is_within_a_few_ulps(float found, float wanted, float of_terms = 0) {
  if (!std::isfinite(wanted)) return std::isnan(wanted) ? std::isnan(found) : found == wanted;
  return std::abs(found - wanted) <= 1e-6 * std::max(std::abs(wanted), of_terms) + smallest;
}

/// GELU is defined by 1 + erf or 1 + tanh, which cancel in its tail.
float size_of_terms(Function function) {
  return Function::gelu <= function && function <= Function::gelu_tanh_slope ? 0.5F : 0;
}

TEST(SpecialValues, OfEachElementwiseFunction) {
  const std::vector<float> values = special_values();
  const int64_t count = std::ssize(values);
  const std::vector<Tensor> inputs = {Tensor({count, 1}, values), Tensor({count}, values)};
  for (const Function function : functions_of_f32()) {
    const Graph graph = graph_of({f32({count, 1}), f32({count})}, [&](const Values& x) {
      std::vector<Term> terms;
      for (const TensorType& type : operands_of(function, {})) {
        terms.emplace_back(cast(x[terms.size() % 2], type.dtype));
      }
      return Values{cast(elementwise(function, terms), DType::f32)};
    });
    const Tensor expected = evaluate(graph, inputs)[0];
    for_each_runner(graph, [&](Runner& runner, const std::string& target) {
      const Tensor actual = runner.run(inputs)[0];
      const int64_t columns = actual.shape()[1];
      for (int64_t at = 0; at < actual.size(); ++at) {
        const float found = actual.values<float>()[at], wanted = expected.values<float>()[at];
        EXPECT_TRUE(is_within_a_few_ulps(found, wanted, size_of_terms(function)))
            << fmt::format("{}: {}({}, {}) is {}, not {}", target, Elementwise{function}.name(),
                           values[at / columns], values[at % columns], found, wanted);
      }
    });
  }
}

TEST(SpecialValues, ReachTheResultsOfReductionsFromAnyLane) {
  constexpr int64_t size = 37;
  const Graph graph = graph_of({f32({size, size}), f32({size})}, [](const Values& x) {
    const Window window = {{size}, {1}, {1}, {0}, {0}};
    const Value image = reshape(x[0], {1, size, size});
    Values results = {max_pool(image, window),
                      emit(MaxPoolGradient{window}, image, reshape(x[1], {1, size, 1}))};
    for (const int axis : {0, 1}) {
      results.insert(results.end(), {softmax(x[0], axis), arg_max(x[0], axis)});
      for (const Reduction kind :
           {Reduction::sum, Reduction::max, Reduction::min, Reduction::log_sum_exp}) {
        results.push_back(reduce(kind, x[0], {axis}));
      }
    }
    return results;
  });
  for (const float special : {NAN, INFINITY, -INFINITY, 1e30F}) {
    SCOPED_TRACE(special);
    std::vector<Tensor> inputs = random_inputs(graph);
    const std::span<float> x = inputs[0].mutable_values<float>();
    for (int64_t i = 0; i < size; ++i) x[i * size + i] = special;
    expect_match(graph, inputs, evaluate(graph, inputs));
    std::fill(x.begin(), x.end(), special);
    expect_match(graph, inputs, evaluate(graph, inputs));
  }
}

TEST(SpecialValues, ALargeMeanDoesNotCancelTheVarianceOfANorm) {
  for (const NormKind kind : {NormKind::layer, NormKind::batch}) {
    const Graph graph = graph_of(parse_types("f32[37,37] f32[37]"), [&](const Values& x) {
      return Values{emit_all(Norm{kind}, {x[0] + 1000, x[1], x[1]})[2]};
    });
    const std::vector<Tensor> inputs = random_inputs(graph);
    expect_match(graph, inputs, evaluate(graph, inputs));
  }
}

TEST(SpecialValues, RoundingIsExactForEvery16BitNumberAndBetweenThem) {
  for (const DType narrow : {DType::bf16, DType::f16}) {
    Tensor all(narrow, {1 << 16});
    std::iota(static_cast<uint16_t*>(all.mutable_data()),
              static_cast<uint16_t*>(all.mutable_data()) + all.size(), 0);
    const Tensor wide = cast(all, DType::f32);
    std::vector<float> probes = {65519.99F, 65520, 1e10F, std::numeric_limits<float>::max(),
                                 1e-30F};
    for (int i = 0; i + 1 < wide.size(); ++i) {
      const float low = wide.values<float>()[i], tie = low / 2 + wide.values<float>()[i + 1] / 2;
      probes.insert(probes.end(),
                    {low, tie, std::nextafter(tie, 0.0F), std::nextafter(tie, 2 * tie)});
    }
    const std::vector inputs = {all, Tensor({std::ssize(probes)}, probes)};
    const Graph graph = graph_of({type_of(inputs[0]), type_of(inputs[1])}, [&](const Values& x) {
      return Values{cast(x[0], DType::f32), cast(x[1], narrow)};
    });
    const std::vector<Tensor> expected = evaluate(graph, inputs);
    expect_match(graph, inputs, expected, 0);
  }
}

}  // namespace
}  // namespace taut
