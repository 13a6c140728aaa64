#pragma once

#include <cstdint>
#include <vector>

#include "formats/json_file.hpp"

namespace taut {

/// What config.json says of a Llama, Mistral, Qwen2 or Qwen3, with transformers' defaults.
class LlamaConfig {
 public:
  /// Throws UnsupportedError for a setting that would change the model in a way that Taut lacks.
  explicit LlamaConfig(const JsonFile& file);

  static bool describes_one(const JsonFile& file);

  /// Returns how many keys a query of this layer sees, its own included, or 0 for all.
  int64_t window_of(int64_t layer) const;
  /// Returns the angle by which each pair of a head's features turns from one position to the next.
  std::vector<float> frequencies() const;

  int64_t words, width, inner_width, layers, heads, key_heads, head_size;
  double epsilon;
  bool is_tied, has_input_bias, has_output_bias, has_mlp_bias, norms_heads;
  /// The row of the embedding that gets no gradient, or -1.
  int64_t padding_index;

 private:
  JsonFile file_;
};

}  // namespace taut
