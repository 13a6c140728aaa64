#pragma once

#include <cstdint>
#include <map>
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

/// Throws one UnsupportedError that names every op that Taut lacks, and a node that uses each.
void require_supported(const onnx::Model& model);

}  // namespace taut
