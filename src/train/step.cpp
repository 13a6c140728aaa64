#include "train/step.hpp"

#include <algorithm>

#include "ir/names.hpp"
#include "ir/search.hpp"
#include "ops/constant.hpp"
#include "ops/elementwise.hpp"
#include "ops/products.hpp"
#include "ops/regions.hpp"
#include "ops/shape.hpp"
#include "train/autodiff.hpp"
#include "train/gate.hpp"
#include "train/stage_loops.hpp"

// Between the two halves, the outputs are the loss, its weight and the fetched values. A step has
// after those the tensors whose gradients it returns, and then those whose gradients it tracks.

namespace taut {
namespace {

constexpr size_t weight_output = 1;

Objective add_loss_and_values(Graph& graph, const TensorSource& tensors, const Recipe& recipe) {
  Objective objective = add_objective(recipe.loss, tensors);
  // Unlike micro-batches, replicas may differ in their shapes.
  if (recipe.team.replicas() > 1 && objective.terms > 0)
    objective.weight = full_like(objective.loss, static_cast<double>(objective.terms));
  const Value weight = objective.weight ? cast(objective.weight, objective.loss.dtype())
                                        : full_like(objective.loss, 1);
  graph.outputs = {{"loss", objective.loss},
                   {objective.weight ? port::loss_weight : port::batch_count, weight}};
  for (const std::string& name : recipe.values) tensors.add_output(name);
  return objective;
}

std::vector<Merge> merges_of_loss_and_values(size_t outputs) {
  std::vector<Merge> merges(outputs, Merge::value);
  merges[0] = Merge::loss;
  merges[weight_output] = Merge::total;
  return merges;
}

void add_gradient_output(Graph& graph, const TensorSource& tensors, const std::string& name) {
  const Value x = tensors.existing(name);
  require<InputError>(is_float(x.dtype()), "\"{}\" is {}, and so has no gradient", name, x.type());
  graph.outputs.push_back({name, x});
}

Values take_last_outputs(Graph& graph, size_t count) {
  const Values all = graph.output_values();
  graph.outputs.resize(all.size() - count);
  return {all.end() - static_cast<int64_t>(count), all.end()};
}

Values tracked_tensors(Graph& graph, const Recipe& recipe) {
  if (!recipe.histogram) return {};
  if (!recipe.histogram->track.empty())
    return take_last_outputs(graph, recipe.histogram->track.size());
  Values products;
  for (const auto& node : graph.nodes()) {
    if (is_product(node->op) && is_float(node->types[0].dtype)) products.push_back(node->result());
  }
  return products;
}

void add_histogram(Graph& graph, const Values& gradients, double bin_edge) {
  constexpr double largest_f16 = 65504;
  const auto is_large = [&](const Values& x) {
    return Values{cast(less(bin_edge * largest_f16, abs(x[0])), DType::f32)};
  };
  Value large = full(graph, {DType::f32, {}}, 0);
  double count = 0;
  for (const Value gradient : gradients) {
    if (!gradient) continue;
    const Value wide = widen(gradient);
    large = large + emit(MapSum{scalar_body({wide}, is_large)}, wide);
    count += static_cast<double>(gradient.size());
  }
  require<InputError>(count > 0, "the loss scale has no gradient to track; name some in its track");
  graph.outputs.push_back({port::large_count, large});
  graph.outputs.push_back({port::tracked_count, full_like(large, count)});
}

Value add_loss_scale(Graph& graph, const Recipe& recipe) {
  return recipe.update.may_overflow ? graph.add_input(port::loss_scale, TensorType{DType::f64, {}})
                                    : Value();
}

/// It divides in f32 at least, since f16 cannot hold the usual scales.
Value unscaled(Value gradient, Value scale) {
  const Value wide = widen(gradient);
  return cast(wide / cast(scale, wide.dtype()), gradient.dtype());
}

/// Adds the backward pass of one micro-batch, and returns how to merge the outputs. These end with
/// the gradients, under the weights' names; `trained` gets the number of each one's input.
std::vector<Merge> add_backward(Graph& graph, const Recipe& recipe, const MicroBatches& batches,
                                bool checkpoints_loops, std::vector<size_t>& trained) {
  const Values tracked = tracked_tensors(graph, recipe);
  const Values fetched = take_last_outputs(graph, recipe.gradients.size());
  Values variables = fetched;
  std::vector<size_t> weights;
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    if (!recipe.update.weights.contains(graph.inputs()[i].name())) continue;
    variables.push_back(graph.inputs()[i]);
    weights.push_back(i);
  }
  const auto first_tracked = std::ssize(variables);
  variables.insert(variables.end(), tracked.begin(), tracked.end());

