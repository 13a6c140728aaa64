#include "ops/shape.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "ops/reduce.hpp"
#include "ops/rules.hpp"

namespace taut {
namespace {

void read_strided(const Evaluation& op, const Ints& strides, int64_t offset = 0) {
  // Folded tables and masks are mostly made by views, so a copy of a known size pays here.
  const auto copy = [&]<class Element>(Element) {
    for_each_offset(
        op.out[0].shape(), strides, offset,
        [to = op.out[0].mutable_address(), from = op.in[0].address()](int64_t i, int64_t at) {
          std::memcpy(to + i * sizeof(Element), from + at * int64_t{sizeof(Element)},
                      sizeof(Element));
        });
  };
  switch (size_of(op.in[0].dtype())) {
    case 1: return copy(uint8_t{});
    case 2: return copy(uint16_t{});
    case 4: return copy(uint32_t{});
    default: return copy(uint64_t{});
  }
}

/// A shape for a message, which costs nothing unless that is written.
auto listed(const Ints& values) { return fmt::join(values, ","); }

void require_inside(const Box& box, const Shape& part, const Shape& whole) {
  const size_t rank = whole.size();
  require(box.starts.size() == rank && box.steps.size() == rank && part.size() == rank,
          "a slice of [{}] needs {} starts, steps and sizes", listed(whole), rank);
  for (const Shape& shape : {part, whole}) element_count(shape);  // Refuses absurd sizes.
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t start = box.starts[axis], step = box.steps[axis], size = whole[axis];
    const bool inside = 0 <= start && start < size && step != 0 &&
                        part[axis] - 1 <= (step > 0 ? size - 1 - start : -start) / step;
    require(part[axis] == 0 || inside, "{} elements from {} in steps of {} leave axis {} of [{}]",
            part[axis], start, step, axis, listed(whole));
  }
}

bool covers_all(const Box& box, const Shape& part, const Shape& whole) {
  return part == whole && box.starts == Ints(whole.size(), 0) && box.steps == Ints(whole.size(), 1);
}

}  // namespace

TensorType Reshape::infer(const TensorType& x) const {
  require(element_count(shape) == x.size(), "{} has {} elements, which do not fill the shape [{}]",
          x, x.size(), listed(shape));
  return {x.dtype, shape};
}

Op Reshape::inverse(const TensorType& x) const { return Op(Reshape{x.shape}); }

Gradients Reshape::gradient(const Backward& op) const {
  return {reshape(op.output_gradient(), op.input().shape())};
}

void Reshape::evaluate(const Evaluation& op) const { copy_elements(op.in[0], op.out[0]); }

TensorType Transpose::infer(const TensorType& x) const {
  const Ints axes = indices_up_to(x.rank());
  require(std::is_permutation(perm.begin(), perm.end(), axes.begin(), axes.end()),
          "[{}] is not an order of the axes of {}", listed(perm), x);
  return {x.dtype, permute(x.shape, perm)};
}

Op Transpose::inverse(const TensorType&) const { return Op(Transpose{inverse_permutation(perm)}); }

Gradients Transpose::gradient(const Backward& op) const {
  return {transpose(op.output_gradient(), inverse_permutation(perm))};
}

void Transpose::evaluate(const Evaluation& op) const {
  read_strided(op, permute(row_major_strides(op.in[0].shape()), perm));
}

TensorType Broadcast::infer(const TensorType& x) const {
  const auto stretches = [](int64_t from, int64_t to) { return from == 1 || from == to; };
  require(x.shape.size() <= shape.size() &&
              std::equal(x.shape.rbegin(), x.shape.rend(), shape.rbegin(), stretches),
          "{} cannot be broadcast to [{}]", x, listed(shape));
  return {x.dtype, shape};
}

Gradients Broadcast::gradient(const Backward& op) const {
  return {sum_to(op.output_gradient(), op.input().shape())};
}

Ints Broadcast::strides(const Shape& operand, const Ints& operand_strides) const {
  Ints result(shape.size() - operand.size(), 0);
  for (size_t axis = 0; axis < operand.size(); ++axis) {
    result.push_back(operand[axis] == 1 ? 0 : operand_strides[axis]);
  }
  return result;
}

void Broadcast::evaluate(const Evaluation& op) const {
  read_strided(op, strides(op.in[0].shape(), row_major_strides(op.in[0].shape())));
}

int64_t Box::offset(const Ints& whole_strides) const {
  int64_t offset = 0;
  for (size_t axis = 0; axis < starts.size(); ++axis) offset += starts[axis] * whole_strides[axis];
  return offset;
}

Ints Box::strides(const Ints& whole_strides) const {
  Ints strides = whole_strides;
  for (size_t axis = 0; axis < steps.size(); ++axis) strides[axis] *= steps[axis];
  return strides;
}

TensorType Slice::infer(const TensorType& x) const {
  require_inside(box, shape, x.shape);
  return {x.dtype, shape};
}

Gradients Slice::gradient(const Backward& op) const {
  return {pad(op.output_gradient(), box, op.input().shape())};
}

void Slice::evaluate(const Evaluation& op) const {
  const Ints whole = row_major_strides(op.in[0].shape());
  read_strided(op, box.strides(whole), box.offset(whole));
}

TensorType Pad::infer(const TensorType& x) const {
  require_inside(box, x.shape, shape);
  return {x.dtype, shape};
}

Gradients Pad::gradient(const Backward& op) const {
  return {slice(op.output_gradient(), box, op.input().shape())};
}

