#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/graph.hpp"

// A proof that more padding does not change a sample's results.
//
// Two graphs compute them, one for longer inputs than the other. A value of the longer graph
// *agrees* with the shorter's if it has the same entries as far as those go. Most ops keep that
// up. A sum along a padded axis does only if its further terms are 0, and a softmax only if its
// further scores are hidden. That comes down to conditions on masks, which are cheap to compute, so
// they are checked for each sample and may be spelt in any way.
//
// It is assumed that activations are finite, and that scores are far below Attention::hiding_bias
// in size.

namespace taut {

class PaddingProof {
 public:
  /// The graphs' outputs must match one to one. It adds nodes to `longer`.
  static std::optional<PaddingProof> find(const Graph& shorter, Graph& longer);

  /// Whether the outputs are equal but for rounding, given these inputs of each graph.
  bool holds_for(const Tensors& shorter, const Tensors& longer) const;

 private:
  class Search;
  struct Condition {
    enum Kind : uint8_t { agrees, ends_in_zeros, ends_hidden } kind;
    /// The shorter graph's shape, and the axis along which the longer's entries go on.
    Shape extent;
    int axis = 0;
  };

  /// Each condition is about one output of `longer_`. Those that agree take turns in `shorter_`.
  std::vector<Condition> conditions_;
  Graph shorter_, longer_;
};

}  // namespace taut
