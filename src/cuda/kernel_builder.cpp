#include "cuda/kernel_builder.hpp"

#include <algorithm>

#include "cuda/loops.hpp"

namespace taut::cuda {

KernelBuilder::KernelBuilder(Setting setting, Types operands, std::vector<Ints> strides,
                             Types results)
    : setting_(setting), operands_(std::move(operands)), results_(std::move(results)) {
  kernel.operand_strides = std::move(strides);
  for (const TensorType& y : results_) kernel.result_strides.push_back(row_major_strides(y.shape));
}

Array KernelBuilder::operand(size_t index) const {
  const auto& [dtype, shape] = operands_[index];
  Array x = {{Place::Kind::operand, index}, dtype, shape, kernel.operand_strides[index]};
  // A broadcast may then rely on the stride of such an axis, and equal layouts look equal.
  for (int axis = 0; axis < x.rank(); ++axis) x.strides[axis] *= shape[axis] != 1;
  return x;
}

Arrays KernelBuilder::operands() const {
  Arrays all;
  while (all.size() < operands_.size()) all.push_back(operand(all.size()));
  return all;
}

Array KernelBuilder::operand(size_t index, const Ints& strides) {
  kernel.operand_strides[index] = strides;
  return operand(index);
}

Array KernelBuilder::row_major_operand(size_t index) {
  return operand(index, row_major_strides(operands_[index].shape));
}

Array KernelBuilder::result(size_t index) const {
  const auto& [dtype, shape] = results_[index];
  Array y = {{Place::Kind::result, index}, dtype, shape, kernel.result_strides[index]};
  for (int axis = 0; axis < y.rank(); ++axis) y.strides[axis] *= shape[axis] != 1;
  return y;
}

Array KernelBuilder::result(size_t index, const Ints& strides) {
  kernel.result_strides[index] = strides;
  return result(index);
}

Array KernelBuilder::result_like(size_t index, const Array& model) {
  return result(index,
                dense_strides(results_[index].shape, axis_order(model.shape, model.strides)));
}

Array KernelBuilder::scratch(DType dtype, const Shape& shape, std::optional<Ints> strides) {
  constexpr int64_t alignment = 64;
  const Place place = {Place::Kind::scratch, 0, launches_->workspace_offset};
  launches_->workspace_offset += round_up(element_count(shape) * size_of(dtype), alignment);
  return {place, dtype, shape, strides ? std::move(*strides) : row_major_strides(shape)};
}

Array KernelBuilder::workspace(int64_t bytes) {
  workspace_bytes_ = std::max(workspace_bytes_, bytes);
  return {{Place::Kind::workspace}, DType::u8, {bytes}, {1}};
}

void KernelBuilder::add(const Code& code) {
  if (code.blocks == 0) return;
  require<UnsupportedError>(code.blocks <= INT32_MAX, "the tensor is too large for a GPU's grid");
  launches_->all.push_back({.places = code.places(),
                            .source = code.source(),
                            .blocks = code.blocks,
                            .words = code.words()});
}

void KernelBuilder::add(Routine routine, const Arrays& tensors) {
  workspace(routine.workspace_bytes);
  Launch& launch = launches_->all.emplace_back(Launch{.routine = std::move(routine)});
  for (const Array& x : tensors) {
    launch.places.push_back(x.place);
    kernel.ignores_gate |= x.place.kind == Place::Kind::result;
  }
}

void KernelBuilder::copy(const Array& from, const Array& to) {
  if (to.size() == 0) return;
  const bool converts = from.dtype != to.dtype;
  const Array source = converts ? from : from.as_bits(), target = converts ? to : to.as_bits();
  Code code(converts ? "cast" : "copy");
  for_each_element(code, to.shape, {source}, {to.strides},
                   [&](const Texts& x, const Texts& at) { code.store(target, at[0], x[0]); });
  add(code);
  launches_->all.back().is_copy = !converts && same_strides(to.shape, from.strides, to.strides);
}

void KernelBuilder::zero(const Array& to) {
  Code code("zero");
  for_each_element(code, to.shape, {}, {to.strides},
                   [&](const Texts&, const Texts& at) { code.store(to.as_bits(), at[0], "0"); });
  add(code);
}

Kernel KernelBuilder::finish(Queue& queue) && {
  launches_->operands = operands_.size(), launches_->results = results_.size();
  kernel.scratch_bytes =
      launches_->workspace_offset +
      (workspace_bytes_ > 0 ? workspace_bytes_ + Routine::workspace_alignment : 0);
  kernel.run = [&queue, launches = launches_](const Addresses& at) { queue.add(launches, at); };
  return std::move(kernel);
}

}  // namespace taut::cuda
