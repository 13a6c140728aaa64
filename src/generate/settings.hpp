#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "formats/onnx.hpp"
#include "taut/generation.hpp"

namespace taut {

struct Sampling {
  /// At 0 the likeliest token is taken.
  double temperature = 0;
  int64_t top_k = 0;
  double top_p = 1, repetition_penalty = 1;
};

/// What the files of a model's folder say about generating.
struct GenerationSettings {
  explicit GenerationSettings(const onnx::Model& model);

  /// Returns the model's own way, as far as the options leave it open. Throws InputError for a
  /// setting that is out of its range.
  Sampling sampling_for(const GenerationOptions& options) const;

  std::set<int64_t> stop_tokens;
  /// The tokens with which an encoder's decoder starts. All but the first count as generated.
  std::vector<int64_t> first_tokens;
  /// The most positions that the model has. Up to this default, f32 counts them exactly.
  int64_t context = 1 << 24;
  /// The settings that would change the result in transformers, but that Taut lacks.
  std::vector<std::string> ignored;

 private:
  Sampling usual_;
  bool draws_ = false;
};

}  // namespace taut
