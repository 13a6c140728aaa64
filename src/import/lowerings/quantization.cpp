// Ops between floats and small integers, and products of those.

#include "import/lowerings/quantization.hpp"

#include <bit>

#include "import/lowerings/common.hpp"
#include "import/lowerings/packed_codes.hpp"
#include "import/lowerings/windows.hpp"
#include "ops/checks.hpp"
#include "ops/conv.hpp"
#include "ops/dequantize.hpp"
#include "ops/markers.hpp"
#include "ops/matmul.hpp"
#include "ops/quantized_matmul.hpp"

namespace taut {

Value quantize(const OnnxNode& node, Value steps, Value zero_point, DType to) {
  require<UnsupportedError>(is_integer(to), "quantising to {} is not supported", to);
  const Term zero = zero_point ? Term(cast(zero_point, steps.dtype())) : Term(0);
  const Value levels = round(steps) + zero, integers = saturate(levels, to);
  return node.body().roundings.note(
      integers, select(equal(cast(integers, levels.dtype()), levels), steps + zero, 0));
}

Value centred(const OnnxNode& node, Value x, Value zero_point) {
  const Value levels = node.body().roundings.cast(x, DType::f32);
  return zero_point ? levels - cast(zero_point, DType::f32) : levels;
}

namespace {

/// Returns the product if it is by a stored matrix of 8-bit integers, or else null. It has no
/// gradient.
Value exact_product(const OnnxNode& node, Value a, Value a_zero, Value b, Value b_zero) {
  const auto is_byte = [](Value x) {
    return !x || (is_integer(x.dtype()) && size_of(x.dtype()) == 1);
  };
  if (!is_byte(a) || !is_byte(b) || a.size() == 0 || b.size() == 0 || b.rank() != 2 ||
      b.shape()[0] > IntegerMatMul::max_depth || (a_zero && a_zero.dtype() != a.dtype()) ||
      (b_zero && (b_zero.dtype() != b.dtype() || b_zero.rank() > 1)))
    return {};
  const Value left = centred(node, a, a_zero);
  const Value zeros = b_zero ? cast(b_zero, DType::f32) : full(node.graph(), {DType::f32, {}}, 0);
  const int last = left.rank() - 1;
  const Value y =
      emit(IntegerMatMul{}, flatten(left, last), b, broadcast_to(zeros, {b.shape()[1]}));
  return reshape(y, with_size(left.shape(), last, b.shape()[1]));
}

}  // namespace

Value centred_product(const OnnxNode& node, Value a, Value a_zero, Value b, Value b_zero) {
  const Value formula = matmul(centred(node, a, a_zero), centred(node, b, b_zero));
  const Value exact = exact_product(node, a, a_zero, b, b_zero);
  if (!exact) return formula;
  return node.body().options.is_for_training ? emit(StraightThrough{}, exact, formula) : exact;
}

namespace {

/// Shapes a scale or a zero point for x. It is one number, one for each entry of an axis, or one
/// for each block along it. Null stays null.
Value spread(const OnnxNode& node, Value numbers, Value x) {
  const int64_t block = node.attribute("block_size", 0);
  node.ignore("axis");
  if (!numbers) return {};
  if (numbers.size() == 1) return reshape(numbers, {});
  const int axis = node.axis(x, 1);
  if (block <= 0) return broadcast_to(along_axis(numbers, x, axis), x.shape());
  const int64_t size = x.shape()[axis];
  const Shape blocks = with_size(x.shape(), axis, ceil_div(size, std::min(block, size + 1)));
  require_type(numbers.type(), {numbers.dtype(), blocks}, "each scale and zero point");
  return slice_axis(repeat_each(numbers, axis, std::min(block, size)), axis, 0, size);
}

Values lower_quantize(const OnnxNode& node) {
  const Value x = node.input(0), scale = spread(node, node.input(1), x);
  const Value zero_point = spread(node, node.optional_input(2), x);
  node.ignore("saturate");  // It concerns only 8-bit floats.
  const DType exact = node.dtype("precision", is_float(scale.dtype()) ? scale.dtype() : DType::f32);
  return {quantize(node, widen(cast(x, exact) / cast(scale, exact)), zero_point,
                   node.dtype("output_dtype", zero_point ? zero_point.dtype() : DType::u8))};
}

/// Returns a stored matrix that has few bits or a scale for each block as one Dequantize, which
/// products can multiply as it lies. Returns null for anything else, such as a last block that is
/// short.
Value dequantized_matrix(const OnnxNode& node, Value zeros) {
  PackedCodes codes = PackedCodes::of_narrow_type(node, 0);
  const Value x = node.input(0), scales = widen(node.input(1));
  const int64_t given = node.attribute("block_size", 0);
  const bool is_stored = x.defined_by<Constant>() || x.defined_by<Input>();
  if (!codes.bytes && given > 0 && is_stored && is_integer(x.dtype()) && size_of(x.dtype()) == 1)
    codes = {x, 8, x.dtype() == DType::i8, x.shape()};
  if (!codes.bytes || codes.bytes.rank() != 2 || x.size() == 0) return {};
  const Shape& shape = codes.shape;
  // Without blocks, all entries along the other axis make one.
  const int named = scales.size() == 1 ? 0 : resolve_axis(node.attribute("axis", 1), 2);
  const bool has_blocks = given > 0 && scales.size() > 1;
  const int axis = has_blocks ? named : 1 - named;
  const int64_t block = has_blocks ? given : shape[axis];
  const Shape each = with_size(shape, axis, shape[axis] / block);
  const auto fits = [&](Value y) {
    return y.size() == 1 || y.shape() == (has_blocks ? each : Shape{shape[named]});
  };
  if (shape[axis] % block != 0 || (axis == 1 && block * codes.bits % 8 != 0) || !fits(scales) ||
      (zeros && !fits(zeros)))
    return {};
  const Shape numbers = axis == 0 ? each : Shape{element_count(each)};
  const auto laid_out = [&](Value y) {
    return y.size() == 1 ? broadcast_to(reshape(y, {}), numbers) : reshape(y, numbers);
  };
  const DType dtype = scales.dtype();
  const Value bytes =
      axis == 0 ? codes.bytes : reshape(codes.bytes, {numbers[0], block * codes.bits / 8});
  return reshape(emit(Dequantize{}, bytes, codes.levels(dtype),
                      laid_out(zeros ? cast(zeros, dtype) : full(node.graph(), {dtype, {}}, 0)),
                      laid_out(scales)),
                 shape);
}

Values lower_dequantize(const OnnxNode& node) {
  const auto integers = [&](size_t index) {
    const PackedCodes codes = PackedCodes::of_narrow_type(node, index);
    return codes.bytes ? codes.unpacked(DType::f32) : node.optional_input(index);
  };
  node.input(0);
  require(!PackedCodes::of_narrow_type(node, 1).bytes, "the scale must be floating point");
  node.ignore("axis");
  const DType result = node.dtype("output_dtype", node.input(1).dtype());
  const Value matrix =
      is_float(node.input(1).dtype()) ? dequantized_matrix(node, integers(2)) : Value();
  if (matrix) return {cast(matrix, result)};
  const Value x = integers(0), scale = widen(spread(node, node.input(1), x));
  const Value levels = centred(node, x, spread(node, integers(2), x));
  return {cast(cast(levels, scale.dtype()) * scale, result)};
}

/// Spreads the range of x, which is widened to hold 0, over u8. That range is no variable.
Values lower_dynamic_quantize(const OnnxNode& node) {
  const Value x = node.input(0), all = reshape(stop_gradient(x), {x.size()});
  const Value low = minimum(reshape(reduce(Reduction::min, all, {0}), {}), 0);
  const Value high = maximum(reshape(reduce(Reduction::max, all, {0}), {}), 0);
  const Value scale = select(equal(low, high), 1, (high - low) / 255);
  const Value zero_point = saturate(round(-low / scale), DType::u8);
  const Value steps = x / scale, integers = quantize(node, steps, zero_point, DType::u8);
  const Value levels = round(steps) + cast(zero_point, x.dtype());
  if (x.dtype() == DType::f32) node.body().roundings.note_equal(integers, clamp(levels, 0, 255));
  return {integers, scale, zero_point};
}

/// Sums products of 8-bit integers in f32, where the kernels are. `product(first, count)` takes
/// some of `total` units with `terms` products each, few enough for their sum to be exact.
Value exact_sum(const OnnxNode& node, int64_t total, int64_t terms,
                const std::function<Value(int64_t, int64_t, DType)>& product) {
  constexpr int64_t most_terms = (1 << 24) / (255 * 255);
  const DType dtype = terms <= most_terms ? DType::f32 : DType::f64;
  const int64_t units = std::max<int64_t>(most_terms / std::max<int64_t>(terms, 1), 1);
  part_count(total / units);
  Value sum = cast(product(0, std::min(units, total), dtype), DType::i32);
  for (int64_t first = units; first < total; first += units) {
    sum = sum + cast(product(first, std::min(units, total - first), dtype), DType::i32);
  }
  return node.body().roundings.note(sum, product(0, total, DType::f32));
}

/// Shapes numbers that are given for each row of a matrix, or for all.
Value by_row(Value numbers) {
  return numbers && numbers.rank() == 1
             ? reshape(numbers, numbers.size() == 1 ? Shape() : Shape{numbers.size(), 1})
             : numbers;
}

Value integer_matmul(const OnnxNode& node, Value a, Value a_zero, Value b, Value b_zero) {
  const Value left = centred(node, a, by_row(a_zero)), right = centred(node, b, b_zero);
  matmul(left, right);  // Checks the shapes.
  const Value sums =
      exact_sum(node, left.shape().back(), 1, [&](int64_t first, int64_t count, DType) {
        return matmul(slice_axis(left, left.rank() - 1, first, count),
                      slice_axis(right, std::max(right.rank() - 2, 0), first, count));
      });
  if (const Value exact = exact_product(node, a, by_row(a_zero), b, b_zero))
    node.body().roundings.note_equal(sums, exact);
  return sums;
}

Value integer_conv(const OnnxNode& node, Value input, Value x_zero, Value weight, Value w_zero) {
  const Value x = centred(node, input, x_zero ? reshape(x_zero, {}) : x_zero);
  const Value w = centred(node, weight, w_zero ? along_axis(w_zero, weight, 0) : w_zero);
  const Conv conv{sliding_window(node, x, spatial_axes(w.shape())), node.attribute("group", 1)};
  conv.infer(x.type(), w.type());
  const Shape pixels = spatial_axes(x.shape());
  const Value grouped = reshape(x, joined({x.shape()[0], conv.groups, w.shape()[1]}, pixels));
  return exact_sum(
      node, w.shape()[1], element_count(conv.window.size),
      [&](int64_t first, int64_t count, DType dtype) {
        const Value part = reshape(slice_axis(grouped, 2, first, count),
                                   joined({x.shape()[0], conv.groups * count}, pixels));
        return convolve(conv, cast(part, dtype), cast(slice_axis(w, 1, first, count), dtype));
      });
}

Values lower_matmul_integer(const OnnxNode& node) {
  return {integer_matmul(node, node.input(0), node.optional_input(2), node.input(1),
                         node.optional_input(3))};
}

Values lower_conv_integer(const OnnxNode& node) {
  const Value x = node.input(0, {.least_rank = 3});
  return {integer_conv(node, x, node.optional_input(2), node.input(1, {.rank = x.rank()}),
                       node.optional_input(3))};
}

// Both take two operands and describe their result, each as (integers, scale, zero point).

Values lower_qlinear_matmul(const OnnxNode& node) {
  const Value sums =
      integer_matmul(node, node.input(0), node.input(2), node.input(3), node.input(5));
  const Value scale =
      by_row(widen(node.input(1))) * widen(node.input(4)) / by_row(widen(node.input(6)));
  return {quantize(node, centred(node, sums, {}) * scale, by_row(node.input(7)),
                   node.input(7).dtype())};
}

Values lower_qlinear_conv(const OnnxNode& node) {
  const Value x = node.input(0, {.least_rank = 3}), bias = node.optional_input(8);
  const Value sums =
      integer_conv(node, x, node.input(2), node.input(3, {.rank = x.rank()}), node.input(5));
  const Value scale = node.scalar(1) * along_axis(node.input(4), sums, 1) / node.scalar(6);
  const Value biased = add_bias(centred(node, sums, {}), bias ? cast(bias, DType::f32) : bias);
  return {quantize(node, biased * scale, node.scalar(7), node.input(7).dtype())};
}

/// Digits in a base, the lowest first, of which `count` make one number.
struct Digits {
  int64_t base, count;

