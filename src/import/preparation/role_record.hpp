#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/onnx.hpp"

// An export still bears the marks of the exporter that first wrote the model, but that exporter's
// rules would misjudge what Taut has since added or repaired. So an export says what was decided.

namespace taut {

using Roles = std::map<std::string, InitializerInfo::Role>;

/// Returns nothing unless Taut exported the model and recorded its roles.
std::optional<Roles> read_role_record(const onnx::Model& model);

/// Does nothing to a model that bears no exporter's marks. What one run froze counts as a
/// parameter.
void add_role_record(onnx::Model& model, const std::vector<InitializerInfo>& initializers);

}  // namespace taut
