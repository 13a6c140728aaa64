// onnxruntime's ops on 8-bit integers. Each is a float op on what the integers stand for.

#include "import/lowerings/common.hpp"
#include "import/lowerings/delegation.hpp"
#include "import/lowerings/quantization.hpp"
#include "ops/matmul.hpp"

namespace taut {
namespace {

/// Reads integers, their scale and their zero point, from this input on.
Value dequantized(const OnnxNode& node, size_t first) {
  return centred(node, node.input(first), node.optional_scalar(first + 2)) * node.scalar(first + 1);
}

/// Rounds y by the scale in this input and the zero point in the next.
Values quantized(const OnnxNode& node, Value y, size_t scale, DType by_default) {
  const Value zero = node.optional_scalar(scale + 1);
  return {quantize(node, y / node.scalar(scale), zero, zero ? zero.dtype() : by_default)};
}

template <Function function>
Values lower_binary(const OnnxNode& node) {
  const Value y = elementwise(function, {dequantized(node, 0), dequantized(node, 3)});
  return quantized(node, y, 6, node.input(0).dtype());
}

/// The op's name is "QLinear" and then that of the standard op.
Values lower_unary(const OnnxNode& node) {
  const std::string_view op = std::string_view(node.proto().op_type).substr(7);
  const int last = node.input(0).rank() - 1;
  const bool moves_channels = node.attribute("channels_last", false) && last > 1;
  const Value x = dequantized(node, 0);
  OnnxAttributes settings = attributes_except(node, {"channels_last", "opset"});
  if (op == "Softmax" && !node.proto().find_attribute("axis"))
    settings.push_back({"axis", int64_t{-1}});
  const Value y = lower_as(node, op, {moves_channels ? move_axis(x, last, 1) : x}, settings,
                           node.attribute("opset", 23))[0];
  return quantized(node, moves_channels ? move_axis(y, 1, last) : y, 3, node.input(0).dtype());
}

Values lower_concat(const OnnxNode& node) {
  Values parts = {dequantized(node, 2)};
  for (size_t i = 5; i < node.proto().inputs.size(); i += 3) parts.push_back(dequantized(node, i));
  const int axis = resolve_axis(node.attribute<int64_t>("axis"), parts[0].rank());
  return quantized(node, concat(parts, axis), 0, node.input(2).dtype());
}

Values lower_where(const OnnxNode& node) {
  const Value y = select(node.input(0), dequantized(node, 1), dequantized(node, 4));
  return quantized(node, y, 7, node.input(1).dtype());
}

/// C is in units of the product of the scales. Without a scale for the result, that is f32.
Values lower_gemm(const OnnxNode& node) {
  const auto operand = [&](size_t first, std::string_view transposes) {
    const Value x = node.input(first, {.rank = 2});
    return centred(node, node.attribute(transposes, false) ? transpose_matrices(x) : x,
                   node.optional_input(first + 2));
  };
  Value y = matmul(operand(0, "transA"), operand(3, "transB"));
  if (const Value c = node.optional_input(6)) y = y + broadcast_to(cast(c, DType::f32), y.shape());
  y = y * (node.attribute("alpha", 1.0f) * node.scalar(1) * node.input(4));
  return node.optional_input(7) ? quantized(node, y, 7, node.input(0).dtype()) : Values{y};
}

Values scaled(Value product, Value scale, Value bias) {
  const Value y = cast(product * cast(scale, DType::f32), scale.dtype());
  return {bias ? y + bias : y};
}

Values lower_matmul_to_float(const OnnxNode& node) {
  return scaled(centred_product(node, node.input(0), node.optional_scalar(4), node.input(1),
                                node.optional_input(5)),
                node.input(2) * node.input(3), node.optional_input(6));
}

Values lower_dynamic_matmul(const OnnxNode& node) {
  const Values a = lower_as(node, "DynamicQuantizeLinear", {node.input(0)});
  return scaled(centred_product(node, a[0], a[2], node.input(1), node.optional_input(3)),
                a[1] * node.input(2), node.optional_input(4));
}

/// Its weights are transposed. onnxruntime also rounds the inputs and the states, to be faster.
Values lower_dynamic_lstm(const OnnxNode& node) {
  Values inputs;
  for (size_t i = 0; i < 8; ++i) inputs.push_back(node.optional_input(i));
  for (const size_t i : {1, 2}) {
    const auto by_column = [&](size_t index) {
      return unsqueeze(flatten(node.input(index, {.least_rank = 1}), 1), 1);
    };
    const Value levels = centred(node, node.input(i, {.rank = 3}), by_column(7 + 2 * i));
    inputs[i] = transpose_matrices(cast(levels, node.input(0).dtype()) * by_column(6 + 2 * i));
  }
  return lower_as(node, "LSTM", inputs, attributes_except(node, {}));
}

constexpr Lowering rows[] = {
    {.op = "com.microsoft.DynamicQuantizeLSTM", .lower = lower_dynamic_lstm, .learnable_inputs = 8},
    {.op = "com.microsoft.DynamicQuantizeMatMul",
     .lower = lower_dynamic_matmul,
     .fixed_inputs = input_set({2})},
    {.op = "com.microsoft.MatMulIntegerToFloat",
     .lower = lower_matmul_to_float,
     .fixed_inputs = input_set({2, 3})},
    {.op = "com.microsoft.QGemm", .lower = lower_gemm, .learnable_inputs = 0},
    {.op = "com.microsoft.QLinearAdd", .lower = lower_binary<Function::add>, .learnable_inputs = 0},
    {.op = "com.microsoft.QLinearAveragePool", .lower = lower_unary, .learnable_inputs = 0},
    {.op = "com.microsoft.QLinearConcat", .lower = lower_concat, .learnable_inputs = 0},
    {.op = "com.microsoft.QLinearGlobalAveragePool", .lower = lower_unary, .learnable_inputs = 0},
    {.op = "com.microsoft.QLinearLeakyRelu", .lower = lower_unary, .learnable_inputs = 0},
    {.op = "com.microsoft.QLinearMul", .lower = lower_binary<Function::mul>, .learnable_inputs = 0},
    {.op = "com.microsoft.QLinearSigmoid", .lower = lower_unary, .learnable_inputs = 0},
    {.op = "com.microsoft.QLinearSoftmax", .lower = lower_unary, .learnable_inputs = 0},
    {.op = "com.microsoft.QLinearWhere", .lower = lower_where, .learnable_inputs = 0},
};

}  // namespace

constinit const Lowerings onnxruntime_integer_ops = rows;

}  // namespace taut
