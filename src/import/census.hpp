#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "formats/onnx.hpp"

namespace taut {

/// Counts the ops of the main graph, its subgraphs and the functions that it reaches. A function's
/// nodes count once, however often it is called.
struct Census {
  std::map<std::string, int64_t> counts;
  std::map<std::string, std::vector<std::string>> unsupported;
};

Census take_census(const onnx::Model& model);

/// Says for each node of the graph whether any of these tensors depends on it.
std::vector<bool> nodes_needed_for(const onnx::Graph& graph, std::set<std::string> tensors);
void keep_nodes_needed_for(onnx::Graph& graph, const std::set<std::string>& tensors);

/// Throws one UnsupportedError that names every op that Taut lacks, and a node that uses each. If
/// any tensors are `wanted`, only the nodes that they need count.
void require_supported(const onnx::Model& model, const std::set<std::string>& wanted = {});

}  // namespace taut
