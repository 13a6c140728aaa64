// Constants, shapes, and ops that rearrange a whole tensor.

#include <algorithm>
#include <cmath>

#include "import/lowerings/common.hpp"
#include "import/preparation/pytorch.hpp"
#include "import/sequence.hpp"
#include "ops/markers.hpp"

namespace taut {
namespace {

Tensor constant_value(const OnnxNode& node) {
  if (const auto* value = node.find_attribute<onnx::Initializer>("value")) return value->tensor();
  if (const auto* value = node.find_attribute<int64_t>("value_int")) return {Shape(), Ints{*value}};
  if (const auto* value = node.find_attribute<float>("value_float")) {
    return scalar_tensor(DType::f32, *value);
  }
  if (const auto* list = node.find_attribute<Ints>("value_ints")) {
    return {{std::ssize(*list)}, *list};
  }
  if (const auto* list = node.find_attribute<std::vector<float>>("value_floats")) {
    return {{std::ssize(*list)}, *list};
  }
  node.require_all_read();  // Refuses strings and sparse tensors by name.
  fail("it has no value");
}

Values lower_constant(const OnnxNode& node) {
  return {constant(node.graph(), constant_value(node))};
}

/// An input that lists sizes.
Shape sizes(const OnnxNode& node, size_t index) {
  Shape shape = node.ints(index);
  require(std::ranges::none_of(shape, [](int64_t size) { return size < 0; }),
          "input {} must not be negative, but is {}", index, to_string(shape));
  return shape;
}

Values lower_constant_of_shape(const OnnxNode& node) {
  const auto* given = node.find_attribute<onnx::Initializer>("value");
  const Tensor value = given ? given->tensor() : scalar_tensor(DType::f32, 0);
  require(value.size() == 1, "the value must have one element, but is {}", type_of(value));
  return {broadcast_to(constant(node.graph(), value.reshaped({})), sizes(node, 0))};
}

/// start, start + delta, ... up to but excluding limit. Number is int64_t or double.
template <class Number>
Tensor range(Number start, Number limit, Number delta) {
  // A long double holds the difference of any two 64-bit integers.
  const long double steps = std::ceil((static_cast<long double>(limit) - start) / delta);
  require(std::isfinite(steps), "there is no range from {} to {} in steps of {}", start, limit,
          delta);
  std::vector<Number> values(table_size({static_cast<int64_t>(std::clamp(steps, 0.0L, 0x1p62L))}));
  // The distance from the start may overflow though the element does not.
  using Wrapping = std::conditional_t<std::is_integral_v<Number>, uint64_t, Number>;
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = static_cast<Number>(start + static_cast<Wrapping>(i) * delta);
  return {{std::ssize(values)}, values};
}

Values lower_range(const OnnxNode& node) {
  node.ignore("stash_type");  // The elements are computed in f64.
  const auto argument = [&](size_t index) {
    require_same_dtype(node.input(0).type(), node.input(index).type());
    return node.evaluate(node.scalar(index));
  };
  const Tensor start = argument(0), limit = argument(1), delta = argument(2);
  const Tensor values = is_float(start.dtype())
                            ? range(start.item(), limit.item(), delta.item())
                            : range(to_ints(start)[0], to_ints(limit)[0], to_ints(delta)[0]);
  return {constant(node.graph(), cast(values, start.dtype()))};
}

Values lower_shape(const OnnxNode& node) {
  const Value x = node.input(0);
  const auto place = [&](int64_t axis) {
    return x.shape().begin() + std::clamp<int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank());
  };
  const auto start = place(node.attribute("start", 0)),
             end = place(node.attribute("end", x.rank()));
  return {constant_list(node.graph(), {start, std::max(start, end)})};
}

Values lower_size(const OnnxNode& node) {
  return {index_constant(node.graph(), node.input(0).size())};
}

Values lower_eye_like(const OnnxNode& node) {
  const Value x = node.input(0, {.rank = 2});
  const Value row = unsqueeze(iota(node.graph(), x.shape()[0]), 1),
              column = iota(node.graph(), x.shape()[1]);
  return {cast(equal(row + real(node.attribute("k", 0)), column), node.dtype("dtype", x.dtype()))};
}

/// An index outside the depth switches nothing on.
Values lower_one_hot(const OnnxNode& node) {
  Value indices = cast(node.input(0), DType::i64);
  const int64_t depth = node.integer(1);
  const Value values = node.input(2, {.rank = 1});
  require(depth >= 0 && values.size() == 2, "it needs two values, and a depth of 0 or more");
  const int axis = resolve_axis(node.attribute("axis", -1), indices.rank() + 1);
  if (node.opset() >= 11) indices = select(less(indices, 0), indices + real(depth), indices);
  const Value wanted = unsqueeze(cast(indices, counting_type(depth)), axis);
  const Value is_on =
      equal(wanted, along_axis(iota(node.graph(), depth, wanted.dtype()), wanted, axis));
  return {select(is_on, pick(values, 0, 1), pick(values, 0, 0))};
}

Values lower_identity(const OnnxNode& node) {
  const Value x = node.value(0);
  return {is_detach(node.proto()) && is_tensor(x) && is_float(x.dtype())
              ? stop_gradient(node.body().capture(x))
              : x};
}

/// A size of 0 is that of the input, unless allowzero=1; one size of -1 takes what is left.
Values reshape_to(const OnnxNode& node, const Ints& target) {
  const Value x = node.input(0);
  const bool copies_zeros = !node.attribute("allowzero", false);
  Shape shape = target;
  int64_t* open = nullptr;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    int64_t& size = shape[axis];
    if (size == 0 && copies_zeros) {
      require_axis(x.type(), axis);
      size = x.shape()[axis];
    } else if (size < 0) {
      require(size == -1 && !open, "{} is not a valid shape", to_string(target));
      open = &size;
      size = 1;
    }
  }
  if (open) {
    const int64_t known = element_count(shape);
    require(known > 0 && x.size() % known == 0,
            "{} has {} elements, which do not fill the shape {}", x.type(), x.size(),
            to_string(target));
    *open = x.size() / known;
  }
  return {reshape(x, shape)};
}