  Value powers(Graph& graph) const { return pow(index_constant(graph, base), iota(graph, count)); }

  /// Along the last axis, which is filled up with zeros.
  Value join(Value digits) const {
    const int last = digits.rank() - 1;
    const Shape numbers =
        joined(part_of(digits.shape(), 0, last), {ceil_div(digits.shape()[last], count)});
    const Value groups =
        reshape(fit_axis(digits, last, numbers[last] * count), joined(numbers, {count}));
    return reshape(sum(groups * powers(digits.graph()), {last + 1}), numbers);
  }

  Value split(Value numbers) const {
    const Shape shape =
        with_size(numbers.shape(), numbers.rank() - 1, numbers.shape().back() * count);
    return reshape(unsqueeze(numbers, numbers.rank()) / powers(numbers.graph()) % real(base),
                   shape);
  }
};

/// How codes form groups, and the bits that a group takes.
std::pair<Digits, Digits> packing_of(const OnnxNode& node) {
  const auto* bits = node.find_attribute<int64_t>("bits");
  require(!bits || (1 <= *bits && *bits <= 8), "bits must be from 1 to 8");
  const Digits codes =
      bits ? Digits{int64_t{1} << *bits, 1}
           : Digits{node.attribute<int64_t>("radix"), node.attribute<int64_t>("group_size")};
  require(2 <= codes.base && codes.base <= 256 && codes.count > 0,
          "the radix or the group_size is out of range");
  int64_t values = 1;
  for (int64_t i = 0; i < codes.count; ++i) {
    require(!__builtin_mul_overflow(values, codes.base, &values), "a group does not fit 63 bits");
  }
  return {codes, {2, static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(values - 1)))}};
}

