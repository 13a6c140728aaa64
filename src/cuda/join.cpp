// Kernels that place their operands inside a larger result.

#include "cuda/kernels.hpp"
#include "ops/control_flow.hpp"
#include "ops/shape.hpp"

namespace taut::cuda {
namespace {

void build_concat(const Concat& op, KernelBuilder& builder) {
  const Array y = builder.result_like(0, builder.operand(0));
  for (int64_t first = 0; const Array& x : builder.operands()) {
    builder.copy(x, y.slice(op.axis, first, x.shape[op.axis]));
    first += x.shape[op.axis];
  }
}

void build_pad(const Pad& op, KernelBuilder& builder) {
  const Array x = builder.operand(0), y = builder.result_like(0, x);
  builder.zero(y);
  if (x.size() > 0) builder.copy(x, *y.view(Op(Slice{op.box, x.shape})));
}

void build_set_row(KernelBuilder& builder) {
  const Array row = builder.operand(2).as_bits(), y = builder.result().as_bits();
  builder.kernel.in_place = {{0, 0}};
  builder.copy(builder.operand(0).as_bits(), y);
  Code code(SetRow::name);
  const Text start =
      code.let("{} * {}", code.load(builder.operand(1), "0"), code.number(y.strides[0]));
  for_each_element(
      code, row.shape, {row}, {y.pick(0).strides},
      [&](const Texts& x, const Texts& at) { code.store(y, start + " + " + at[0], x[0]); });
  builder.add(code);
}

}  // namespace

bool build_join(const Node& node, KernelBuilder& builder) {
  if (const auto* op = node.op.as<Concat>()) return build_concat(*op, builder), true;
  if (const auto* op = node.op.as<Pad>()) return build_pad(*op, builder), true;
  if (node.op.as<SetRow>()) return build_set_row(builder), true;
  return false;
}

}  // namespace taut::cuda
