#pragma once

// Ops of your own, for models whose nodes lie in a domain of their own. All of it is open to
// change.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "taut/builder.hpp"
#include "taut/tensor.hpp"

namespace taut::experimental {

struct TensorSpec {
  DType dtype = DType::f32;
  Shape shape;
};

/// A tensor of the model that is being compiled. It is good only inside one call of a lowering.
struct Symbol : TensorSpec {
  size_t id = 0;
};

/// One node, which a lowering spells out in standard ops.
class LoweringContext {
 public:
  virtual ~LoweringContext() = default;

  virtual const std::vector<Symbol>& inputs() const = 0;
  virtual const Attributes& attributes() const = 0;

  /// The first output of an op of the default domain, as opset 20 has it.
  virtual Symbol op(const std::string& type, const std::vector<Symbol>& inputs,
                    const Attributes& attributes = {}) = 0;
  virtual Symbol constant(const Tensor& value) = 0;
};

/// Returns the node's outputs. The result is fused and differentiated like the rest of the model.
using CustomLowering = std::function<std::vector<Symbol>(LoweringContext&)>;

/// Uninitialised row-major memory, all of which a kernel must write.
struct OutputBuffer : TensorSpec {
  void* data = nullptr;

  template <class T>
  std::span<T> values() const {
    return {static_cast<T*>(data), Tensor::borrow(dtype, shape, data).values<T>().size()};
  }
};

/// Its tensors are views of the arena, and good only during the call.
struct KernelCall {
  const Attributes& attributes;
  std::vector<Tensor> inputs;
  std::vector<OutputBuffer> outputs;
};

struct GradientCall {
  const Attributes& attributes;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  std::vector<Tensor> output_gradients;
  /// One for each input. That of an input that is not floating point has no data.
  std::vector<OutputBuffer> input_gradients;
};

/// Its results must depend on the arguments alone: a call may be left out, made at compile time or
/// made twice.
struct CustomKernel {
  /// The types of the outputs. It should throw a ModelError for inputs that it cannot take.
  std::function<std::vector<TensorSpec>(const std::vector<TensorSpec>&, const Attributes&)> infer;
  std::function<void(const KernelCall&)> run;
  /// Without it, training through the op is refused. It must not throw, since some weights may
  /// have been updated by then.
  std::function<void(const GradientCall&)> gradient;
};

/// For all models that this process opens from now on. `op` is "domain.Op". It is an InputError if
/// that is defined already.
void register_lowering(const std::string& op, CustomLowering lowering);
void register_kernel(const std::string& op, CustomKernel kernel);

}  // namespace taut::experimental
