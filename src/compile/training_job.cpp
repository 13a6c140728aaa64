#include "compile/training_job.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/globs.hpp"
#include "compile/overhead.hpp"
#include "ir/names.hpp"
#include "tune/narrow_weights.hpp"

namespace taut {
namespace {

using Names = std::vector<std::string>;

/// Returns the model's inputs, and the labels or the target unless the model has them.
std::vector<TensorInfo> inputs_with_truth(const PreparedModel& source, const Loss& loss) {
  const std::string prediction = prediction_name(loss);
  try {
    source.require_tensor(prediction, "for the loss");
  } catch (const InputError& error) {
    if (loss.index() > 0) throw;
    std::string kinds = fmt::format("{}", fmt::join(table::choices(loss), "|")).substr(1);
    std::ranges::replace(kinds, '_', '-');
    fail<InputError>(
        "{}\n  hint: name a loss to add, such as CrossEntropy on one of them, or --loss {}.",
        error.what(), kinds);
  }
  std::vector<TensorInfo> inputs = onnx::fed_inputs(source.model);
  const bool is_f64 = source.declaration(prediction).value_or(TensorInfo{}).dtype == DType::f64;
  const DType real = is_f64 ? DType::f64 : DType::f32;
  for (const std::string& truth : truth_names(loss)) {
    if (source.has_tensor(truth)) continue;
    inputs.push_back({truth, has_real_target(loss) ? real : DType::i64});
  }
  return inputs;
}

std::set<std::string> matching_tensors(const PreparedModel& source, const Names& globs,
                                       std::string_view option) {
  if (globs.empty()) return {};
  Names tensors;
  for (const auto& entry : source.tensor_names) tensors.push_back(entry.first);
  std::ranges::sort(tensors);
  return matching(globs, tensors, option, "model's tensors");
}

/// Returns the tensor whose gradient a fetch asks for, if it does.
std::optional<std::string> gradient_base(const PreparedModel& source, const std::string& fetch) {
  std::optional<std::string> base = without_prefix(prefix::gradient, fetch);
  if (base && source.has_tensor(*base)) {
    source.require_free(fetch, fmt::format("the gradient of \"{}\"", *base));
  }
  return source.has_tensor(fetch) ? std::nullopt : base;
}

void require_generated_names_free(const PreparedModel& source, const Recipe& recipe) {
  for (const std::string& name :
       {factors_name, port::loss_scale, port::loss_weight, port::batch_count, port::label_count,
        port::right_count, port::tracked_count, port::large_count, slice_index, sample_count}) {
    source.require_free(name, "a number that it keeps");
  }
  Names results;
  if (std::holds_alternative<CrossEntropy>(recipe.loss)) results.emplace_back("accuracy");
  if (recipe.update.may_skip())
    results.insert(results.end(), {port::skipped, port::gradient_norm, port::used_scale});
  for (const std::string& name : results) {
    if (std::ranges::count(recipe.values, name) > 0) source.require_free(name, "a result");
  }
}

std::set<std::string> choose_stopped(const PreparedModel& source, const TrainerOptions& options) {
  const std::optional<Manifest>& manifest = source.checkpoint.manifest;
  if (options.stop_gradient.empty()) {
    return manifest && options.resume ? std::set(manifest->stopped.begin(), manifest->stopped.end())
                                      : std::set<std::string>();
  }
  return matching_tensors(source, options.stop_gradient, "stop_gradient");
}

std::optional<Marks> choose_marks(const PreparedModel& source, const Recompute& choice) {
  Marks marks = {choice.mode, matching_tensors(source, choice.tensors, "recompute"),
                 matching_tensors(source, choice.keep, "keep")};
  const bool is_asked_for = marks.mode != Recompute::Mode::marked || !marks.dropped.empty();
  require<InputError>(
      is_asked_for || marks.kept.empty(),
      "\"keep\" exempts tensors from recomputation, but none is asked for\n  hint: also "
      "give a mode, such as \"all\".");
  // Otherwise the backward pass would keep every widened copy.
  marks.dropped.merge(widened_tensors(source.model));
  return is_asked_for || !marks.dropped.empty() || has_packed_weights(source.model)
             ? std::optional(marks)
             : std::nullopt;
}

Recipe make_recipe(const PreparedModel& source, const TrainerOptions& options, UpdatePlan update,
                   RankLayout team) {
  Recipe recipe = {.loss = options.loss,
                   .accumulation = options.accumulation,
                   .update = std::move(update),
                   .team = std::move(team)};
  for (const std::string& cut : recipe.team.cuts) source.require_tensor(cut, "to end a stage at");
  const std::vector<onnx::Node>& nodes = source.model.graph.nodes;
  for (int64_t i = 0; !recipe.team.is_alone() && i < std::ssize(nodes); ++i) {
    for (const std::string& name : nodes[i].inputs) {
      if (recipe.update.weights.contains(name)) recipe.team.first_reads.emplace(name, i);
    }
  }
  for (const std::string& name : options.fetch) {
    if (name == "loss") continue;
    const std::optional<std::string> base = gradient_base(source, name);
    const std::string tensor = base.value_or(name);
    if (std::ranges::count(truth_names(options.loss), tensor) == 0)
      source.require_tensor(tensor, "to fetch");
    (base ? recipe.gradients : recipe.values).push_back(tensor);
  }
  if (const auto* rule =
          options.loss_scale ? std::get_if<HistogramLossScale>(&*options.loss_scale) : nullptr) {
    for (const std::string& name : rule->track) source.require_tensor(name, "to track");
    recipe.histogram = *rule;
  }
  require_generated_names_free(source, recipe);
  return recipe;
}

}  // namespace

Names choose_parameters(const PreparedModel& source, const TrainerOptions& options) {
  using enum InitializerInfo::Role;
  Names candidates;
  for (const InitializerInfo& info : source.initializers) {
    if (is_float(info.dtype) && info.role != statistic) candidates.push_back(info.name);
  }
  const std::set<std::string> chosen =
      source.former_names.matching(options.train, candidates, "train", "model's weights");
  const std::set<std::string> left_out =
      source.former_names.matching(options.freeze, candidates, "freeze", "model's weights");

  Names parameters;
  for (const InitializerInfo& info : source.initializers) {
    // Without resuming, what a checkpoint froze thaws, but not what the module did.
    const auto in_module = source.module.roles.find(info.name);
    const bool thaws = !options.resume && !source.tuning.lora &&
                       (in_module == source.module.roles.end() || in_module->second != frozen);
    const bool by_default = info.role == parameter || (info.role == frozen && thaws);
    const bool keeps_defaults = options.train.empty() || source.tuning.lora;
    const bool is_chosen = (keeps_defaults && by_default) || chosen.contains(info.name);
    if (!is_chosen || left_out.contains(info.name)) continue;
    require<UnsupportedError>(
        size_of(info.dtype) >= 4,
        "the weight \"{}\" is {}, in which small updates round to nothing\n  "
        "hint: allow repairs, export the model in float32, or freeze that weight.",
        info.name, info.dtype);
    parameters.push_back(info.name);
  }
  return parameters;
}

Job evaluation_job(Job base, const PreparedModel& source, const TrainerOptions& options,
                   UpdatePlan update, RankLayout team) {
  base.purpose = Purpose::evaluate;
  if (!team.is_alone()) base.budget.session_bytes += mpi_bytes;
  base.recipe = make_recipe(source, options, std::move(update), std::move(team));
  base.inputs = inputs_with_truth(source, options.loss);
  return base;
}

Job training_job(Job evaluation, const PreparedModel& source, const TrainerOptions& options) {
  Job job = std::move(evaluation);
  job.purpose = Purpose::train;
  job.mode = options.mode;
  job.stopped = choose_stopped(source, options);
  job.marks = choose_marks(source, options.recompute);
  if (job.is_stage()) job.recipe.recomputes_stages = std::exchange(job.marks, {}).has_value();
  // Outlined layers would share the first one's names in a profile.
  job.compiler.outline &= !options.profile;
  return job;
}

}  // namespace taut
