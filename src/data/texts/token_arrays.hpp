#pragma once

#include <cstdint>

#include "data/texts/text_encoder.hpp"
#include "formats/onnx.hpp"
#include "taut/samples.hpp"
#include "taut/scratch.hpp"

namespace taut {

/// Gathers the tokens of rows as the ragged arrays "input_ids", "attention_mask" and "labels".
class TokenArrays {
 public:
  /// It lowers the format's length to what the options and the model allow.
  TokenArrays(const onnx::Model& model, const ReadOptions& options, SampleFormat& format);

  void add(const Row& row);
  /// Adds labels for next-token prediction too. A sample that is left with none is dropped.
  void add_to_learn(const Row& row);

  int64_t cut_count() const { return cut_; }
  /// Warns of the samples that were cut or dropped.
  Tensors arrays() &&;

 private:
  void require_room(const Row& row) const;
  void append(const EncodedText& text);

  const ReadOptions& options_;
  const std::optional<int64_t> max_length_;
  /// What the process holds while it reads, apart from one row.
  const int64_t held_bytes_;
  const TextEncoder encoder_;
  Scratch ids_, mask_, labels_, lengths_;
  int64_t count_ = 0, cut_ = 0, dropped_ = 0;
};

}  // namespace taut
