#pragma once

#include "cuda/queue.hpp"

namespace taut::cuda {

/// Collects the launches, the layouts and the scratch of one Kernel.
class KernelBuilder {
 public:
  /// What a kernel may ask of the device.
  struct Setting {
    Gpu& gpu;
    bool allows_tf32 = false;
    int64_t scratch_limit = INT64_MAX;
  };

  /// The operands have these strides now. The results are row-major unless `result` says otherwise.
  KernelBuilder(Setting setting, Types operands, std::vector<Ints> strides, Types results);

  const Setting& setting() const { return setting_; }

  /// Returns the operand as it lies.
  Array operand(size_t index) const;
  Arrays operands() const;
  /// Asks for the operand with these strides, to which the planner copies it if need be.
  Array operand(size_t index, const Ints& strides);
  Array row_major_operand(size_t index);
  Array result(size_t index = 0) const;
  Array result(size_t index, const Ints& strides);
  /// Lays the result out without gaps, with its axes in the order that they have in `model`.
  Array result_like(size_t index, const Array& model);

  /// By default the strides are row-major.
  Array scratch(DType dtype, const Shape& shape, std::optional<Ints> strides = {});
  /// Returns bytes that the next call of this, and any routine, will overwrite.
  Array workspace(int64_t bytes);

  void add(const Code& code);
  void add(Routine routine, const Arrays& tensors);
  /// Copies and converts between arrays of one shape.
  void copy(const Array& from, const Array& to);
  void zero(const Array& to);

  /// The launches go to this queue when the kernel runs.
  Kernel finish(Queue& queue) &&;

  /// The builder sets its strides, scratch and code.
  Kernel kernel;

 private:
  Setting setting_;
  Types operands_, results_;
  std::shared_ptr<Launches> launches_ = std::make_shared<Launches>();
  int64_t workspace_bytes_ = 0;
};

}  // namespace taut::cuda