Values lower_pack(const OnnxNode& node) {
  const Value x = node.input(0);
  const int axis = node.axis(x, -1), last = x.rank() - 1;
  const auto [codes, group] = packing_of(node);
  const DType storage = node.dtype("output_type", DType::u8);
  const Value bits =
      group.split(codes.join(move_axis(check_range(x, codes.base - 1, "code"), axis, last)));
  return {move_axis(cast(Digits{2, 8 * size_of(storage)}.join(bits), storage), last, axis)};
}

Values lower_unpack(const OnnxNode& node) {
  const Value x = node.input(0);
  const int axis = node.axis(x, -1), last = x.rank() - 1;
  const auto [codes, group] = packing_of(node);
  const Digits word = {2, 8 * size_of(x.dtype())};
  const int64_t count = node.integer(1), words = x.shape()[axis];
  require(0 <= count && count <= words * word.count &&
              ceil_div(ceil_div(count, codes.count) * group.count, word.count) == words,
          "{} words do not hold {} codes", words, count);
  const Value all = codes.split(group.join(word.split(cast(move_axis(x, axis, last), DType::i64))));
  return {move_axis(cast(slice_axis(all, last, 0, count), DType::u8), last, axis)};
}

constexpr Lowering rows[] = {
    {.op = "ConvInteger", .since_opset = 10, .lower = lower_conv_integer},
    {.op = "DequantizeLinear",
     .since_opset = 10,
     .lower = lower_dequantize,
     .learnable_inputs = 0,
     .takes_packed_integers = true},
    {.op = "DynamicQuantizeLinear", .since_opset = 11, .lower = lower_dynamic_quantize},
    {.op = "MatMulInteger", .since_opset = 10, .lower = lower_matmul_integer},
    {.op = "Pack", .since_opset = 29, .lower = lower_pack},
    {.op = "QLinearConv", .since_opset = 10, .lower = lower_qlinear_conv, .learnable_inputs = 0},
    {.op = "QLinearMatMul",
     .since_opset = 10,
     .lower = lower_qlinear_matmul,
     .learnable_inputs = 0},
    {.op = "QuantizeLinear", .since_opset = 10, .lower = lower_quantize, .learnable_inputs = 1},
    {.op = "Unpack", .since_opset = 29, .lower = lower_unpack},
    {.op = "com.microsoft.DequantizeLinear",
     .lower = lower_dequantize,
     .learnable_inputs = 0,
     .takes_packed_integers = true},
    {.op = "com.microsoft.QuantizeLinear", .lower = lower_quantize, .learnable_inputs = 1},
};

}  // namespace

constinit const Lowerings quantization_ops = rows;

}  // namespace taut
