#include "taut/trainer.hpp"

#include <atomic>
#include <mutex>

#include "api/fit.hpp"
#include "api/training_routines.hpp"

namespace taut {

struct Trainer::Impl {
  Impl(const Model& model, const TrainerOptions& options)
      : session(model, SessionOptions(options)),
        parameters(choose_parameters(session.initializers(), options)),
        step(training_step(model, session, options, parameters)),
        evaluate(evaluation(model, session, options)),
        seed(options.seed) {
    for (const std::string& name : parameters) session.weights().add(name, Role::weight);
  }

  Tensors run(Routine& routine, const Tensors& batch) {
    const std::scoped_lock lock(turn);
    return session.run(routine, batch);
  }

  Plan plan(Routine& routine, const auto& batch_or_shapes) {
    const std::scoped_lock lock(turn);
    return session.plan(routine, batch_or_shapes);
  }

  std::mutex turn;
  Session session;
  std::vector<std::string> parameters;
  Routine step;
  Routine evaluate;
  uint64_t seed;
  /// Over all calls of fit, so that a second one does not repeat the first one's order.
  std::atomic<uint64_t> epochs_shuffled = 0;
};

Trainer::Trainer(const Model& model, const TrainerOptions& options)
    : impl_(std::make_unique<Impl>(model, options)) {}
Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

std::vector<TensorInfo> Trainer::inputs() const { return impl_->step.inputs; }
std::vector<std::string> Trainer::parameters() const { return impl_->parameters; }

int64_t Trainer::batch_size(std::optional<int64_t> requested) const {
  return choose_batch_size(impl_->step.inputs, requested);
}

Plan Trainer::plan(const Tensors& batch) { return impl_->plan(impl_->step, batch); }
Plan Trainer::plan(const Shapes& shapes) { return impl_->plan(impl_->step, shapes); }
Tensors Trainer::step(const Tensors& batch) { return impl_->run(impl_->step, batch); }

Tensors Trainer::evaluate(const Tensors& batch) {
  Tensors results = impl_->run(impl_->evaluate, batch);
  results.erase(label_count_name);
  return results;
}

std::vector<EpochReport> Trainer::fit(const Dataset& data, const FitOptions& options) {
  Impl& self = *impl_;
  const FitTarget target = {
      .inputs = inputs(),
      .step = [&](const Tensors& batch) { return step(batch); },
      .evaluate = [&](const Tensors& batch) { return self.run(self.evaluate, batch); },
      .check_evaluation = [&](const Tensors& batch) { self.plan(self.evaluate, batch); },
      .next_order = [&](int64_t n) { return shuffled_order(n, self.seed, self.epochs_shuffled++); },
  };
  return run_epochs(target, data, options);
}

std::vector<std::string> Trainer::weight_names() const { return impl_->session.weights().names(); }

Tensor Trainer::weight(const std::string& name) const {
  const std::scoped_lock lock(impl_->turn);
  return impl_->session.weights().read(name);
}

void Trainer::set_weight(const std::string& name, const Tensor& value) {
  const std::scoped_lock lock(impl_->turn);
  impl_->session.weights().write(name, value);
}

void Trainer::export_model(const std::string& path) const {
  const std::scoped_lock lock(impl_->turn);
  onnx::Model model = impl_->session.weights().updated_model();
  switch_to_evaluation(model);
  onnx::write_model(model, path);
}

}  // namespace taut
