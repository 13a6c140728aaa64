#pragma once

// Optimum writes an encoder and up to three forms of its decoder to separate files, each with its
// own copy of the weights. They are opened as one model whose main graph runs the encoder and then
// the decoder. That graph also has a file node for each file, which never runs. It holds the file's
// graph, and that reads the main graph's weights. So whatever training, a repair or LoRA does to a
// weight reaches every file.

#include <map>
#include <string>
#include <vector>

#include "formats/onnx.hpp"

namespace taut {

inline constexpr const char* file_domain = "taut.files";
inline bool is_file_node(const onnx::Node& node) { return node.domain == file_domain; }

/// `files` are paths within the folder: the encoder, a decoder that needs no cache, and any others.
onnx::Model join_files(const std::string& folder, const std::vector<std::string>& files);

/// Returns the models of the file nodes by their paths, or none if it has no such nodes.
std::map<std::string, onnx::Model> split_files(const onnx::Model& model);

/// Leaves a model that any runtime can open.
void remove_file_nodes(onnx::Model& model);

}  // namespace taut
