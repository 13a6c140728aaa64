#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "ir/graph.hpp"

namespace taut {

/// Which derivatives of a region are wanted.
struct SplitRequest {
  /// Says for each output whether it has a gradient.
  std::vector<bool> seeded;
  /// Says for each input whether it needs a gradient.
  std::vector<bool> wanted;
  /// For the body of a loop: the inputs from this one on are the same in every trip, so what
  /// depends on them alone is computed again rather than saved once for each trip.
  std::optional<size_t> first_captured;

  bool operator==(const SplitRequest&) const = default;
};

/// A region, taken apart for reverse-mode differentiation.
struct Split {
  /// An input or an output of `forward`, or the gradient of such an output.
  struct Source {
    enum class Kind : uint8_t { input, output, seed };
    Kind kind;
    size_t index;
  };

  /// The region with more outputs after its own: the residuals, which only `backward` reads.
  Region forward;
  Region backward;
  /// Says where each input of `backward` comes from.
  std::vector<Source> sources;
  /// For each output of `backward`: the input of `forward` whose gradient it is.
  std::vector<size_t> targets;

  /// Picks the operands of `backward` from the inputs, outputs and output gradients of `forward`.
  Values backward_operands(const Values& inputs, const Values& outputs, const Values& seeds) const {
    using enum Source::Kind;
    Values operands;
    for (const auto [kind, index] : sources)
      operands.push_back((kind == input ? inputs : kind == output ? outputs : seeds)[index]);
    return operands;
  }
};

/// What a gradient rule sees of one node. The forward values that the rule uses are the ones that
/// stay alive for the backward pass; nobody declares them.
class Backward {
 public:
  virtual ~Backward() = default;

  virtual const Values& inputs() const = 0;
  virtual const Values& outputs() const = 0;
  /// An entry is null if the loss does not depend on that result. At least one is not null.
  virtual const Values& output_gradients() const = 0;
  /// Gradients that are not needed are dropped, so a rule asks only to spare costly work.
  virtual bool needs(size_t input) const = 0;

  /// Differentiates a decomposition of the op. The nodes from position `first` on compute
  /// `results`, which equal the op's own, from its inputs. Returns the inputs' gradients.
  virtual Gradients through(size_t first, const Values& results) const = 0;

  /// Splits a region into its forward and backward halves. Equal requests share one result.
  virtual const Split& split(const Region& region, const SplitRequest& request) const = 0;
  /// Replaces the node's op by one that gives the same results and then more, and returns them all.
  /// The node's readers stay as they are. The operands may be new nodes.
  virtual Values augment(Op op, Values operands) const = 0;

  Value input(size_t index = 0) const { return inputs()[index]; }
  Value output(size_t index = 0) const { return outputs()[index]; }
  Value output_gradient(size_t index = 0) const { return output_gradients()[index]; }
};

}  // namespace taut