  const Value loss = graph.outputs[0].value;
  const Value scale = add_loss_scale(graph, recipe);
  const Gradients gradients =
      differentiate(scale ? loss * cast(scale, loss.dtype()) : loss, variables, checkpoints_loops);

  std::vector<Merge> merges = merges_of_loss_and_values(graph.outputs.size());
  // Replicas differ in all their data, and micro-batches only in what is cut.
  const std::vector<bool> is_activation = dependents_of(graph, [&](Value input) {
    return batches.count > 1 ? batches.inputs.contains(input.name())
                             : input.defined_by<Input>()->role == Role::data;
  });
  for (size_t i = 0; i < fetched.size(); ++i) {
    const Value gradient = gradients[i] ? gradients[i] : full_like(fetched[i], 0);
    graph.outputs.push_back(
        {gradient_name(recipe.gradients[i]), scale ? unscaled(gradient, scale) : gradient});
    merges.push_back(is_activation[fetched[i].node().position] ? Merge::activation_gradient
                                                               : Merge::weight_gradient);
  }
  if (recipe.histogram) {
    add_histogram(graph, {gradients.begin() + first_tracked, gradients.end()},
                  recipe.histogram->bin_edge);
    merges.resize(graph.outputs.size(), Merge::total);
  }
  // As in PyTorch, a weight with no gradient does not even decay.
  for (auto i = std::ssize(fetched); i < first_tracked; ++i) {
    if (!gradients[i]) continue;
    graph.outputs.push_back({variables[i].name(), gradients[i]});
    trained.push_back(weights[i - fetched.size()]);
  }
  merges.resize(graph.outputs.size(), Merge::weight_gradient);
  return merges;
}

std::vector<TrainedWeight> take_gradients(Graph& graph, const std::vector<size_t>& trained) {
  std::vector<TrainedWeight> weights;
  for (const Value gradient : take_last_outputs(graph, trained.size()))
    weights.push_back({graph.inputs()[trained[weights.size()]], gradient});
  return weights;
}

/// Adds all that a rank does before it hears from other replicas. `merges` is for the outputs that
/// it leaves.
PipelineEnds add_own_passes(Graph& graph, const Recipe& recipe, const MicroBatches& batches,
                            bool checkpoints_loops, std::vector<Merge>& merges) {
  if (recipe.team.stages > 1) {
    merges = merges_of_loss_and_values(graph.outputs.size());
    return loop_over_stage(
        graph, {recipe.team, batches, recipe.accumulation, &recipe.update,
                add_loss_scale(graph, recipe), checkpoints_loops || recipe.recomputes_stages});
  }
  std::vector<size_t> trained;
  merges = add_backward(graph, recipe, batches, checkpoints_loops, trained);
  require<InputError>(
      !trained.empty() || !recipe.gradients.empty(),
      "the loss depends on none of the trained weights, so there is nothing to train");
  if (batches.count > 1) {
    repeat_over(graph, batches, recipe.accumulation, graph.outputs[weight_output].value, merges);
  }
  merges.resize(merges.size() - trained.size());
  return {.weights = take_gradients(graph, trained)};
}

Replicas::Weighting weighting_of(const Graph& graph, const Recipe& recipe) {
  using enum Replicas::Weighting;
  if (const auto* ctc = std::get_if<CTC>(&recipe.loss);
      ctc && ctc->reduction == CTC::Reduction::sum)
    return summed;
  return graph.outputs[weight_output].name == port::loss_weight ? by_its_weight : by_samples;
}

}  // namespace

