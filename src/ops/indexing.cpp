#include "ops/indexing.hpp"

#include <array>
#include <cmath>

#include "ops/constant.hpp"
#include "ops/elementwise.hpp"
#include "ops/rules.hpp"
#include "ops/shape.hpp"
#include "ops/tables.hpp"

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
  return [&](int64_t picked, int64_t source) { add_into(op.out[0], source, op.in[2], picked); };
}

Gradients replacement_gradients(Value indices, Value updates, Value dy) {
  Graph& graph = dy.graph();
  const Value order = reshape(iota(graph, indices.size()), indices.shape());
  const Value last =
      scatter(Combine::replace, full(graph, {DType::i64, {dy.shape()[0]}}, 0), indices, order);
  Shape by_update = indices.shape();
  by_update.resize(updates.rank(), 1);
  const Value stays = reshape(equal(gather(last, indices, 0), order), by_update);
  return {scatter(Combine::replace, dy, indices, full_like(updates, 0)),
          {},
          select(stays, gather(dy, indices, 0), 0)};
}

// Each factor gets the product of the others, without dividing by a zero.
Gradients product_gradients(Value x, Value indices, Value updates, Value dy) {
  const auto zeros_in = [](Value v) { return cast(equal(v, 0), v.dtype()); };
  const auto nonzero = [](Value v) { return select(equal(v, 0), 1, v); };
  const Value zeros = scatter_add(zeros_in(x), indices, zeros_in(updates), 0);
  const Value whole = dy * scatter(Combine::product, nonzero(x), indices, nonzero(updates));
  const auto share_of = [&](Value factor, Value all_zeros, Value product) {
    return select(equal(all_zeros, zeros_in(factor)), product / nonzero(factor), 0);
  };
  return {share_of(x, zeros, whole),
          {},
          share_of(updates, gather(zeros, indices, 0), gather(whole, indices, 0))};
}

// As in PyTorch, ties share the gradient equally.
Gradients extreme_gradients(Value x, Value indices, Value updates, Value y, Value dy) {
  const Value x_wins = equal(x, y), update_wins = equal(updates, gather(y, indices, 0));
  const Value share =
      dy / scatter_add(cast(x_wins, y.dtype()), indices, cast(update_wins, y.dtype()), 0);
  return {select(x_wins, share, 0), {}, select(update_wins, gather(share, indices, 0), 0)};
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

std::string_view Scatter::name() const {
  constexpr std::array<std::string_view, combine_count> names = {"scatter", "scatter_product",
                                                                 "scatter_max", "scatter_min"};
  return names[static_cast<size_t>(combine)];
}

TensorType Scatter::infer(const TensorType& x, const TensorType& indices,
                          const TensorType& updates) const {
  return ScatterAdd{0}.infer(x, indices, updates);
}

Gradients Scatter::gradient(const Backward& op) const {
  const Value x = op.input(0), indices = op.input(1), updates = op.input(2);
  const Value dy = op.output_gradient();
  if (combine == Combine::replace) return replacement_gradients(indices, updates, dy);
  if (combine == Combine::product) return product_gradients(x, indices, updates, dy);
  return extreme_gradients(x, indices, updates, op.output(), dy);
}

void Scatter::evaluate(const Evaluation& op) const {
  const In& updates = op.in[2];
  const Out& y = op.out[0];
  copy_elements(op.in[0], y);
  for_each_slice_element(op, 0, [&](int64_t i, int64_t at) {
    if (combine == Combine::product) return multiply_into(y, at, updates, i);
    const bool wins =
        combine == Combine::replace || std::isnan(updates.real(i)) ||
        (!std::isnan(y.real(at)) &&
         (combine == Combine::max ? exceeds(updates, i, y, at) : exceeds(y, at, updates, i)));
    if (wins) y.set(at, updates, i);
  });
}

Value scatter(Combine combine, Value x, Value indices, Value updates) {
  return emit(Scatter{combine}, x, indices, updates);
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
