// Kernels in which a thread goes through a whole line.

#include "cuda/kernels.hpp"
#include "ops/cumulative.hpp"
#include "ops/selection.hpp"
#include "ops/shape.hpp"

namespace taut::cuda {
namespace {

/// Writes start() for each line, and then body(each array's offset) for its elements in turn.
void for_each_in_turn(Code& code, const Arrays& arrays, int axis,
                      const std::function<void()>& start,
                      const std::function<void(const Texts&)>& body) {
  const Shape& shape = arrays[0].shape;
  for_each_element(code, with_size(shape, axis, 1), {}, strides_of(arrays),
                   [&](const Texts&, Texts at) {
                     start();
                     code.open("for (Index j = 0; j < {}; ++j)", code.number(shape[axis]));
                     for (size_t i = 0; i < at.size(); ++i)
                       at[i] = code.let("{} + j * {}", at[i], code.number(arrays[i].strides[axis]));
                     body(at);
                     code.close();
                   });
}

void build_cumulative(const Cumulative& op, KernelBuilder& builder) {
  const Array x = builder.operand(0), y = builder.result_like(0, x);
  const char* const accumulator = op.kind == Reduction::sum       ? "Sums"
                                  : op.kind == Reduction::product ? "Product"
                                                                  : "LogSumExp";
  Code code(op.name());
  code.include("accumulators");
  for_each_in_turn(
      code, {y, x}, op.axis,
      [&] { code.line("auto total = {}<{}>::none();", accumulator, sum_type(x.dtype)); },
      [&](const Texts& at) {
        code.line("total.add({{{}({})}});", sum_type(x.dtype), code.load(x, at[1]));
        code.store(y, at[0], "total.value()");
      });
  builder.add(code);
}

void build_backward_recurrence(const BackwardRecurrence& op, KernelBuilder& builder) {
  Arrays arrays = {builder.result_like(0, builder.operand(0)), builder.operand(0),
                   builder.operand(1)};
  for (Array& each : arrays) {
    each.place = each.slice(op.axis, each.shape[op.axis] - 1, 1).place;
    each.strides[op.axis] *= -1;
  }
  Code code(BackwardRecurrence::name);
  for_each_in_turn(
      code, arrays, op.axis, [&] { code.line("f64 carried = 0;"); },
      [&](const Texts& at) {
        const Text y = code.let("{} + carried", code.load(arrays[1], at[1]));
        code.store(arrays[0], at[0], y);
        code.line("carried = {} * {};", y, code.load(arrays[2], at[2]));
      });
  builder.add(code);
}

/// Each element counts those that come before it, and stops at k.
void build_top_indices(const TopIndices& op, KernelBuilder& builder) {
  const Array x = builder.operand(0), y = builder.result_like(0, x);
  const std::vector strides = {x.strides, with_size(x.strides, op.axis, 0),
                               with_size(y.strides, op.axis, 0), along(x.rank(), op.axis)};
  Code code(TopIndices::name);
  code.include("accumulators");
  for_each_element(code, x.shape, {}, strides, [&](const Texts&, const Texts& at) {
    const Text own = code.let("{}", code.load(x, at[0])), wanted = code.number(op.k);
    code.line("Index place = 0;");
    code.open("for (Index j = 0; j < {} && place < {}; ++j)", code.number(x.shape[op.axis]),
              wanted);
    const Text other =
        code.let("{}", code.load(x, at[1] + " + j * " + code.number(x.strides[op.axis])));
    code.line("place += exceeds({0}, {1}) || (j < {2} && !exceeds({1}, {0}));",
              op.largest ? other : own, op.largest ? own : other, at[3]);
    code.close();
    code.open("if (place < {})", wanted);
    code.store(y, at[2] + " + place * " + code.number(y.strides[op.axis]), at[3]);
    code.close();
  });
  builder.add(code);
}

}  // namespace

bool build_scan(const Node& node, KernelBuilder& builder) {
  if (const auto* op = node.op.as<Cumulative>()) return build_cumulative(*op, builder), true;
  if (const auto* op = node.op.as<TopIndices>()) return build_top_indices(*op, builder), true;
  const auto* op = node.op.as<BackwardRecurrence>();
  if (op) build_backward_recurrence(*op, builder);
  return op != nullptr;
}

}  // namespace taut::cuda
