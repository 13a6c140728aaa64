#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "import/preparation/model_editor.hpp"
#include "tune/layers.hpp"

namespace taut {

/// Follows weights to the products that use them. On the way a weight may be split, as a packed one
/// of attention is, or reshaped, transposed, joined to others or scaled.
class ProductFinder {
 public:
  explicit ProductFinder(const ModelEditor& editor);

  /// The matrices by which the first such product multiplies, or nothing if there is none.
  std::optional<Matrices> find(const std::string& weight, const Shape& shape) const;

 private:
  struct View;

  void note_fixed_tensors(const onnx::Graph& graph);
  /// What the node makes of the view, if that is still the weight in some form.
  std::optional<View> pass_through(const Reader& reader, View view) const;
  bool is_function(const onnx::Node& node) const;

  const ModelEditor& editor_;
  /// The tensors that no input's values affect, and the values of those that the file states.
  std::unordered_set<std::string> fixed_;
  std::unordered_map<std::string, const Tensor*> values_;
};

/// Returns the view as one matrix that is nearest to square, for a weight of unknown layout.
Matrices squarest_matrix(const Shape& shape);

}  // namespace taut
