#include "ops/indexing.hpp"

#include "ops/constant.hpp"
#include "ops/rules.hpp"

namespace taut {
namespace {

using Visit = std::function<void(int64_t picked, int64_t source)>;

void require_indices(const TensorType& x, const TensorType& indices, int axis) {
  require_axis(x, axis);
  require(indices.dtype == DType::i64, "the indices must be i64, but are {}", indices);
}

int64_t index_at(const In& indices, int64_t i, int64_t size) {
  const int64_t index = indices.integer(i);
  ensure(0 <= index && index < size, "index {} of {} was not checked", index, size);
  return index;
}

void for_each_slice_element(const Evaluation& op, int axis, const Visit& visit) {
  const AroundAxis x(op.in[0].shape(), axis);
  const int64_t count = op.in[1].size();
  int64_t picked = 0;
  for (int64_t outer = 0; outer < x.outer; ++outer) {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t first = x.at(outer, index_at(op.in[1], i, x.size), 0);
      for (int64_t inner = 0; inner < x.inner; ++inner) visit(picked++, first + inner);
    }
  }
}

void for_each_single_element(const Evaluation& op, int axis, const Visit& visit) {
  const AroundAxis x(op.in[0].shape(), axis), indices(op.in[1].shape(), axis);
  for (int64_t line = 0; line < x.outer * x.inner; ++line) {
    for (int64_t i = 0; i < indices.size; ++i) {
      const int64_t picked = indices.along(line, i);
      visit(picked, x.along(line, index_at(op.in[1], picked, x.size)));
    }
  }
}

Visit picking(const Evaluation& op) {
  return [&](int64_t picked, int64_t source) { op.out[0].set(picked, op.in[0], source); };
}

Visit adding_to_a_copy(const Evaluation& op) {
  copy_elements(op.in[0], op.out[0]);
  return [&y = op.out[0], &updates = op.in[2]](int64_t picked, int64_t source) {
    if (is_float(y.dtype())) return y.set_real(source, y.real(source) + updates.real(picked));
    const uint64_t total = static_cast<uint64_t>(y.integer(source)) + updates.integer(picked);
    y.set_integer(source, static_cast<int64_t>(total));
  };
}

}  // namespace

TensorType Gather::infer(const TensorType& x, const TensorType& indices) const {
  require_indices(x, indices, axis);
  TensorType result = x;
  result.shape.insert(result.shape.erase(result.shape.begin() + axis), indices.shape.begin(),
                      indices.shape.end());
  return result;
}

Gradients Gather::gradient(const Backward& op) const {
  return {scatter_add(full_like(op.input(0), 0), op.input(1), op.output_gradient(), axis)};
}

void Gather::evaluate(const Evaluation& op) const { for_each_slice_element(op, axis, picking(op)); }

TensorType ScatterAdd::infer(const TensorType& x, const TensorType& indices,
                             const TensorType& updates) const {
  require_type(updates, Gather{axis}.infer(x, indices), "the updates");
  return x;
}

Gradients ScatterAdd::gradient(const Backward& op) const {
  return {op.output_gradient(), {}, gather(op.output_gradient(), op.input(1), axis)};
}

void ScatterAdd::evaluate(const Evaluation& op) const {
  for_each_slice_element(op, axis, adding_to_a_copy(op));
}

TensorType GatherElements::infer(const TensorType& x, const TensorType& indices) const {
  require_indices(x, indices, axis);
  TensorType result = x;
  if (indices.rank() == x.rank()) result.shape[axis] = indices.shape[axis];
  require(indices.shape == result.shape, "the indices {} may differ from {} only along axis {}",
          indices, x, axis);
  return result;
}

Gradients GatherElements::gradient(const Backward& op) const {
  return {scatter_add_elements(full_like(op.input(0), 0), op.input(1), op.output_gradient(), axis)};
}

void GatherElements::evaluate(const Evaluation& op) const {
  for_each_single_element(op, axis, picking(op));
}

TensorType ScatterAddElements::infer(const TensorType& x, const TensorType& indices,
                                     const TensorType& updates) const {
  require_type(updates, GatherElements{axis}.infer(x, indices), "the updates");
  return x;
}

Gradients ScatterAddElements::gradient(const Backward& op) const {
  return {op.output_gradient(), {}, gather_elements(op.output_gradient(), op.input(1), axis)};
}

void ScatterAddElements::evaluate(const Evaluation& op) const {
  for_each_single_element(op, axis, adding_to_a_copy(op));
}

Value gather(Value x, Value indices, int axis) { return emit(Gather{axis}, x, indices); }

Value scatter_add(Value x, Value indices, Value updates, int axis) {
  return emit(ScatterAdd{axis}, x, indices, updates);
}

Value gather_elements(Value x, Value indices, int axis) {
  return emit(GatherElements{axis}, x, indices);
}

Value scatter_add_elements(Value x, Value indices, Value updates, int axis) {
  return emit(ScatterAddElements{axis}, x, indices, updates);
}

}  // namespace taut
