#include "taut/predictor.hpp"

#include <mutex>

#include "api/inference.hpp"

namespace taut {

struct Predictor::Impl : Inference {
  Impl(const Model& model, const PredictorOptions& options)
      : Inference(model, options, Adapters::merged),
        profiler(options.profile ? std::make_unique<Profiler>() : nullptr),
        seed(options.seed) {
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
  std::unique_ptr<Profiler> profiler;
  uint64_t seed;
  int64_t runs = 0;
};

Predictor::Predictor(const Model& model, const PredictorOptions& options)
    : impl_(std::make_unique<Impl>(model, options)) {}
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
