#include "session/export.hpp"

#include "formats/data_record.hpp"
#include "formats/folders/encoder_decoder.hpp"
#include "formats/folders/model_folder.hpp"
#include "import/import.hpp"
#include "session/weight_files.hpp"
#include "tune/outputs.hpp"

namespace taut {
namespace {

onnx::Model merged_model(const Session& session) {
  onnx::Model model = session.weights().updated_model();
  merge_adapters(model, session.source().tuning, session.scratch_folder());
  return model;
}

}  // namespace

Preparation preparation_for(const ExportOptions& options) {
  return {.tuning = {.adapters = options.adapters},
          .resumes = false,
          .wanted = {options.outputs.begin(), options.outputs.end()}};
}

std::vector<std::string> load_adapters(Session& session, const std::string& path) {
  using enum InitializerInfo::Role;
  std::vector<std::string> names;
  for (const InitializerInfo& info : session.source().initializers) {
    if (info.role == parameter || info.role == statistic) names.push_back(info.name);
  }
  return read_weight_file(session, path, names, Match::exact);
}

void write_export(const Session& session, const std::string& path,
                  const std::vector<std::string>& outputs, const std::string& data_record) {
  onnx::Model model = merged_model(session);
  set_data_record(model, data_record);
  switch_to_evaluation(model);
  if (!outputs.empty()) keep_outputs(model, outputs);
  finish_export(model, session.source().initializers);
  if (path.ends_with('/')) return write_folder(model, path);
  remove_file_nodes(model);
  onnx::write_model(model, path);
}

Model adapted_model(const Model& model, const ExportOptions& options, const Resources& resources) {
  onnx::Model result = ModelAccess::proto(model);
  if (options.adapters) {
    Session session(model, preparation_for(options), resources, options.on_warning);
    const std::vector<std::string> loaded = load_adapters(session, *options.adapters);
    result = merged_model(session);
    // What was loaded but not merged is a view of the session's memory.
    for (onnx::Initializer& each : result.graph.initializers) {
      auto* value = std::get_if<Tensor>(&each.content);
      if (value && std::ranges::count(loaded, each.name) > 0 &&
          value->data() == session.weights().view(each.name)->data())
        value->mutable_data();
    }
  }
  if (!options.outputs.empty()) keep_outputs(result, options.outputs);
  return ModelAccess::wrap(std::move(result));
}

void export_model(const Model& model, const std::string& path, const ExportOptions& options) {
  check_writable(path, true);
  // Any budget sends the merged weights to files, so that a model of any size can be exported.
  Session session(model, preparation_for(options), {.threads = 1, .memory = INT64_MAX},
                  options.on_warning);
  require_source_kept(session, path);
  if (options.adapters) load_adapters(session, *options.adapters);
  write_export(session, path, options.outputs, data_record_of(session.source().model));
}

}  // namespace taut
