#pragma once

// PEFT keeps LoRA's adapters in a folder, with their settings in a JSON file.

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "formats/stored_array.hpp"

namespace taut {

/// One layer's adapter, in PEFT's shapes: A is [rank, inputs, ...] and B is [outputs, rank, ...].
struct PeftAdapter {
  std::shared_ptr<const StoredArray> a, b;
  /// The factor on B A.
  double scale = 1;
  bool is_embedding = false;
};

/// All names are those within the base model, such as "model.layers.0.self_attn.q_proj".
struct PeftFolder {
  std::map<std::string, PeftAdapter> adapters;
  /// The weights that were trained whole, and the copies of frozen ones that PEFT adds at times.
  StoredArrays trained, frozen;
  /// The factor of the adapters for which no pattern says otherwise.
  double scale = 1;
  double dropout = 0;
  Metadata metadata;
};

/// Throws UnsupportedError for a method or a setting that is not plain LoRA.
PeftFolder read_peft(const std::string& folder);

struct PeftContents {
  struct Pair {
    Tensor a, b;
    bool is_embedding = false;
  };
  std::map<std::string, Pair> adapters;
  Tensors trained;
  int64_t rank = 0;
  double alpha = 0, dropout = 0;
  /// Whether the base model stores its weights as [inputs, outputs], as GPT-2 does.
  bool is_transposed = false;
  /// PEFT's name for the kind of model, or "".
  std::string task;
  Metadata metadata;
};

void write_peft(const std::string& folder, const PeftContents& contents);

/// Returns the path of the file that holds the adapters: `path` itself, unless it is a folder.
std::string adapter_file(const std::string& path);

}  // namespace taut
