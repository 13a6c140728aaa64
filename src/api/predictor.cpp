#include "taut/predictor.hpp"

#include <mutex>

#include "import/preparation/evaluation_mode.hpp"
#include "options/json.hpp"
#include "session/export.hpp"
#include "session/session.hpp"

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

struct Predictor::Impl {
  Impl(const Model& model, const PredictorOptions& options)
      : session(model, {.repair = false},
                {options.threads, options.memory, options.offload,
                 backend_for(options.device, options.precision)},
                options.on_warning),
        job(session.make_job(options.precision, options.max_trips, options.experimental)),
        profiler(options.profile ? std::make_unique<Profiler>() : nullptr),
        seed(options.seed) {
    job.mode = options.mode;
    job.fixes_weights = true;
    // Outlined layers would share the first one's names in a profile.
    job.compiler.outline &= !options.profile;
    job.outputs = options.fetch;
    for (const std::string& name : job.outputs) session.source().require_tensor(name, "to fetch");
    for (const onnx::ValueInfo& output : session.source().model.graph.outputs) {
      if (!output.type.empty()) onnx::tensor_info(output);  // This refuses what is no tensor.
      job.outputs.push_back(output.name);
    }
  }

  RunOptions next_run() const {
    return {.random_key = random_key(seed, Stream::inference, runs), .profiler = profiler.get()};
  }

  std::mutex mutex;
  Session session;
  Job job;
  std::unique_ptr<Profiler> profiler;
  uint64_t seed;
  int64_t runs = 0;
};

Predictor::Predictor(const Model& model, const PredictorOptions& options)
    : impl_(std::make_unique<Impl>(model_to_run(model, validated(options)), options)) {}
Predictor::Predictor(Predictor&&) noexcept = default;
Predictor& Predictor::operator=(Predictor&&) noexcept = default;
Predictor::~Predictor() = default;

std::vector<TensorInfo> Predictor::inputs() const { return impl_->job.inputs; }

std::vector<TensorInfo> Predictor::optional_inputs() const {
  return impl_->session.source().optional_inputs;
}

Tensors Predictor::run(const Tensors& inputs) {
  const std::scoped_lock lock(impl_->mutex);
  const Tensors values = impl_->session.values_for(impl_->job, inputs);
  Tensors results = impl_->session.run(impl_->job, values, impl_->next_run());
  ++impl_->runs;
  return results;
}

Profile Predictor::profile() const {
  const std::scoped_lock lock(impl_->mutex);
  return profile_of(impl_->profiler.get());
}

Plan Predictor::plan(const Tensors& inputs) {
  const std::scoped_lock lock(impl_->mutex);
  return impl_->session.plan(impl_->job, inputs, impl_->next_run());
}

Plan Predictor::plan(const Shapes& shapes) {
  const std::scoped_lock lock(impl_->mutex);
  return impl_->session.plan(impl_->job, shapes, impl_->next_run());
}

}  // namespace taut
