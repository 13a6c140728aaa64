#pragma once

#include <optional>
#include <string>
#include <vector>

#include "session/session.hpp"
#include "taut/trainer.hpp"

namespace taut {

/// Returns how to prepare a model so that it has a place for the options' adapters.
Preparation preparation_for(const ExportOptions& options);
/// Loads them into a session that was prepared so, and returns the weights that it has set.
std::vector<std::string> load_adapters(Session& session, const std::string& path);

/// See Trainer::export_model.
void write_export(const Session& session, const std::string& path,
                  const std::vector<std::string>& outputs, const std::string& data_record);

/// Returns the model with the adapters merged into it, and with only what the outputs need. Under a
/// budget, large new weights lie in nameless files.
Model adapted_model(const Model& model, const ExportOptions& options, const Resources& resources);

}  // namespace taut
