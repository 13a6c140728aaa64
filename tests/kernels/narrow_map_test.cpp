#include "ops/narrow_map.hpp"

#include <cmath>

#include "ir/evaluate.hpp"
#include "kernels/matching.hpp"
#include "support/regions.hpp"

namespace taut {
namespace {

/// Fades state of this type into x, and x into it.
Values fade(const Values& x, double applies) {
  const Region body = scalar_body(
      {x[1], x[1]}, FORMULA(x[1] - x[0], x[0] * 0.9 + x[1] * x[1] * (x[1] * x[1]) * 0.1));
  Values operands = x;
  operands.push_back(full(x[0].graph(), {DType::f64, {}}, 7));
  operands.push_back(flag(x[0], applies));
  return emit_all(NarrowMap{body, {1, 0}, 5, row_length(x[0].shape()) + x[0].rank() % 2}, operands);
}

Types operands_for(DType dtype, const Shape& shape) {
  Types types = {{dtype, shape}, f32(shape)};
  if (has_scales(dtype)) types.push_back(scales_type(shape));
  return types;
}

TEST(NarrowMap, TheKernelGivesTheBitsOfTheReference) {
  for (const DType dtype : {DType::bf16, DType::i8, DType::u8}) {
    // The last has enough elements for several threads.
    for (const Shape& shape : std::vector<Shape>{{1}, {2, 256}, {3, 5, 7}, {1301}, {37, 901}}) {
      for (const double applies : {0, 1}) {
        const Graph graph =
            graph_of(operands_for(dtype, shape), [&](const Values& x) { return fade(x, applies); });
        std::mt19937 random(1);
        Tensor wide = random_tensor(f32(shape), random);
        for (float& x : wide.mutable_values<float>()) x = dtype == DType::u8 ? x * x : x;
        const NarrowTensor state = encode(wide, dtype, {});
        std::vector inputs = {state.codes, random_tensor(f32(shape), random)};
        if (has_scales(dtype)) inputs.push_back(state.scales);
        expect_match(graph, inputs, evaluate(graph, inputs), 0);
      }
    }
  }
}

TEST(NarrowMap, SumsInEveryLayout) {
  Cases cases;
  for (const DType dtype : {DType::bf16, DType::i8, DType::u8}) {
    cases.push_back({operands_for(dtype, {5, 601}), [](const Values& x) {
                       const Region body = scalar_body({x[1], x[1]}, FORMULA(abs(x[0] * x[1])));
                       return emit_all(NarrowMap{body}, x);
                     }});
  }
  expect_match(cases);
}

TEST(NarrowMap, ExtremeValuesSpareTheirBlock) {
  const Tensor x({6}, std::vector<float>{0, 1e-30F, 1, NAN, INFINITY, 1e38F});
  const NarrowTensor narrow = encode(x, DType::u8, {});
  const Ints codes = to_ints(narrow.codes);
  EXPECT_EQ(Ints(codes.begin(), codes.end() - 1), (Ints{0, 1, 1, 0, 255}));
  EXPECT_NEAR(Elements(decode(narrow)).real(5), 1e38, 3e36);
}

}  // namespace
}  // namespace taut
