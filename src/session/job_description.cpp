#include "session/job_description.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/digest.hpp"
#include "data/fingerprint.hpp"
#include "options/json.hpp"

namespace taut {
namespace {

std::string describe_digest(int64_t digest) {
  return fmt::format("fingerprint {:016x}", static_cast<uint64_t>(digest));
}

/// The values of the weights are left out, since all ranks take rank 0's.
std::string describe_model(const onnx::Model& model, const Job& job) {
  const auto add_value = [&](const std::string& name, const Tensor& value, Fingerprint& hash) {
    hash.add(fmt::format("{}", type_of(value)));
    if (!job.state.contains(name)) hash.add(Digest().add(bytes_of(value)).value());
  };
  return fmt::format("{} nodes, {} initializers, fingerprint {}", model.graph.nodes.size(),
                     model.graph.initializers.size(), fingerprint_of(model, add_value));
}

}  // namespace

RankReport describe_job(const PreparedModel& source, const Job& job, const TrainerOptions& options,
                        int64_t steps, uint64_t seed) {
  const UpdatePlan& plan = job.recipe.update;
  Digest trained;
  for (const auto& [name, how] : plan.weights)
    trained.add(fmt::format("{} {} {}", name, how.cohort, how.clip_group));
  RankReport report = {shared_options(options)};
  report.claims.insert({
      {"the model", describe_model(source.model, job)},
      {"the trained weights and their groups",
       fmt::format("{} weights, {}", plan.weights.size(), describe_digest(trained.value()))},
      {"the steps that are behind them", fmt::to_string(steps)},
      {"seed", fmt::to_string(seed)},
      {"stop_gradient", fmt::format("{}", job.stopped)},
  });
  return report;
}

std::string describe_arrays(const Tensors& arrays) {
  std::string text;
  Digest digest;
  for (const auto& [name, x] : arrays) {
    text += fmt::format("\"{}\" {}, ", name, type_of(x));
    digest.add(bytes_of(x));
  }
  return text + describe_digest(digest.value());
}

RankReport describe_feeds(const Tensors& feeds) {
  if (feeds.empty()) return {};
  // This compares in f32, since two machines' libraries may round a power differently.
  const int64_t factors = Digest().add(bytes_of(cast(feeds.at(factors_name), DType::f32))).value();
  const std::string scale = fmt::format("{}", feeds.at(port::loss_scale).item());
  return {{{"the hyperparameters, such as the learning rate", describe_digest(factors)},
           {"the current loss scale", scale}}};
}

std::string describe_updates(const Program& program) {
  std::set<std::string> names;
  for (const Program::State& state : program.state) {
    if (state.is_updated) names.insert(state.name);
  }
  Digest digest;
  for (const std::string& name : names) digest.add(name);
  return fmt::format("{} tensors, {}", names.size(), describe_digest(digest.value()));
}

}  // namespace taut