void choose_step_outputs(Graph& graph, const TensorSource& tensors, const Recipe& recipe) {
  add_loss_and_values(graph, tensors, recipe);
  for (const std::string& name : recipe.gradients) add_gradient_output(graph, tensors, name);
  if (!recipe.histogram) return;
  for (const std::string& name : recipe.histogram->track) add_gradient_output(graph, tensors, name);
}

Shards finish_step(Graph& graph, const Recipe& recipe, const MicroBatches& batches,
                   bool checkpoints_loops) {
  // Each micro-batch's mean would need the other replicas' counts before the verdict.
  const bool sums_means =
      recipe.accumulation == Accumulation::sum && batches.count > 1 && !batches.are_slices;
  require<UnsupportedError>(!sums_means || recipe.team.replicas() == 1 ||
                                uniform_value(graph.outputs[weight_output].value),
                            "replicas cannot sum the losses of micro-batches that are means over "
                            "labels\n  hint: take the "
                            "accumulation \"mean\", and raise the learning rate instead.");
  std::vector<Merge> merges;
  const auto [token, weights] = add_own_passes(graph, recipe, batches, checkpoints_loops, merges);
  std::optional<Replicas> replicas;
  if (!recipe.team.is_alone())
    replicas.emplace(graph, recipe.team, token, weighting_of(graph, recipe), merges, true);
  graph.outputs.erase(graph.outputs.begin() + weight_output);

  const size_t statistics = graph.updates.size();
  const UpdateReport report = replicas ? replicas->add_updates(recipe.update, weights)
                                       : add_optimizer(graph, recipe.update, weights);
  if (report.is_finite) {
    for (auto& [state, value] : std::span(graph.updates).first(statistics)) {
      value = select(report.is_finite, value, state);
    }
    graph.outputs.push_back({port::skipped, logical_not(report.is_finite)});
  }
  Values norms = report.norms;
  if (norms.size() > 1) {
    for (Value& norm : norms) norm = reshape(norm, {1});
  }
  if (!norms.empty())
    graph.outputs.push_back({port::gradient_norm, norms.size() > 1 ? concat(norms, 0) : norms[0]});
  if (replicas) return replicas->shards();
  add_gate(graph, graph.outputs[0].value);
  return {};
}

void choose_evaluation_outputs(Graph& graph, const TensorSource& tensors, const Recipe& recipe) {
  const Objective objective = add_loss_and_values(graph, tensors, recipe);
  if (!objective.label_count) return;
  graph.outputs.push_back({port::label_count, objective.label_count});
  graph.outputs.push_back({port::right_count, objective.right_count});
}

void finish_evaluation(Graph& graph, const Recipe& recipe, const MicroBatches& batches) {
  const size_t counts = std::holds_alternative<CrossEntropy>(recipe.loss) ? 2 : 0;
  std::vector<Merge> merges = merges_of_loss_and_values(graph.outputs.size() - counts);
  merges.resize(graph.outputs.size(), Merge::total);
  Value token;
  if (recipe.team.stages > 1) {
    token = loop_over_stage(graph, {recipe.team, batches}).token;
  } else if (batches.count > 1) {
    repeat_over(graph, batches, Accumulation::mean, graph.outputs[weight_output].value, merges);
  }
  if (recipe.team.is_alone()) return;
  const Replicas replicas(graph, recipe.team, token, weighting_of(graph, recipe), merges, false);
}

}  // namespace taut
