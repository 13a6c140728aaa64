#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/onnx.hpp"
#include "import/preparation/findings.hpp"
#include "import/preparation/former_names.hpp"
#include "taut/model.hpp"

namespace taut {

/// Moves the floating-point arrays that branches and loop bodies hold as initializers into the main
/// graph, where they can be trained. One whose name is used elsewhere becomes "graph/name".
void hoist_initializers(onnx::Model& model);

struct Parameters {
  /// For each initializer of the main graph, in the file's order.
  std::vector<InitializerInfo> initializers;
  Findings findings;
  FormerNames former_names;
};

/// Makes the repairs, if they are wanted, and decides what each initializer is. A checkpoint or an
/// export has been through this, and is taken at its word. Large new tensors lie in `folder`, if
/// there is one.
Parameters prepare_parameters(onnx::Model& model, bool repair,
                              const std::optional<std::string>& folder = {});

/// Prepares an export, whose adapters are merged and which is in evaluation mode, so that other
/// runtimes can open it, and Taut opens it with the same roles.
void finish_export(onnx::Model& model, const std::vector<InitializerInfo>& initializers);

}  // namespace taut
