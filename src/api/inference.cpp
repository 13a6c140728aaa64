#include "api/inference.hpp"

#include "import/preparation/evaluation_mode.hpp"
#include "options/json.hpp"
#include "session/export.hpp"

namespace taut {
namespace {

Model model_to_run(const Model& model, const PredictorOptions& options) {
  if (!options.adapters && options.outputs.empty()) return as_called_in(options.mode, model);
  std::vector<std::string> outputs = options.outputs;
  if (!outputs.empty()) outputs.insert(outputs.end(), options.fetch.begin(), options.fetch.end());
  return as_called_in(options.mode,
                      adapted_model(model, {options.adapters, outputs, options.on_warning},
                                    {1, options.memory, options.offload}));
}

}  // namespace

Inference::Inference(const Model& model, const PredictorOptions& options)
    : session(model_to_run(model, validated(options)), {.repair = false},
              {options.threads, options.memory, options.offload,
               backend_for(options.device, options.precision)},
              options.on_warning),
      job(session.make_job(options.precision, options.max_trips, options.experimental)) {
  job.mode = options.mode;
  job.fixes_weights = true;
}

}  // namespace taut
