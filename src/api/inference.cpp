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

Inference::Inference(const Model& model, const PredictorOptions& options, Adapters adapters)
    : session(adapters == Adapters::merged ? model_to_run(model, validated(options))
                                           : as_called_in(validated(options).mode, model),
              adapters == Adapters::apart && options.adapters
                  ? preparation_for({.adapters = options.adapters})
                  : Preparation{.repair = false},
              {options.threads, options.memory, options.offload,
               backend_for(options.device, options.precision)},
              options.on_warning),
      job(session.make_job(options.precision, options.max_trips, options.experimental)) {
  if (adapters == Adapters::apart && options.adapters) load_adapters(session, *options.adapters);
  job.mode = options.mode;
  job.fixes_weights = true;
}

}  // namespace taut
