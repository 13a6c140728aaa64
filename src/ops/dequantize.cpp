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
  require(bytes.dtype == DType::u8 && bytes.rank() == 2, "{} is no matrix of bytes", bytes);
  require_float(levels);
  require(levels.rank() == 2 && levels.shape[0] == 256, "{} has no row for each byte", levels);
  require_type(zeros, {levels.dtype, {bytes.shape[0]}}, "the zero points");
  require_type(scales, zeros, "the scales");
  return {levels.dtype, {bytes.shape[0], element_count({bytes.shape[1], levels.shape[1]})}};
}

Gradients Dequantize::gradient(const Backward& op) const {
  const Value bytes = op.input(0), levels = op.input(1), zeros = op.input(2), scales = op.input(3);
  const Value dy = op.output_gradient(), scaled = dy * unsqueeze(scales, 1);
  const Value centred = emit(*this, bytes, levels, zeros, full_like(scales, 1));
  return {{},
          scatter_add(full_like(levels, 0), cast(bytes, DType::i64),
                      reshape(scaled, joined(bytes.shape(), {levels.shape()[1]})), 0),
          -pick(sum(scaled, {1}), 1, 0),
          pick(sum(dy * centred, {1}), 1, 0)};
}

void Dequantize::evaluate(const Evaluation& op) const {
  const int64_t codes = op.in[1].shape()[1], width = op.out[0].shape()[1];
  for (int64_t i = 0; i < op.out[0].size(); ++i) {
    const double level = op.in[1].real(op.in[0].integer(i / codes) * codes + i % codes);
    op.out[0].set_real(i, (level - op.in[2].real(i / width)) * op.in[3].real(i / width));
  }
}

}  // namespace taut