void Pad::evaluate(const Evaluation& op) const {
  const Out& y = op.out[0];
  const Ints whole = row_major_strides(shape);
  std::fill_n(y.mutable_address(), y.type->byte_size(), std::byte{0});
  for_each_offset(op.in[0].shape(), box.strides(whole), box.offset(whole),
                  [&](int64_t i, int64_t at) { y.set(at, op.in[0], i); });
}

TensorType Concat::infer(const Types& parts) const {
  require(!parts.empty(), "there is nothing to join");
  require_axis(parts[0], axis);
  TensorType result = parts[0];
  int64_t total = 0;
  for (const TensorType& part : parts) {
    if (part.rank() == result.rank()) result.shape[axis] = part.shape[axis];
    require(part == result, "{} and {} may differ only along axis {}", parts[0], part, axis);
    total += part.shape[axis];
  }
  result.shape[axis] = total;
  return result;
}

Gradients Concat::gradient(const Backward& op) const {
  Gradients gradients;
  int64_t start = 0;
  for (const Value part : op.inputs()) {
    gradients.push_back(slice_axis(op.output_gradient(), axis, start, part.shape()[axis]));
    start += part.shape()[axis];
  }
  return gradients;
}

void Concat::evaluate(const Evaluation& op) const {
  const Ints whole = row_major_strides(op.out[0].shape());
  int64_t offset = 0;
  for (const In& part : op.in) {
    for_each_offset(part.shape(), whole, offset,
                    [&](int64_t i, int64_t at) { op.out[0].set(at, part, i); });
    offset += part.shape()[axis] * whole[axis];
  }
}

Value under_views(Value x) {
  while (is_view(x.node().op)) x = x.operand(0);
  return x;
}

bool is_view(const Op& op) {
  return op.as<Reshape>() || op.as<Transpose>() || op.as<Broadcast>() || op.as<Slice>();
}

Value reshape(Value x, const Shape& shape) {
  return x.shape() == shape ? x : emit(Reshape{shape}, x);
}

Value transpose(Value x, const Ints& perm) {
  return perm == indices_up_to(x.rank()) ? x : emit(Transpose{perm}, x);
}

Value transpose_matrices(Value x) { return move_axis(x, x.rank() - 1, x.rank() - 2); }

Value move_axis(Value x, int from, int to) {
  require_axis(x.type(), from);
  require_axis(x.type(), to);
  Ints perm = indices_up_to(x.rank());
  perm.erase(perm.begin() + from);
  perm.insert(perm.begin() + to, from);
  return transpose(x, perm);
}

Value broadcast_to(Value x, const Shape& shape) {
  return x.shape() == shape ? x : emit(Broadcast{shape}, x);
}

Value slice(Value x, const Box& box, const Shape& shape) {
  return covers_all(box, shape, x.shape()) ? x : emit(Slice{box, shape}, x);
}

Value slice_axis(Value x, int axis, int64_t start, int64_t count) {
  require_axis(x.type(), axis);
  Box box = Box::from_origin(x.rank());
  box.starts[axis] = start;
  return slice(x, box, with_size(x.shape(), axis, count));
}

Value pick(Value x, int axis, int64_t index) {
  const Value entry = slice_axis(x, axis, index, 1);
  return reshape(entry, without_axis(x.shape(), axis));
}

Value flip(Value x, int axis) {
  if (x.size() == 0) return x;
  Box box = Box::from_origin(x.rank());
  box.starts[axis] = x.shape()[axis] - 1;
  box.steps[axis] = -1;
  return slice(x, box, x.shape());
}

Value unsqueeze(Value x, int axis) { return reshape(x, with_axis(x.shape(), axis, 1)); }

Value fit_axis(Value x, int axis, int64_t size, int64_t before) {
  Box box = Box::from_origin(x.rank());
  box.starts[axis] = before;
  const Shape shape = with_size(x.shape(), axis, size);
  return pad(slice_axis(x, axis, 0, std::min(x.shape()[axis], size - before)), box, shape);
}

Value pad(Value x, const Box& box, const Shape& shape) {
  return covers_all(box, x.shape(), shape) ? x : emit(Pad{box, shape}, x);
}

Value concat(const Values& parts, int axis) {
  return parts.size() == 1 ? parts[0] : emit_all(Concat{axis}, parts)[0];
}

Value stack(Values parts, int axis) {
  for (Value& part : parts) part = unsqueeze(part, axis);
  return concat(parts, axis);
}

Shape with_axis(Shape shape, int axis, int64_t size) {
  shape.insert(shape.begin() + axis, size);
  return shape;
}

Shape without_axis(Shape shape, int axis) {
  shape.erase(shape.begin() + axis);
  return shape;
}

Shape with_size(Shape shape, int axis, int64_t size) {
  shape[axis] = size;
  return shape;
}

Shape part_of(const Shape& shape, int first, int end) {
  return {shape.begin() + first, shape.begin() + std::min<int64_t>(end, std::ssize(shape))};
}

Shape joined(Shape head, const Shape& tail) {
  head.insert(head.end(), tail.begin(), tail.end());
  return head;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  auto size = result.rbegin();
  for (auto other = shorter.rbegin(); other != shorter.rend(); ++other, ++size) {
    if (*size == 1) *size = *other;
    if (*other != 1 && *other != *size) {
      fail("the shapes {} and {} cannot be broadcast together", to_string(a), to_string(b));
    }
  }
  return result;
}

}  // namespace taut
