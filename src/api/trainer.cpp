#include "taut/trainer.hpp"

#include <algorithm>
#include <atomic>

#include "data/inputs.hpp"
#include "data/samples/read.hpp"
#include "data/samples/settings.hpp"
#include "fit/evaluation.hpp"
#include "fit/fit.hpp"
#include "fit/runs.hpp"
#include "generate/text_generator.hpp"
#include "session/stepper.hpp"

namespace taut {
namespace {

/// A pipeline's stages plan together, so that a refusal names a budget for all.
template <class Given>
Plan plan_step(Stepper& stepper, const Given& given) {
  Plan plan;
  const auto work = [&] {
    plan = stepper.plan(Purpose::train, given, stepper.options().accumulate);
  };
  stepper.ranks().team().stages > 1 ? stepper.ranks().together("plan", work) : work();
  return plan;
}

std::vector<std::string> required_adapters(const Trainer& trainer) {
  std::vector<std::string> names = trainer.adapter_names();
  require<InputError>(
      !names.empty(),
      "the model has no adapters, since the trainer was opened without LoRA\n  hint: stored "
      "adapters bring their own settings if they are given as the option adapters.");
  return names;
}

/// The head and the loss are part of a trainer's graph, so samples cannot change them.
void require_suitable(const Stepper& stepper, const Samples& samples) {
  if (const std::optional<LinearHead>& wanted = samples.head, &own = stepper.source().tuning.head;
      wanted && (!own || own->classes != wanted->classes)) {
    fail<InputError>(
        "the labels need a new head with {} score(s)\n  hint: read the samples first, and open "
        "the trainer with their loss and their head.",
        wanted->classes);
  }
  const auto* loss = std::get_if<CrossEntropy>(&stepper.options().loss);
  require<InputError>(
      samples.format.task != SampleFormat::Task::next_token || !loss || loss->shift.value_or(false),
      "next-token prediction needs a cross-entropy with shift=True");
}

}  // namespace

struct Trainer::Impl {
  /// Refuses a second call at the same time, since both would move the one position in the data.
  template <class Data>
  History fit(const Data& data, const FitOptions& options) {
    require<InputError>(!is_fitting.exchange(true),
                        "this trainer is already in a call of fit\n  hint: give each thread a "
                        "trainer of its own.");
    const std::shared_ptr<void> reset(nullptr, [this](void*) { is_fitting = false; });
    return run_epochs(*stepper, data, options);
  }

