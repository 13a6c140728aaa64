#include "ir/evaluate.hpp"
#include "ir/text.hpp"
#include "support/errors.hpp"
#include "support/graphs.hpp"

namespace taut {
namespace {

struct Case {
  std::string_view operands;
  Values (*formula)(const Values&);
  /// The results, or part of the error.
  std::string_view expected;
};

std::vector<Tensor> results_of(const Case& each) {
  const std::vector<Tensor> inputs = parse_tensors(each.operands);
  Types types;
  for (const Tensor& input : inputs) types.push_back(type_of(input));
  return evaluate(graph_of(types, each.formula), inputs);
}

void expect_results(std::initializer_list<Case> cases) {
  for (const Case& each : cases) {
    EXPECT_TRUE(are_close(results_of(each), parse_tensors(each.expected), 1e-14))
        << each.operands << " -> " << each.expected;
  }
}

Value on(Function function, const Values& x) { return emit_all(Elementwise{function}, x)[0]; }

/// Sum, max, min and product.
Values folds(Value x, const Ints& axes) {
  Values results;
  for (const Reduction kind :
       {Reduction::sum, Reduction::max, Reduction::min, Reduction::product}) {
    results.push_back(reduce(kind, x, axes));
  }
  return results;
}

const Window pairs = {{2}, {1}, {1}, {0}, {0}};
const Window padded = {{2}, {2}, {1}, {1}, {2}};
const Window dilated = {{2}, {1}, {2}, {0}, {0}};

TEST(Reference, RealFunctions) {
  expect_results({
      {"f64[]{1}", FORMULA(exp(x[0]), expm1(x[0]), log1p(x[0]), tanh(x[0])),
       "f64[]{2.718281828459045} f64[]{1.718281828459045} f64[]{0.6931471805599453} "
       "f64[]{0.7615941559557649}"},
      {"f64[]{1}", FORMULA(sigmoid(x[0]), erf(x[0]), sin(x[0]), cos(x[0])),
       "f64[]{0.7310585786300049} f64[]{0.8427007929497149} f64[]{0.8414709848078965} "
       "f64[]{0.5403023058681398}"},
      {"f32[4]{-1,0,1,inf}", FORMULA(log(x[0]), sqrt(x[0]), 1 / x[0]),
       "f32[4]{nan,-inf,0,inf} f32[4]{nan,0,1,inf} f32[4]{-1,inf,1,0}"},
      {"f32[4]{-1.5,0.5,2.5,2.6}",
       FORMULA(on(Function::round, x), on(Function::floor, x), on(Function::ceil, x)),
       "f32[4]{-2,0,2,3} f32[4]{-2,0,2,2} f32[4]{-1,1,3,3}"},
      {"f32[2]{-7,7} f32[2]{2,-2}", FORMULA(on(Function::rem, x), pow(x[1], 3)),
       "f32[2]{-1,1} f32[2]{8,-8}"},
      {"f16[2]{2048,60000} f16[2]{1,60000}", FORMULA(x[0] + x[1]), "f16[2]{2048,inf}"},
  });
}

TEST(Reference, NeverHidesANaN) {
  expect_results({
      {"f32[3]{nan,-2,3}", FORMULA(relu(x[0]), sign(x[0]), on(Function::is_nan, x)),
       "f32[3]{nan,0,3} f32[3]{nan,-1,1} bool[3]{1,0,0}"},
      {"f32[3]{nan,1,1} f32[3]{1,nan,2}", FORMULA(maximum(x[0], x[1]), minimum(x[0], x[1])),
       "f32[3]{nan,nan,2} f32[3]{nan,nan,1}"},
      {"f32[2]{nan,1}", FORMULA(equal(x[0], x[0]), less(x[0], x[0]), less_equal(x[0], x[0])),
       "bool[2]{0,1} bool[2]{0,0} bool[2]{0,1}"},
      {"f32[3]{1,nan,2}", FORMULA(folds(x[0], {0})),
       "f32[1]{nan} f32[1]{nan} f32[1]{nan} f32[1]{nan}"},
      {"f32[2,4]{1,nan,9,nan,1,5,5,2}", FORMULA(arg_max(x[0], 1)), "i64[2,1]{1,1}"},
      {"f32[1,1,3]{1,nan,2}", FORMULA(max_pool(x[0], pairs)), "f32[1,1,2]{nan,nan}"},
      {"f32[1,1,2]{nan,nan} f32[1,1,1]{5}", FORMULA(emit(MaxPoolGradient{pairs}, x[0], x[1])),
       "f32[1,1,2]{5,0}"},
  });
}

TEST(Reference, Integers) {
  expect_results({
      {"i32[5]{7,-7,7,5,-2147483648} i32[5]{2,2,-2,0,-1}",
       FORMULA(x[0] / x[1], on(Function::rem, x)),
       "i32[5]{3,-3,-3,0,-2147483648} i32[5]{1,-1,1,0,0}"},
      {"i64[]{-9223372036854775808} i64[]{-1}", FORMULA(x[0] / x[1]),
       "i64[]{-9223372036854775808}"},
      {"i8[3]{127,-128,0}", FORMULA(x[0] + 1, -x[0], abs(x[0]), sign(x[0]), relu(x[0])),
       "i8[3]{-128,-127,1} i8[3]{-127,-128,0} i8[3]{127,-128,0} i8[3]{1,-1,0} i8[3]{127,0,0}"},
      {"u8[2]{1,200} u8[2]{2,3}", FORMULA(x[0] - x[1], x[0] * x[1], x[0] / x[1]),
       "u8[2]{255,197} u8[2]{2,88} u8[2]{0,66}"},
      {"i64[5]{3,-2,2,-1,0} i64[5]{39,3,-1,-3,0}", FORMULA(pow(x[0], x[1])),
       "i64[5]{4052555153018976267,-8,0,-1,1}"},
      // The text form spells the largest u64 as -1.
      {"u64[]{-1} u64[]{1}", FORMULA(less(x[0], x[1]), maximum(x[0], x[1])), "bool[]{0} u64[]{-1}"},
      {"i64[2]{9007199254740992,9007199254740993}",
       FORMULA(arg_max(x[0], 0), reduce(Reduction::max, x[0], {0})),
       "i64[1]{1} i64[1]{9007199254740993}"},
      {"i8[3]{-5,-3,-10}", FORMULA(folds(x[0], {0})), "i8[1]{-18} i8[1]{-3} i8[1]{-10} i8[1]{106}"},
      {"bool[3,2]{0,0,0,1,1,1}",
       FORMULA(reduce(Reduction::max, x[0], {1}), reduce(Reduction::min, x[0], {1})),
       "bool[3,1]{0,1,1} bool[3,1]{0,0,1}"},
      {"bool[4]{0,0,1,1} bool[4]{0,1,0,1}",
       FORMULA(logical_and(x[0], x[1]), logical_or(x[0], x[1]), logical_not(x[0])),
       "bool[4]{0,0,0,1} bool[4]{0,1,1,1} bool[4]{1,1,0,0}"},
      {"bool[2]{1,0} i64[]{9007199254740993}", FORMULA(select(x[0], x[1], 4)),
       "i64[2]{9007199254740993,4}"},
      {"f32[3]{-1.9,0,0.5}", FORMULA(cast(x[0], DType::i32), cast(x[0], DType::boolean)),
       "i32[3]{-1,0,0} bool[3]{1,0,1}"},
      {"i32[2,2]{1,2,3,-4}", FORMULA(matmul(x[0], x[0])), "i32[2,2]{7,-6,-9,22}"},
  });
}

TEST(Reference, EmptyTensors) {
  expect_results({
      {"f32[0]{}", FORMULA(folds(x[0], {0})), "f32[1]{0} f32[1]{-inf} f32[1]{inf} f32[1]{1}"},
      {"i8[0]{}", FORMULA(folds(x[0], {0})), "i8[1]{0} i8[1]{-128} i8[1]{127} i8[1]{1}"},
      {"u8[0]{}", FORMULA(folds(x[0], {0})), "u8[1]{0} u8[1]{0} u8[1]{255} u8[1]{1}"},
      {"f32[0]{}", FORMULA(reduce(Reduction::log_sum_exp, x[0], {0})), "f32[1]{-inf}"},
      {"f32[2,0]{} f32[0,1]{}", FORMULA(matmul(x[0], x[1]), softmax(x[0], 1), exp(x[0])),
       "f32[2,1]{0,0} f32[2,0]{} f32[2,0]{}"},
      {"f32[0]{} f32[1]{7}", FORMULA(concat(x, 0), pad(x[0], {{0}, {1}}, {2}), x[0] + x[1]),
       "f32[1]{7} f32[2]{0,0} f32[0]{}"},
      {"f32[2]{1,2} i64[0]{}", FORMULA(gather(x[0], x[1], 0)), "f32[0]{}"},
      {"f32[0,1,2]{} f32[0,1,1]{}", FORMULA(conv_weight_gradient({pairs}, x[0], x[1])),
       "f32[1,1,2]{0,0}"},
  });
}

TEST(Reference, MovesElements) {
  expect_results({
      {"i32[2,1,3]{1,2,3,4,5,6}", FORMULA(transpose(x[0], {2, 0, 1})), "i32[3,2,1]{1,4,2,5,3,6}"},
      {"i32[2,1]{1,2}", FORMULA(broadcast_to(x[0], {2, 2, 2})), "i32[2,2,2]{1,1,2,2,1,1,2,2}"},
      {"i32[2,3]{1,2,3,4,5,6}", FORMULA(slice(x[0], {{1, 0}, {-1, 2}}, {2, 2})),
       "i32[2,2]{4,6,1,3}"},
      {"i32[2]{1,2}", FORMULA(pad(x[0], {{3}, {-2}}, {5})), "i32[5]{0,2,0,1,0}"},
      {"i32[2,1]{1,2} i32[2,2]{3,4,5,6}", FORMULA(concat(x, 1)), "i32[2,3]{1,3,4,2,5,6}"},
      {"i32[2,3]{1,2,3,4,5,6} i64[2,1]{2,0}",
       FORMULA(gather(x[0], x[1], 1), gather_elements(x[0], x[1], 1)),
       "i32[2,2,1]{3,1,6,4} i32[2,1]{3,4}"},
      {"i32[3]{1,2,3} i64[3]{2,0,2} i32[3]{10,20,30}",
       FORMULA(scatter_add(x[0], x[1], x[2], 0), scatter_add_elements(x[0], x[1], x[2], 0)),
       "i32[3]{21,2,43} i32[3]{21,2,43}"},
      {"i8[3]{-3,-1,2}", FORMULA(check_index(x[0], 3)), "i64[3]{0,2,2}"},
  });
}

TEST(Reference, WindowsAndNorms) {
  expect_results({
      {"f32[1,1,4]{1,2,3,4} f32[1,1,2]{1,10}",
       FORMULA(convolve({pairs}, x[0], x[1]), convolve({padded}, x[0], x[1]),
               convolve({dilated}, x[0], x[1])),
       "f32[1,1,3]{21,32,43} f32[1,1,3]{10,32,4} f32[1,1,2]{31,42}"},
      {"f32[1,2,2]{1,2,3,4} f32[2,1,2]{1,10,2,20}", FORMULA(convolve({pairs, 2}, x[0], x[1])),
       "f32[1,2,1]{21,86}"},
      {"f32[1,1,2,3]{1,2,3,4,5,6} f32[1,1,2,2]{1,10,100,1000}",
       FORMULA(convolve({{{2, 2}, {1, 1}, {1, 1}, {0, 0}, {0, 0}}}, x[0], x[1])),
       "f32[1,1,1,2]{5421,6532}"},
      {"f32[1,1,3]{-1,-3,-2}", FORMULA(max_pool(x[0], padded), sum_pool(x[0], padded)),
       "f32[1,1,3]{-1,-2,-inf} f32[1,1,3]{-1,-5,0}"},
      {"f64[2,2]{1,7,-1,1} f64[2]{10,20} f64[2]{1,2}",
       FORMULA(emit_all(Norm{NormKind::layer, 0}, x)),
       "f64[2,2]{-9,22,-9,22} f64[2]{4,0} f64[2]{9,1}"},
      {"f64[2,2]{1,7,-1,1} f64[2]{10,20} f64[2]{1,2}", FORMULA(emit_all(Norm{NormKind::rms, 0}, x)),
       "f64[2,2]{3,30,-9,22} f64[2]{0,0} f64[2]{25,1}"},
      {"f64[2,1]{1,7} f64[1]{10} f64[1]{1}", FORMULA(emit_all(Norm{NormKind::batch, 16}, x)),
       "f64[2,1]{-5,7} f64[1]{4} f64[1]{9}"},
  });
}

TEST(Reference, LargeLogits) {
  expect_results({
      {"f64[3]{1000,1000,-inf}",
       FORMULA(softmax(x[0], 0), log_softmax(x[0], 0), reduce(Reduction::log_sum_exp, x[0], {0})),
       "f64[3]{0.5,0.5,0} f64[3]{-0.6931471805599453,-0.6931471805599453,-inf} "
       "f64[1]{1000.6931471805599}"},
      {"f64[2,2]{5,5,inf,-inf} i64[2]{1,-100}",
       FORMULA(cross_entropy(x[0], x[1], {1, -100}).mean()), "f64[]{0.6931471805599453}"},
      {"f64[1,2]{5,5} i64[1]{-100}", FORMULA(cross_entropy(x[0], x[1], {1, -100}).mean()),
       "f64[]{0}"},
      {"f64[2,2]{-1,-2,-3,-6} i32[2]{0,1} f64[2]{1,4}",
       FORMULA(negative_log_likelihood(x[0], x[1], {1, {}, x[2]}).mean()), "f64[]{5}"},
  });
}

TEST(Checks, RefuseBadValues) {
  const Case cases[] = {
      {"i64[2]{0,3}", FORMULA(check_index(x[0], 3)), "the index 3, which is out of range for 3"},
      {"i64[]{-4}", FORMULA(check_index(x[0], 3)), "the index -4"},
      {"u64[]{-1}", FORMULA(check_index(x[0], 3)), "out of range"},
      {"i64[]{-1}", FORMULA(check_labels(x[0], 3, "y")), "\"y\" holds the label -1"},
      {"f32[2]{1,nan}", FORMULA(check_finite(x[0], "the loss")), "the loss is NaN"},
      {"f32[]{-inf}", FORMULA(check_finite(x[0], "the loss")), "the loss is infinite"},
  };
  for (const Case& each : cases) EXPECT_ERROR(InputError, results_of(each), each.expected);
}

TEST(TypeRules, SayWhatIsWrong) {
  const Case cases[] = {
      {"f32[2] f64[2]", FORMULA(x[0] + x[1]), "one element type, but are f32[2] and f64[2]"},
      {"f32[2] f32[3]", FORMULA(x[0] + x[1]), "[2] and [3] cannot be broadcast together"},
      {"f32[2] f32[]", FORMULA(on(Function::add, x)), "each input must be"},
      {"f32[2]", FORMULA(on(Function::add, x)), "add takes 2 operands, not 1"},
      {"i32[2]", FORMULA(exp(x[0])), "must be floating point, but is i32[2]"},
      {"bool[2]", FORMULA(-x[0]), "must hold numbers"},
      {"f32[2]", FORMULA(logical_not(x[0])), "must be bool[2]"},
      {"f32[2]", FORMULA(select(x[0], x[0], x[0])), "the condition must be bool[2]"},
      {"f32[2,3]", FORMULA(reshape(x[0], {4})), "6 elements, which do not fill the shape [4]"},
      {"f32[2,3]", FORMULA(transpose(x[0], {0, 0})), "[0,0] is not an order of the axes"},
      {"f32[2,3]", FORMULA(broadcast_to(x[0], {3})), "cannot be broadcast to [3]"},
      {"f32[4]", FORMULA(slice(x[0], {{1}, {2}}, {3})), "3 elements from 1 in steps of 2 leave"},
      {"f32[4]", FORMULA(slice(x[0], {{1}, {-1}}, {3})), "leave axis 0"},
      {"f32[4]", FORMULA(slice(x[0], {{1}, {0}}, {3})), "steps of 0"},
      {"f32[4]", FORMULA(pad(x[0], {{2}, {1}}, {5})), "leave axis 0 of [5]"},
      {"f32[2,3] f32[3,3]", FORMULA(concat(x, 1)), "may differ only along axis 1"},
      {"f32[2,3]", FORMULA(sum(x[0], {2})), "f32[2,3] has no axis 2"},
      {"f32[2,3]", FORMULA(sum(x[0], {1, 1})), "repeat"},
      {"f32[2,0]", FORMULA(arg_max(x[0], 1)), "axis 1 of f32[2,0] is empty"},
      {"f32[2,3]", FORMULA(softmax(x[0], -1)), "has no axis -1"},
      {"f32[2,3] f32[4,2]", FORMULA(matmul(x[0], x[1])), "but 3 != 4"},
      {"f32[] f32[2]", FORMULA(matmul(x[0], x[1])), "a scalar cannot"},
      {"f32[3] i32[2]", FORMULA(gather(x[0], x[1], 0)), "the indices must be i64"},
      {"f32[3,2] i64[2,2]", FORMULA(gather_elements(x[0], x[1], 1)), "only along axis 1"},
      {"f32[3] i64[2]", FORMULA(scatter_add(x[0], x[1], x[0], 0)), "the updates must be f32[2]"},
      {"f32[2]", FORMULA(check_index(x[0], 3)), "must hold integers"},
      {"f32[1,3,4] f32[2,2,2]", FORMULA(convolve({pairs}, x[0], x[1])), "the input has 3 channels"},
      {"f32[1,2,4] f32[3,1,2]", FORMULA(convolve({pairs, 2}, x[0], x[1])), "do not form 2 groups"},
      {"f32[1,1,4] f32[1,1,3]", FORMULA(convolve({pairs}, x[0], x[1])), "the window's size [2]"},
      {"f32[1,1,2]", FORMULA(max_pool(x[0], dilated)), "the window spans 3 along axis 2"},
      {"f32[1,1,2,2]", FORMULA(max_pool(x[0], pairs)), "a window of [2] needs an input"},
      {"f32[1,1,2]", FORMULA(sum_pool(x[0], {{2}, {0}, {1}, {0}, {0}})), "the strides [0]"},
      {"f32[2,3] f32[2]", FORMULA(normalize({}, x[0], x[1], x[1]).y), "the scale must be f32[3]"},
      {"f32[2]", FORMULA(map_elements(x, FORMULA(watch(x[0])))), "cannot be part of a map"},
  };
  for (const Case& each : cases) {
    EXPECT_ERROR(ModelError, graph_of(parse_types(each.operands), each.formula), each.expected);
  }
}

}  // namespace
}  // namespace taut
