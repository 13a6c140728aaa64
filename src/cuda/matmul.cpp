#include "ops/matmul.hpp"

#include <algorithm>

#include "cuda/kernels.hpp"
#include "ops/regions.hpp"
#include "ops/shape.hpp"

namespace taut::cuda {
namespace {

// NVIDIA recommends this much for cuBLASLt on its largest GPUs.
constexpr int64_t most_workspace_bytes = 32 << 20;

int64_t batch_of(const Array& x) { return element_count(part_of(x.shape, 0, x.rank() - 2)); }

/// Returns nothing unless BLAS can describe the layout.
std::optional<Gemm::Matrix> describe(const Array& x) {
  const int64_t rows = x.shape.end()[-2], columns = x.shape.back();
  const std::optional<Array> stack = x.view(Op(Reshape{{batch_of(x), rows, columns}}));
  if (!stack || x.size() == 0) return std::nullopt;
  const int64_t batch_stride = batch_of(x) > 1 ? stack->strides[0] : 0;
  for (const bool is_transposed : {false, true}) {
    const int inner = is_transposed ? 2 : 1, outer = 3 - inner;
    const Shape& shape = stack->shape;
    const int64_t leading = shape[outer] > 1 ? stack->strides[outer] : shape[inner];
    if ((shape[inner] == 1 || stack->strides[inner] == 1) && leading >= shape[inner] &&
        batch_stride >= 0 && std::max({leading, shape[outer], shape[0]}) <= INT32_MAX)
      return Gemm::Matrix{is_transposed, leading, batch_stride};
  }
  return std::nullopt;
}

bool add_library_product(KernelBuilder& builder, const Array& a, const Array& b, const Array& y,
                         bool accumulates) {
  const auto left = describe(a), right = describe(b), result = describe(y);
  if (!left || !right || !result || !is_float(a.dtype) ||
      (y.dtype != DType::f32 && y.dtype != DType::f64))
    return false;
  if (result->is_transposed)
    return add_library_product(builder, b.transposed(), a.transposed(), y.transposed(),
                               accumulates);
  const auto& [gpu, allows_tf32, limit] = builder.setting();
  const Gemm problem = {a.dtype, batch_of(y), y.shape.end()[-2], y.shape.back(), a.shape.back(),
                        *left,   *right,      *result,           accumulates,    allows_tf32};
  std::optional<Routine> routine = gpu.plan(problem, std::min(limit, most_workspace_bytes));
  if (routine) builder.add(std::move(*routine), {a, b, y});
  return routine.has_value();
}

}  // namespace

void add_product(KernelBuilder& builder, const Array& a, const Array& b, const Array& y,
                 bool accumulates) {
  const int last = y.rank() - 1;
  builder.kernel.flops += 2 * y.size() * a.shape[last];
  if (add_library_product(builder, a, b, y, accumulates)) return;
  // This is for integers, and for whatever cuBLASLt declines.
  builder.kernel.is_reference = true;
  Code code(MatMul::name);
  const std::vector strides = {y.strides, with_size(a.strides, last, 0),
                               with_size(b.strides, last - 1, 0)};
  for_each_element(code, y.shape, {}, strides, [&](const Texts&, const Texts& at) {
    const DType type = sum_type(y.dtype);
    code.line("{} total = {};", type, accumulates ? code.load(y, at[0]) : "0");
    code.open("for (Index j = 0; j < {}; ++j)", code.number(a.shape[last]));
    code.line("total = op_add(total, op_mul<{}>({}, {}));", type,
              code.load(a, at[1] + " + j * " + code.number(a.strides[last])),
              code.load(b, at[2] + " + j * " + code.number(b.strides[last - 1])));
    code.close();
    code.store(y, at[0], "total");
  });
  builder.add(code);
}

Array matrix_operand(KernelBuilder& builder, size_t index) {
  const Array x = builder.operand(index);
  return describe(x) ? x : builder.row_major_operand(index);
}

Op unmixed(const Op& op) { return op.as<Mixed>() ? only_node(op.as<Mixed>()->body).op : op; }

bool build_matmul(const Node& node, KernelBuilder& builder) {
  if (!unmixed(node.op).as<MatMul>()) return false;
  add_product(builder, matrix_operand(builder, 0), matrix_operand(builder, 1), builder.result());
  return true;
}

}  // namespace taut::cuda