  std::unique_ptr<Stepper> stepper;
  std::atomic<bool> is_fitting = false;
};

Trainer::Trainer(const Model& model, const TrainerOptions& options)
    : impl_(std::make_unique<Impl>()) {
  impl_->stepper = Stepper::open(model, options);
}
Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

std::vector<TensorInfo> Trainer::inputs() const { return impl_->stepper->consumer().inputs; }
std::vector<TensorInfo> Trainer::optional_inputs() const {
  return impl_->stepper->consumer().optional_inputs;
}
std::vector<std::string> Trainer::parameters() const { return impl_->stepper->parameters(); }

int64_t Trainer::batch_size(std::optional<int64_t> requested) const {
  return choose_batch_size(*impl_->stepper, requested);
}

Generation Trainer::generate(const Prompt& prompt, const GenerationOptions& options) {
  Generation result;
  // The cache and the tokenizer go after each call, since the plans of training do not count them.
  impl_->stepper->infer([&](Session& session, Job job) {
    result = TextGenerator(session, std::move(job)).generate(prompt, options);
  });
  return result;
}

int64_t Trainer::batch_size_for(const Samples& samples) const {
  return batch_size_for_texts(*impl_->stepper, samples.data);
}

int Trainer::replica() const { return impl_->stepper->ranks().team().replica(); }
int Trainer::replicas() const { return impl_->stepper->ranks().team().replicas(); }
std::vector<std::string> Trainer::pipeline_cuts() const { return impl_->stepper->pipeline_cuts(); }

Plan Trainer::plan(const Tensors& batch) {
  Stepper& stepper = *impl_->stepper;
  stepper.settle_cuts({}, batch, stepper.options().accumulate);
  return plan_step(stepper, batch);
}

Plan Trainer::plan(const Shapes& shapes) {
  Stepper& stepper = *impl_->stepper;
  stepper.settle_cuts(shapes, {}, stepper.options().accumulate);
  return plan_step(stepper, shapes);
}

Profile Trainer::profile() const { return impl_->stepper->profile(); }

Tensors Trainer::step(const Tensors& batch) {
  return impl_->stepper->step(batch, {.micro_batches = impl_->stepper->options().accumulate});
}

Tensors Trainer::steps(const std::vector<Tensors>& batches, const std::map<std::string, Keep>& keep,
                       const std::function<void()>& after_each) {
  const std::vector<std::string> results = impl_->stepper->result_names();
  for (const std::string& name : keys_of(keep)) {
    require<InputError>(std::ranges::count(results, name) > 0,
                        "a step has no result \"{}\" to keep; it has {}", name,
                        quoted_list(results));
  }
  Collector collector(keep);
  for (size_t i = 0; i < batches.size(); ++i) {
    try {
      collector.add(step(batches[i]));
    } catch (Error& error) {
      add_context(error, fmt::format("training stopped at batch {} of {}", i + 1, batches.size()));
      throw;
    }
    if (after_each) after_each();
  }
  return collector.results();
}

int64_t Trainer::step_count() const { return impl_->stepper->step_count(); }

void Trainer::set_hyperparameters(const Hyperparameters& values,
                                  const std::optional<std::string>& group) {
  impl_->stepper->set_hyperparameters(values, group);
}

Hyperparameters Trainer::hyperparameters(const std::string& weight) const {
  return impl_->stepper->hyperparameters(weight);
}

Tensors Trainer::evaluate(const Tensors& batch) {
  const BatchConsumer& consumer = impl_->stepper->consumer();
  Tensors results = impl_->stepper->evaluate(
      batch, micro_batches_in(consumer.inputs, batch, consumer.accumulate));
  results.erase(port::loss_weight);
  results.erase(port::batch_count);
  if (const auto labels = results.extract(port::label_count)) {
    const double right = results.extract(port::right_count).mapped().item();
    results["accuracy"] =
        scalar_tensor(results.at("loss").dtype(), right / std::max(labels.mapped().item(), 1.0));
  }
  return results;
}

std::map<std::string, double> Trainer::evaluate_on(const Dataset& data, const FitOptions& options) {
  return evaluate_data(*impl_->stepper, data, options);
}

Samples Trainer::read_samples(const std::vector<std::string>& paths, ReadOptions options) const {
  const Stepper& stepper = *impl_->stepper;
  options.loss = stepper.options().loss;
  options.head.reset();
  if (!options.memory) options.memory = stepper.options().memory;
  if (!options.on_warning) options.on_warning = stepper.options().on_warning;
  Samples samples = read_with_record(paths, stepper.source().model, stepper.data_record(), options);
  require_suitable(stepper, samples);
  return samples;
}

FitOptions Trainer::fit_options() const { return resumed_fit_options(impl_->stepper->progress()); }

bool Trainer::has_unfinished_fit() const {
  return impl_->stepper->progress().position.is_within_fit();
}

History Trainer::fit(const Dataset& data, const FitOptions& options) {
  return impl_->fit(data, options);
}

History Trainer::fit(const Samples& samples, const FitOptions& options) {
  require_suitable(*impl_->stepper, samples);
  FitOptions own = options;
  const bool has_size = own.batch_size || (own.takes_recipe && fit_options().batch_size);
  if (!has_size) own.batch_size = batch_size_for(samples);
  impl_->stepper->set_data_record(record_of(samples.format));
  return impl_->fit(samples.data, own);
}

History Trainer::fit(const BatchStream& batches, const FitOptions& options) {
  return impl_->fit(batches, options);
}

std::vector<std::string> Trainer::weight_names() const { return impl_->stepper->weight_names(); }
Tensor Trainer::weight(const std::string& name) const { return impl_->stepper->weight(name); }

void Trainer::set_weight(const std::string& name, const Tensor& value) {
  impl_->stepper->set_weight(name, value);
}

void Trainer::save_weights(const std::string& path) const {
  impl_->stepper->save_weights(path, weight_names());
}

void Trainer::load_weights(const std::string& path, bool strict) {
  impl_->stepper->load_weights(path, weight_names(), strict ? Match::all_wanted : Match::any);
}

std::vector<std::string> Trainer::adapter_names() const { return impl_->stepper->adapter_names(); }

void Trainer::save_adapters(const std::string& path) const {
  const std::vector<std::string> names = required_adapters(*this);
  path.ends_with('/') ? impl_->stepper->save_for_peft(path)
                      : impl_->stepper->save_weights(path, names);
}

void Trainer::load_adapters(const std::string& path) {
  impl_->stepper->load_weights(path, required_adapters(*this), Match::exact);
}

void Trainer::save(const std::string& path) const { impl_->stepper->save(path); }

void Trainer::export_model(const std::string& path, const std::vector<std::string>& outputs) const {
  impl_->stepper->export_model(path, outputs);
}

}  // namespace taut