Values lower_reshape(const OnnxNode& node) { return reshape_to(node, node.ints(1)); }

Values lower_reshape_by_attribute(const OnnxNode& node) {
  return reshape_to(node, node.attribute<Ints>("shape"));
}

Values lower_flatten(const OnnxNode& node) {
  const Value x = node.input(0);
  const int64_t axis = node.attribute("axis", 1);
  return {flatten(x, axis == x.rank() ? x.rank() : resolve_axis(axis, x.rank()))};
}

Values lower_squeeze(const OnnxNode& node) {
  const Value x = node.input(0);
  const std::optional<Ints> axes = node.find_list("axes", 1, 13);
  Shape shape = x.shape();
  constexpr int64_t dropped = -1;
  for (const int64_t axis : resolve_axes(axes.value_or(Ints{}), x.rank())) {
    require(shape[axis] == 1, "axis {} of {} does not have size 1", axis, x.type());
    shape[axis] = dropped;
  }
  std::erase(shape, axes ? dropped : 1);
  return {reshape(x, shape)};
}

Values lower_unsqueeze(const OnnxNode& node) {
  const Value x = node.input(0);
  Ints axes = node.list("axes", 1, 13);
  axes = resolve_axes(axes, x.rank() + static_cast<int>(axes.size()));
  std::ranges::sort(axes);
  Shape shape = x.shape();
  for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return {reshape(x, shape)};
}

Values lower_transpose(const OnnxNode& node) {
  const Value x = node.input(0);
  const Ints axes = indices_up_to(x.rank());
  return {transpose(x, node.attribute("perm", Ints(axes.rbegin(), axes.rend())))};
}

Values lower_expand(const OnnxNode& node) {
  const Value x = node.input(0);
  return {broadcast_to(x, broadcast_shapes(x.shape(), sizes(node, 1)))};
}

/// Broadcasts along a new axis in front of each old one, and then merges each pair.
Values lower_tile(const OnnxNode& node) {
  const Value x = node.input(0);
  const Ints repeats = sizes(node, 1);
  require(std::ssize(repeats) == x.rank(), "{} needs {} repeats, not {}", x.type(), x.rank(),
          to_string(repeats));
  Shape once, repeated, merged;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t size = x.shape()[axis];
    once.insert(once.end(), {1, size});
    repeated.insert(repeated.end(), {repeats[axis], size});
    merged.push_back(element_count({repeats[axis], size}));
  }
  return {reshape(broadcast_to(reshape(x, once), repeated), merged)};
}

