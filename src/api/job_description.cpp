#include "api/job_description.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "api/fingerprint.hpp"
#include "base/digest.hpp"
#include "options/json.hpp"

namespace taut {
namespace {

/// The values of the weights are left out, since all ranks take rank 0's.
std::string describe_model(const Session& session) {
  const onnx::Model& model = session.source().model;
  const auto add_value = [&](const std::string& name, const Tensor& value, Fingerprint& hash) {
    hash.add(fmt::format("{}", type_of(value)));
    if (!session.weights().roles().contains(name)) hash.add(Digest().add(bytes_of(value)).value());
  };
  return fmt::format("{} nodes, {} initializers, fingerprint {}", model.graph.nodes.size(),
                     model.graph.initializers.size(), fingerprint_of(model, add_value));
}

}  // namespace

Statement describe_job(const TrainerState& trainer, const TrainerOptions& options) {
  const auto text = [](const auto& value) { return fmt::format("{}", value); };
  const auto choice = [&](auto value, const std::vector<std::string>& names) {
    return names.at(static_cast<size_t>(value));
  };
  const UpdatePlan& plan = trainer.recipe.update;
  const Settings optimizer(options.optimizer);
  Digest trained;
  for (const auto& [name, how] : plan.weights)
    trained.add(fmt::format("{} {} {}", name, how.cohort, how.clip_group));
  return {{
      {"the model", describe_model(trainer.session)},
      {"the loss", to_json(options.loss)},
      {"the optimizer", fmt::format("{} {}", optimizer.name, optimizer.values)},
      {"the trained weights and their groups",
       fmt::format("{} weights, {}", plan.weights.size(), fingerprint_of(trained.value()))},
      {"the steps that are behind them", text(trainer.optimization.steps())},
      {"accumulate", text(options.accumulate)},
      {"accumulation", choice(options.accumulation, {"mean", "sum", "running mean"})},
      {"clipping", fmt::format("{}{}", plan.max_norms, plan.clips_as_popart ? " as PopART" : "")},
      {"fetch", text(options.fetch)},
      {"loss_scale", choice(options.loss_scale ? options.loss_scale->index() + 1 : 0,
                            {"none", "fixed", "auto", "histogram"})},
      {"mode", choice(options.mode, {"as exported", "train", "eval"})},
      {"pipeline_cuts", text(options.pipeline_cuts)},
      {"pipeline_stages", text(trainer.recipe.team.stages)},
      {"precision", choice(options.precision, {"f32", "bf16", "f16"})},
      {"seed", text(trainer.seed)},
      {"shard_optimizer", text(options.shard_optimizer)},
      {"stop_gradient", text(trainer.step.stopped)},
  }};
}

std::string describe_arrays(const Tensors& arrays) {
  std::string text;
  Digest digest;
  for (const auto& [name, x] : arrays) {
    text += fmt::format("\"{}\" {}, ", name, type_of(x));
    digest.add(bytes_of(x));
  }
  return text + fingerprint_of(digest.value());
}

std::string fingerprint_of(int64_t digest) {
  return fmt::format("fingerprint {:016x}", static_cast<uint64_t>(digest));
}

}  // namespace taut
