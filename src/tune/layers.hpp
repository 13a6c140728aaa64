#pragma once

#include <string>
#include <vector>

#include "base/types.hpp"
#include "tune/tuning.hpp"

namespace taut {

/// A weight's elements, in their order, as a stack of matrices.
struct Matrices {
  int64_t count = 1, inputs = 0, outputs = 0;
  /// Whether each is [inputs, outputs], rather than [outputs, inputs] as in PyTorch.
  bool is_transposed = false;
};

/// A weight with at least two axes, and how the model uses it.
struct Layer {
  /// A node that multiplies its input 0 by the weight from the right, or gathers rows of it.
  struct Use {
    const onnx::Node* node = nullptr;
    bool is_transposed = false;
    /// The type in which the node reads the weight.
    DType dtype = DType::f32;
    /// If the product is of integers, these are the floats that were rounded for it, and the node
    /// is the one that scales its result.
    std::string unrounded;
  };

  /// The initializer's name, or the result of its DequantizeLinear if it has one.
  std::string weight;
  bool is_quantized = false;
  DType dtype = DType::f32;
  Shape shape;
  /// The module path, such as "layers.0.q_proj", from the weight's name or else its reader's.
  std::string path;

  std::vector<Use> sites;
  bool has_other_readers = false;
  /// Whether it reaches a product, a convolution, a recurrent layer or a function that may hold
  /// one.
  bool is_multiplied = false;
  bool is_embedding = false;
  Matrices matrices;

  /// If an exporter has fused attention's three projections into this layer, their widths.
  Ints fused_widths;
  /// A part of such a layer makes these of its outputs. `matrices` describes only the part.
  std::optional<int64_t> first_output;
};

/// Returns the layers that were fused into this one, under their own paths, or none.
std::vector<Layer> parts_of(const Layer& layer);

/// Returns a layer for each parameter, frozen or not, and each quantised weight, in the file's
/// order. It looks through transposes and casts, and into branches and loops.
std::vector<Layer> find_layers(const Tunable& tunable);

}  // namespace taut
