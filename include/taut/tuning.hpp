#pragma once

// Changes that a Trainer makes to a pretrained model before it trains it. A checkpoint has them
// already, so giving the same ones again when resuming does nothing.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace taut {

/// A new linear classifier on one tensor. It becomes the model's only output, and whatever it does
/// not depend on is removed. Its weights are "head.weight" and "head.bias".
struct LinearHead {
  /// What to do about the axes between the samples and their features.
  enum class Pooling : uint8_t {
    /// Each position of [batch, positions, features] is classified.
    none,
    /// Over the positions, or over the image in [batch, channels, height, width].
    mean,
    /// The first position alone, such as BERT's [CLS].
    first,
  };

  std::string tensor;
  int64_t classes = 0;
  Pooling pooling = Pooling::none;
  /// [batch, positions], with 0 where a position does not count. It implies the mean. A name that
  /// the model lacks becomes a new input.
  std::string mask;
  /// The name of the scores.
  std::string output = "logits";

  bool operator==(const LinearHead&) const = default;
};

/// Low-rank adaptation. The model's weights are frozen, and each target W acts as
/// W + alpha / rank * B A, where A and B are new, thin and trained.
struct LoRA {
  enum class Storage : uint8_t { f32, bf16, int8 };

  int64_t rank = 8;
  /// By default the rank.
  std::optional<double> alpha;
  /// Globs for the names of weights or of their layers, or the end of a layer's name, such as
  /// "q_proj". By default the weights of all products and convolutions, but for embeddings
  /// and the frozen parts of a PyTorch module that is otherwise trained.
  std::vector<std::string> targets;
  /// How the frozen weights of products are held.
  Storage frozen = Storage::f32;

  bool operator==(const LoRA&) const = default;
};

}  // namespace taut
