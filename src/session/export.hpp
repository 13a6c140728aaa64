#pragma once

#include <optional>
#include <string>
#include <vector>

#include "session/session.hpp"
#include "taut/trainer.hpp"

namespace taut {

/// See Trainer::export_model.
void write_export(const Session& session, const std::string& path,
                  const std::vector<std::string>& outputs, const std::string& data_record);

/// Returns the model with the adapters merged into it, and with only what the outputs need. Under a
/// budget, large new weights lie in nameless files.
Model adapted_model(const Model& model, const ExportOptions& options, const Resources& resources);

}  // namespace taut
