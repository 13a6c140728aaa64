#include "ops/softmax.hpp"

#include "cuda/kernels.hpp"

namespace taut::cuda {
namespace {

void build_forward(const Softmax& op, KernelBuilder& builder) {
  const Array x = builder.operand(0), y = builder.result_like(0, x);
  builder.kernel.in_place = {{0, 0}};
  Code code(op.name());
  Lines lines(code, x.shape, {op.axis}, {x.strides, y.strides});
  const Text total = lines.total(fmt::format("LogSumExp<Wide<{}>>", x.dtype),
                                 [&](const Texts& at) { return code.load(x, at[0]); });
  const Text is_guarded = op.guard == Softmax::Guard::none     ? "false"
                          : op.guard == Softmax::Guard::masked ? total + ".largest == -infinity()"
                                                               : "!" + total + ".is_finite()";
  lines.for_each([&](const Texts& at) {
    code.store(y, at[1],
               code.let("{} ? 0 : {}.share_of({})", is_guarded, total, code.load(x, at[0])));
  });
  builder.add(code);
}

void build_gradient(const SoftmaxGradient& op, KernelBuilder& builder) {
  const Array y = builder.operand(0), dy = builder.operand(1), dx = builder.result_like(0, y);
  builder.kernel.in_place = {{0, 1}, {0, 0}};
  Code code(SoftmaxGradient::name);
  Lines lines(code, y.shape, {op.axis}, strides_of({y, dy, dx}));
  const Text total = lines.total("Sums<f64, 2>", [&](const Texts& at) {
    return fmt::format("{0} * {1}, f64({1} != 0)", code.load(y, at[0]), code.load(dy, at[1]));
  });
  lines.for_each([&](const Texts& at) {
    code.store(dx, at[2],
               code.let("{0}.of[1] == 0 ? 0 : {1} * ({2} - Wide<{3}>({0}.of[0]))", total,
                        code.load(y, at[0]), code.load(dy, at[1]), y.dtype));
  });
  builder.add(code);
}

}  // namespace

bool build_softmax(const Node& node, KernelBuilder& builder) {
  if (const auto* op = node.op.as<Softmax>()) return build_forward(*op, builder), true;
  if (const auto* op = node.op.as<SoftmaxGradient>()) return build_gradient(*op, builder), true;
  return false;
}

}  // namespace taut::cuda
