#pragma once

// A model may be a folder as Hugging Face's hub lays one out. It is opened as one ONNX model, which
// remembers the folder so that a result can be written in the same layout.

#include <string>

#include "formats/onnx.hpp"

namespace taut {

inline constexpr const char* safetensors_file = "model.safetensors";
inline constexpr const char* safetensors_index = "model.safetensors.index.json";

struct ModelFolder {
  /// The path of the model's file within the folder. For any number of shards it is
  /// `safetensors_file`. The files of an encoder and its decoders are named by the graph instead.
  std::string model_file = "model.onnx";
  /// The bytes of the tokenizer and the settings, by their paths within the folder.
  Tensors files;
};

/// Opens an ONNX file or a folder. A `variant` such as "q4" chooses among a folder's ONNX files.
onnx::Model open_model(const std::string& path, const std::string& variant);

/// Writes the model into a folder in the layout that it came from, and makes the folder if need be.
/// Each file is replaced only once it is whole.
void write_folder(const onnx::Model& model, const std::string& folder);

/// Is called once the graph is no longer the one that the folder's settings describe. A model from
/// safetensors is then written as ONNX, and one from onnxruntime-genai without that tool's
/// settings.
void note_changed_graph(onnx::Model& model);

/// Stores the folder's files as initializers, so that a checkpoint needs no other file.
void pack_folder(onnx::Model& model);
void unpack_folder(onnx::Model& model);

}  // namespace taut
