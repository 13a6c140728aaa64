#include "ops/reduce.hpp"

#include "cuda/kernels.hpp"

namespace taut::cuda {
namespace {

Text accumulator_for(Reduction kind, DType dtype) {
  switch (kind) {
    case Reduction::sum: return fmt::format("Sums<{}>", sum_type(dtype));
    case Reduction::product: return fmt::format("Product<{}>", sum_type(dtype));
    case Reduction::log_sum_exp: return fmt::format("LogSumExp<Wide<{}>>", dtype);
    case Reduction::max:
    case Reduction::min: break;
  }
  return fmt::format("Extreme<{}, {}>", dtype, kind == Reduction::max);
}

}  // namespace

bool build_reduction(const Node& node, KernelBuilder& builder) {
  const auto* op = node.op.as<Reduce>();
  const auto* arg_max = node.op.as<ArgMax>();
  if (!op && !arg_max) return false;
  const Array x = builder.operand(0), y = builder.result_like(0, x);
  Reducer reducer = {.name = node.op.name(),
                     .finish = [&](Code& code, const Text& total, const Texts& at) {
                       code.store(y, at[1], total + ".value()");
                     }};
  if (arg_max) {
    reducer.accumulator = fmt::format("FirstLargest<{}>", x.dtype);
    reducer.term = [&](Code& code, const Texts& at) { return code.load(x, at[0]) + ", " + at[2]; };
    reduce(builder, x.shape, {arg_max->axis},
           {x.strides, y.strides, along(x.rank(), arg_max->axis)}, reducer);
    return true;
  }
  reducer.accumulator = accumulator_for(op->kind, x.dtype);
  reducer.term = [&](Code& code, const Texts& at) {
    const bool adds_up = op->kind == Reduction::sum || op->kind == Reduction::product;
    return adds_up ? fmt::format("{}({})", sum_type(x.dtype), code.load(x, at[0]))
                   : code.load(x, at[0]);
  };
  reduce(builder, x.shape, op->axes, {x.strides, y.strides}, reducer);
  return true;
}

}  // namespace taut::cuda
