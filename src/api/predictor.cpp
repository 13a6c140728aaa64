#include "taut/predictor.hpp"

#include <mutex>

#include "api/session.hpp"
#include "import/preparation/evaluation_mode.hpp"

namespace taut {

struct Predictor::Impl {
  Impl(const Model& model, const PredictorOptions& options)
      : session(model, SessionOptions(options), {.repair = false}),
        routine{model.inputs(), options.mode},
        seed(options.seed) {
    routine.fixes_weights = true;
    if (options.profile) routine.profiler = std::make_unique<Profiler>();
    std::vector<std::string> names = options.fetch;
    for (const std::string& name : names) session.require_tensor(name, "to fetch");
    for (const onnx::ValueInfo& output : session.source().model.graph.outputs) {
      if (!output.type.empty()) onnx::tensor_info(output);  // Refuses what is no tensor.
      names.push_back(output.name);
    }
    routine.choose_outputs = [names](Graph& graph, const TensorSource& tensors) {
      graph.updates.clear();
      for (const std::string& name : names) tensors.add_output(name);
    };
  }

  RunOptions next_run() const { return {random_key(seed, Stream::inference, runs)}; }

  std::mutex turn;
  Session session;
  Routine routine;
  uint64_t seed;
  int64_t runs = 0;
};

Predictor::Predictor(const Model& model, const PredictorOptions& options)
    : impl_(std::make_unique<Impl>(as_called_in(options.mode, model), options)) {}
Predictor::Predictor(Predictor&&) noexcept = default;
Predictor& Predictor::operator=(Predictor&&) noexcept = default;
Predictor::~Predictor() = default;

std::vector<TensorInfo> Predictor::inputs() const { return impl_->routine.inputs; }

std::vector<TensorInfo> Predictor::optional_inputs() const {
  return impl_->session.optional_inputs();
}

Tensors Predictor::run(const Tensors& inputs) {
  const std::scoped_lock lock(impl_->turn);
  const Tensors values = impl_->session.values_for(impl_->routine, inputs);
  Tensors results = impl_->session.run(impl_->routine, values, impl_->next_run());
  ++impl_->runs;
  return results;
}

Profile Predictor::profile() const {
  const std::scoped_lock lock(impl_->turn);
  return impl_->routine.profile();
}

Plan Predictor::plan(const Tensors& inputs) {
  const std::scoped_lock lock(impl_->turn);
  return impl_->session.plan(impl_->routine, inputs, impl_->next_run());
}

Plan Predictor::plan(const Shapes& shapes) {
  const std::scoped_lock lock(impl_->turn);
  return impl_->session.plan(impl_->routine, shapes, impl_->next_run());
}

}  // namespace taut
