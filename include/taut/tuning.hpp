#pragma once

// Changes that a Trainer makes to a pretrained model before it trains it. A checkpoint has them
// already, so giving the same ones again when resuming does nothing.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "taut/table.hpp"

namespace taut {

/// A new linear classifier on one tensor. It becomes the model's only output, and whatever it does
/// not depend on is removed. Its weights are "head.weight" and "head.bias".
struct LinearHead {
  /// What to do about the axes between the samples and their features.
  enum class Pooling : uint8_t {
    /// Each position of [batch, positions, features] is classified.
    none,
    /// The mean is taken over the positions, or over the image in [batch, channels, height, width].
    mean,
    /// Only the first position is classified, such as BERT's [CLS].
    first,
  };

  std::string tensor;
  int64_t classes = 0;
  Pooling pooling = Pooling::none;
  /// [batch, positions], with 0 where a position does not count. It implies the mean. A name that
  /// the model lacks becomes a new input.
  std::string mask;
  std::string output = "logits";

  bool operator==(const LinearHead&) const = default;
};

/// Low-rank adaptation. The model's weights are frozen, and each target W acts as
/// W + alpha / rank * B A, where A and B are new, thin and trained.
struct LoRA {
  enum class Storage : uint8_t { f32, bf16, int8, int4 };

  int64_t rank = 8;
  std::optional<double> alpha;
  /// Globs for the names of weights or of their layers, or the end of a layer's name, such as
  /// "q_proj". By default the weights of all products and convolutions, but for embeddings
  /// and the frozen parts of a PyTorch module that is otherwise trained.
  std::vector<std::string> targets;
  Storage frozen = Storage::f32;
  /// The share of each adapter's inputs that a training step drops.
  double dropout = 0;

  bool operator==(const LoRA&) const = default;
};

namespace table {

inline Choices choices(LinearHead::Pooling) { return {"none", "mean", "first"}; }
inline Choices choices(LoRA::Storage) { return {"f32", "bf16", "int8", "int4"}; }

void list_fields(LinearHead& x, auto field) {
  field(x.tensor, "tensor", "Put a new classifier on this", {.flag = "head", .value = "TENSOR"});
  field(x.classes, "classes", "The number of the head's classes");
  field(x.pooling, "pooling", "How the head sums up the positions or the image");
  field(x.mask, "mask", "Average over the positions where this is not 0", {.value = "TENSOR"});
  field(x.output, "output", "The name of the head's scores", {.flag = "head-output"});
}

void list_fields(LoRA& x, auto field) {
  field(x.rank, "rank", "Train adapters of this rank, and not the weights",
        {.flag = "lora-rank", .minimum = 1});
  field(x.alpha, "alpha", "Scale the adapters by this over the rank; by default by 1",
        {.flag = "lora-alpha"});
  field(x.targets, "targets", "Adapt these layers, such as q_proj; by default all",
        {.flag = "lora-target", .value = "GLOB"});
  field(x.frozen, "frozen", "How the frozen weights of products and embeddings are held");
  field(x.dropout, "dropout", "Drop this share of each adapter's inputs", {.flag = "lora-dropout"});
}

}  // namespace table
}  // namespace taut
