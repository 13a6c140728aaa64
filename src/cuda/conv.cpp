#include "ops/conv.hpp"

#include <algorithm>
#include <array>

#include "cuda/kernels.hpp"
#include "cuda/windows.hpp"
#include "ops/shape.hpp"

namespace taut::cuda {
namespace {

using Result = Convolution::Result;

constexpr int64_t most_workspace_bytes = 256 << 20;

/// The three tensors of a convolution, in the order of Result.
using Tensors = std::array<Array, 3>;

bool add_library_convolution(const Conv& op, Result result, Tensors tensors,
                             KernelBuilder& builder) {
  const auto& [x, w, y] = tensors;
  const auto& [gpu, allows_tf32, limit] = builder.setting();
  const auto is_empty = [](const Array& each) { return each.size() == 0; };
  Array& target = tensors[static_cast<size_t>(result)];
  if (target.dtype != DType::f32 || x.rank() > 5 || std::ranges::any_of(tensors, is_empty))
    return false;
  // cuDNN wants at least two spatial axes, and a first one of size 1 changes no layout.
  const auto planar = [&](const Ints& list, int axis, int64_t filler) {
    return x.rank() == 3 ? with_axis(list, axis, filler) : list;
  };
  const Window& window = op.window;
  Convolution problem = {result,
                         (result == Result::x ? w : x).dtype,
                         planar(x.shape, 2, 1),
                         planar(w.shape, 2, 1),
                         planar(y.shape, 2, 1),
                         planar(window.strides, 0, 1),
                         planar(window.dilations, 0, 1),
                         planar(window.pads_before, 0, 0),
                         planar(window.pads_after, 0, 0),
                         allows_tf32};
  const auto plan = [&, &gpu = gpu, limit = limit] {
    const std::optional<Routine> within = gpu.plan(problem, std::min(limit, most_workspace_bytes));
    return within ? within : gpu.plan(problem, INT64_MAX);
  };
  std::optional<Routine> routine = plan();
  if (!routine && problem.dtype != DType::f32) {
    // Few of cuDNN's engines give an f32 for 16-bit operands, but TF32 holds those exactly.
    problem.dtype = DType::f32, problem.allows_tf32 = true;
    routine = plan();
  }
  if (!routine) return false;
  for (Array& each : tensors) {
    if (&each == &target || each.dtype == problem.dtype) continue;
    const Array wide = builder.scratch(DType::f32, each.shape, each.strides);
    builder.copy(std::exchange(each, wide), wide);
  }
  builder.kernel.operand_alignment = dnn_alignment;
  builder.add(std::move(*routine), {x, w, y});
  return true;
}

/// Adds up the products for one element of the result, whose coordinates are `at`.
void add_up_products(Code& code, const Conv& op, Result result, const Tensors& tensors,
                     const Texts& at) {
  const Array &x = tensors[0], &w = tensors[1], &y = tensors[2];
  const Text inputs = code.number(w.shape[1]), outputs = code.number(w.shape[0] / op.groups);
  const auto add = [&](const Array& a, const Text& in_a, const Array& b, const Text& in_b) {
    code.line("total += f64({}) * {};", code.load(a, in_a), code.load(b, in_b));
  };
  if (result == Result::y) {
    code.open("for (Index j = 0; j < {}; ++j)", inputs);
    const Text channel = code.let("{} / {} * {} + j", at[1], outputs, inputs);
    for_each_input(code, op.window, x.shape, spatial_part(at),
                   [&](const Texts& tap, const Texts& element) {
                     add(x, offset_in(code, x, at[0], channel, element), w,
                         offset_in(code, w, at[1], "j", tap));
                   });
  } else if (result == Result::x) {
    code.open("for (Index j = 0; j < {}; ++j)", outputs);
    const Text channel = code.let("{} / {} * {} + j", at[1], inputs, outputs),
               own = code.let("{} % {}", at[1], inputs);
    for_each_position(code, op.window, y.shape, spatial_part(at),
                      [&](const Texts& tap, const Texts& position) {
                        add(y, offset_in(code, y, at[0], channel, position), w,
                            offset_in(code, w, channel, own, tap));
                      });
  } else {
    const Shape positions = with_size(y.shape, 1, 1);
    code.open("for (Index j = 0; j < {}; ++j)", code.number(element_count(positions)));
    const Texts position = code.coordinates("j", positions);
    Texts element;
    for (int axis = 2; axis < x.rank(); ++axis) {
      element.push_back(code.let("i64({}) * {} + i64({}) * {} - {}", position[axis],
                                 op.window.strides[axis - 2], at[axis],
                                 op.window.dilations[axis - 2], op.window.pads_before[axis - 2]));
      code.line("if ({0} < 0 || {0} >= {1}) continue;", element.back(), code.number(x.shape[axis]));
    }
    const Text channel = code.let("{} / {} * {} + {}", at[0], outputs, inputs, at[1]);
    add(x, offset_in(code, x, position[0], channel, element), y,
        offset_in(code, y, position[0], at[0], spatial_part(position)));
  }
  code.close();
}

void build(const Conv& op, Result result, const Node& node, KernelBuilder& builder) {
  const Array first = builder.operand(0, channels_last_strides(node.operands[0].shape()));
  const Array second = builder.operand(1, channels_last_strides(node.operands[1].shape()));
  const Array target = builder.result(0, channels_last_strides(node.types[0].shape));
  const Tensors tensors = result == Result::y   ? Tensors{first, second, target}
                          : result == Result::x ? Tensors{target, second, first}
                                                : Tensors{first, target, second};
  builder.kernel.flops = 2 * tensors[2].size() * element_count(part_of(tensors[1].shape, 1));
  if (add_library_convolution(op, result, tensors, builder)) return;
  builder.kernel.is_reference = true;
  Code code(unmixed(node.op).name());
  for_each_coordinates(code, target, [&](const Text& offset, const Texts& at) {
    code.line("f64 total = 0;");
    add_up_products(code, op, result, tensors, at);
    code.store(target, offset, "total");
  });
  builder.add(code);
}

}  // namespace

bool build_convolution(const Node& node, KernelBuilder& builder) {
  const Op op = unmixed(node.op);
  if (const auto* own = op.as<Conv>()) return build(*own, Result::y, node, builder), true;
  if (const auto* own = op.as<ConvInputGradient>())
    return build(own->conv, Result::x, node, builder), true;
  if (const auto* own = op.as<ConvWeightGradient>())
    return build(own->conv, Result::w, node, builder), true;
  return false;
}

}  // namespace taut::cuda
