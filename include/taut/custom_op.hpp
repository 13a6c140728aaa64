#pragma once

// This header lets an application define ops in an ONNX domain of its own. It is experimental, and
// may change.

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

/// A tensor of the model that is being compiled. It is valid only inside one call of a lowering.
struct Symbol : TensorSpec {
  size_t id = 0;
};

/// Gives a lowering one node's inputs and attributes, and lets it add standard ops.
class LoweringContext {
 public:
  virtual ~LoweringContext() = default;

  virtual const std::vector<Symbol>& inputs() const = 0;
  virtual const Attributes& attributes() const = 0;

  /// Adds an op of the default domain, as opset 20 defines it, and returns its first output.
  virtual Symbol op(const std::string& type, const std::vector<Symbol>& inputs,
                    const Attributes& attributes = {}) = 0;
  virtual Symbol constant(const Tensor& value) = 0;
};

/// Expresses a custom op in standard ops, which are fused and differentiated like any others.
using CustomLowering = std::function<std::vector<Symbol>(LoweringContext&)>;

/// Uninitialised row-major memory, all of which a kernel must write.
struct OutputBuffer : TensorSpec {
  void* data = nullptr;

  template <class T>
  std::span<T> values() const {
    return {static_cast<T*>(data), Tensor::borrow(dtype, shape, data).values<T>().size()};
  }
};

/// The arguments of a kernel. The tensors are views of the arena, and valid only during the call.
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
  /// There is one buffer for each input. Its data is null if the input is not floating point.
  std::vector<OutputBuffer> input_gradients;
};

/// Implements a custom op directly. Its results must depend on its arguments alone, since a call
/// may be skipped, made at compile time or made twice.
struct CustomKernel {
  /// Returns the types of the outputs. It should throw ModelError for inputs that it cannot take.
  std::function<std::vector<TensorSpec>(const std::vector<TensorSpec>&, const Attributes&)> infer;
  std::function<void(const KernelCall&)> run;
  /// Computes the input gradients; without it, training through the op is refused. It must not
  /// throw, since some weights may already have been updated when it runs.
  std::function<void(const GradientCall&)> gradient;
};

/// These functions define the op "domain.Op" for all models that this process opens from now on.
/// They throw InputError if the op is already defined.
void register_lowering(const std::string& op, CustomLowering lowering);
void register_kernel(const std::string& op, CustomKernel kernel);

}  // namespace taut::experimental
