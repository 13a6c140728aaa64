#include "ops/dequantize.hpp"

#include "ops/constant.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/reduce.hpp"
#include "ops/rules.hpp"
#include "ops/shape.hpp"

namespace taut {

TensorType Dequantize::infer(const TensorType& bytes, const TensorType& levels,
                             const TensorType& zeros, const TensorType& scales) const {
  require((bytes.dtype == DType::u8 || bytes.dtype == DType::i8) && bytes.rank() == 2,
          "{} is no matrix of bytes", bytes);
  require_float(levels);
  require(levels.rank() == 2 && levels.shape[0] == 256, "{} has no row for each byte", levels);
  const int64_t blocks = bytes.shape[0], width = element_count({bytes.shape[1], levels.shape[1]});
  const bool is_by_column = zeros.rank() == 2 && zeros.shape[0] > 0 && blocks % zeros.shape[0] == 0;
  require_type(zeros, {levels.dtype, is_by_column ? Shape{zeros.shape[0], width} : Shape{blocks}},
               "the zero points");
  require_type(scales, zeros, "the scales");
  return {levels.dtype, {blocks, width}};
}

Shape Dequantize::grouped(const Shape& result, const Shape& scales) {
  return scales.size() == 1 ? Shape{result[0], result[1], 1}
                            : Shape{scales[0], result[0] / scales[0], result[1]};
}

Gradients Dequantize::gradient(const Backward& op) const {
  const Value bytes = op.input(0), levels = op.input(1), zeros = op.input(2), scales = op.input(3);
  const Shape shape = grouped(op.output_gradient().shape(), scales.shape());
  const Value dy = reshape(op.output_gradient(), shape);
  const Value scaled = dy * reshape(scales, with_size(shape, 1, 1));
  const Value centred = reshape(emit(*this, bytes, levels, zeros, full_like(scales, 1)), shape);
  return {{},
          scatter_add(full_like(levels, 0), cast(cast(bytes, DType::u8), DType::i64),
                      reshape(scaled, joined(bytes.shape(), {levels.shape()[1]})), 0),
          -reshape(sum(scaled, {1}), zeros.shape()),
          reshape(sum(dy * centred, {1}), scales.shape())};
}

void Dequantize::evaluate(const Evaluation& op) const {
  const int64_t codes = op.in[1].shape()[1];
  const Shape shape = grouped(op.out[0].shape(), op.in[3].shape());
  for (int64_t i = 0; i < op.out[0].size(); ++i) {
    const double level = op.in[1].real((op.in[0].integer(i / codes) & 255) * codes + i % codes);
    const int64_t own = i / (shape[1] * shape[2]) * shape[2] + i % shape[2];
    op.out[0].set_real(i, (level - op.in[2].real(own)) * op.in[3].real(own));
  }
}

}  // namespace taut