int64_t block_size(const OnnxNode& node) {
  const auto block = node.attribute<int64_t>("blocksize");
  require(0 < block && block <= INT16_MAX, "the blocksize {} is out of range", block);
  return block;
}

bool has_blocks_outermost(const OnnxNode& node) {
  return node.choice("mode", {"DCR", "CRD"}) == "DCR";
}

Values lower_depth_to_space(const OnnxNode& node) {
  const Value x = node.input(0, {.rank = 4});
  const int64_t b = block_size(node);
  const int64_t n = x.shape()[0], c = x.shape()[1] / (b * b), h = x.shape()[2], w = x.shape()[3];
  const Value blocks = has_blocks_outermost(node)
                           ? transpose(reshape(x, {n, b, b, c, h, w}), {0, 3, 4, 1, 5, 2})
                           : transpose(reshape(x, {n, c, b, b, h, w}), {0, 1, 4, 2, 5, 3});
  return {reshape(blocks, {n, c, h * b, w * b})};
}

Values lower_space_to_depth(const OnnxNode& node) {
  const Value x = node.input(0, {.rank = 4});
  const int64_t b = block_size(node);
  const int64_t n = x.shape()[0], c = x.shape()[1], h = x.shape()[2] / b, w = x.shape()[3] / b;
  const Ints order = has_blocks_outermost(node) ? Ints{0, 3, 5, 1, 2, 4} : Ints{0, 1, 3, 5, 2, 4};
  const Value blocks = transpose(reshape(x, {n, c, h, b, w, b}), order);
  return {reshape(blocks, {n, c * b * b, h, w})};
}

/// Zeros also serve where any values would do. PopART's own "data_type" is refused, since its
/// numbers differ between releases.
Values lower_init(const OnnxNode& node) {
  node.ignore("init_type");
  const TensorType type = {node.dtype("dtype", DType::f32), node.attribute<Ints>("shape")};
  element_count(type.shape);  // Refuses a negative size.
  return {full(node.graph(), type, 0)};
}

constexpr Lowering rows[] = {
    {.op = "Constant", .since_opset = 1, .lower = lower_constant},
    {.op = "ConstantOfShape", .since_opset = 9, .lower = lower_constant_of_shape},
    {.op = "DepthToSpace", .since_opset = 1, .lower = lower_depth_to_space},
    {.op = "Expand", .since_opset = 8, .lower = lower_expand},
    {.op = "EyeLike", .since_opset = 9, .lower = lower_eye_like, .learnable_inputs = 0},
    {.op = "Flatten", .since_opset = 1, .lower = lower_flatten},
    {.op = "Identity", .since_opset = 1, .lower = lower_identity},
    {.op = "OneHot", .since_opset = 9, .lower = lower_one_hot, .learnable_inputs = 0},
    {.op = "Range", .since_opset = 11, .lower = lower_range, .learnable_inputs = 0},
    {.op = "Reshape", .since_opset = 5, .lower = lower_reshape},
    {.op = "Shape", .since_opset = 1, .lower = lower_shape, .learnable_inputs = 0},
    {.op = "Size", .since_opset = 1, .lower = lower_size, .learnable_inputs = 0},
    {.op = "SpaceToDepth", .since_opset = 1, .lower = lower_space_to_depth},
    {.op = "Squeeze", .since_opset = 1, .lower = lower_squeeze},
    {.op = "Tile", .since_opset = 6, .lower = lower_tile},
    {.op = "Transpose", .since_opset = 1, .lower = lower_transpose},
    {.op = "Unsqueeze", .since_opset = 1, .lower = lower_unsqueeze},
    {.op = "ai.graphcore.DepthToSpace", .since_opset = 0, .lower = lower_depth_to_space},
    {.op = "ai.graphcore.Init", .since_opset = 0, .lower = lower_init},
    {.op = "ai.graphcore.Nop", .since_opset = 0, .lower = lower_identity},
    {.op = "ai.graphcore.Reshape", .since_opset = 0, .lower = lower_reshape_by_attribute},
};

}  // namespace

constinit const Lowerings shape_ops = rows;

}  // namespace taut
