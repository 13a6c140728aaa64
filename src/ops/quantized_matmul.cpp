#include "ops/quantized_matmul.hpp"

#include "ops/constant.hpp"
#include "ops/dequantize.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/matmul.hpp"
#include "ops/regions.hpp"
#include "ops/rules.hpp"
#include "ops/shape.hpp"

namespace taut {

TensorType QuantizedMatMul::infer(const Types& operands) const {
  if (bits == 16) {
    require(operands.size() == 2 && operands[1].dtype == DType::bf16 && operands[1].rank() == 2,
            "with 16 bits, the weights are one matrix of bf16");
    const Shape& w = operands[1].shape;
    return MatMul{}.infer(operands[0], {operands[0].dtype, is_transposed ? Shape{w[1], w[0]} : w});
  }
  require(operands.size() == 4 || operands.size() == 5, "it takes 4 or 5 operands");
  const TensorType &a = operands[0], &bytes = operands[1], &zeros = operands[2],
                   &scales = operands[3];
  if (operands.size() == 5) {
    require(bits == 4 && lowest == 0, "only codes of 4 bits are looked up");
    require_type(operands[4], {a.dtype, {16}}, "the numbers");
  }
  require(bits == 4 || bits == 8, "codes have 4, 8 or 16 bits, not {}", bits);
  const TensorType blocks = Dequantize{}.infer(bytes, {a.dtype, {256, 8 / bits}}, zeros, scales);
  require(a.rank() == 2 && a.shape[1] > 0 && blocks.size() > 0 && blocks.size() % a.shape[1] == 0,
          "{} cannot be multiplied by the {} weights", a, blocks.size());
  const int64_t depth = a.shape[1], columns = blocks.size() / depth;
  const int64_t row = is_transposed ? depth : columns;
  require(scales.rank() == 2 ? row == blocks.shape[1] : row % blocks.shape[1] == 0,
          "a row of weights is no whole number of blocks of {}", blocks.shape[1]);
  return {a.dtype, {a.shape[0], columns}};
}

void QuantizedMatMul::evaluate(const Evaluation& op) const {
  evaluate_as(op, [&](const Values& x) {
    const int64_t depth = x[0].shape()[1], columns = op.out[0].shape()[1];
    const auto table = [&](DType dtype) { return constant(x[0].graph(), levels(dtype)); };
    const Value all =
        bits == 16 ? cast(x[1], x[0].dtype())
                   : emit(Dequantize{}, x[1],
                          x.size() == 5 ? gather(x[4], table(DType::i64), 0) : table(x[0].dtype()),
                          x[2], x[3]);
    return Values{matmul(x[0], is_transposed ? transpose_matrices(reshape(all, {columns, depth}))
                                             : reshape(all, {depth, columns}))};
  });
}

Tensor QuantizedMatMul::levels(DType dtype) const {
  std::vector<double> numbers;
  for (int64_t byte = 0; byte < 256; ++byte) {
    for (int64_t shift = 0; shift < 8; shift += bits) {
      const int64_t code = (byte >> (starts_high ? 8 - bits - shift : shift)) % (1 << bits);
      numbers.push_back(
          static_cast<double>((is_signed ? code ^ (1 << (bits - 1)) : code) + lowest));
    }
  }
  return cast(Tensor({256, 8 / bits}, numbers), dtype);
}

TensorType IntegerMatMul::infer(const TensorType& a, const TensorType& b,
                                const TensorType& zeros) const {
  require(
      b.rank() == 2 && (b.dtype == DType::i8 || b.dtype == DType::u8) && b.shape[0] <= max_depth,
      "{} is no matrix of 8-bit integers with at most {} rows", b, max_depth);
  require_type(zeros, {DType::f32, {b.shape[1]}}, "the zero points");
  return MatMul{}.infer(a, {DType::f32, b.shape});
}

void IntegerMatMul::evaluate(const Evaluation& op) const {
  evaluate_as(op, [](const Values& x) { return Values{expand(x, DType::f64)}; });
}

Value IntegerMatMul::expand(const Values& operands, DType dtype) {
  const Value b = cast(operands[1], dtype) - cast(operands[2], dtype);
  return cast(matmul(cast(operands[0], dtype), b), DType::f32);
}

}  // namespace taut
