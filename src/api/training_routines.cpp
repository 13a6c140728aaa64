#include "api/training_routines.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "ir/names.hpp"
#include "ops/constant.hpp"
#include "train/autodiff.hpp"
#include "train/gate.hpp"
#include "train/optimizer.hpp"

namespace taut {
namespace {

using Names = std::vector<std::string>;

/// The candidates that any glob matches. A glob that matches none is almost surely a mistake.
std::set<std::string> matching(const Names& globs, const Names& candidates,
                               std::string_view option) {
  std::set<std::string> matches;
  for (const std::string& glob : globs) {
    bool found = false;
    for (const std::string& name : candidates) {
      if (name != glob && fnmatch(glob.c_str(), name.c_str(), FNM_NOESCAPE) != 0) continue;
      matches.insert(name);
      found = true;
    }
    require<InputError>(found, "{}: \"{}\" matches none of the model's weights, which are {}",
                        option, glob, quoted_list(candidates));
  }
  return matches;
}

/// The model's inputs, and the labels or the target unless the model has them.
std::vector<TensorInfo> inputs_with_truth(const Model& model, const Session& session,
                                          const Loss& loss) {
  const std::string& prediction = prediction_name(loss);
  session.require_tensor(prediction, "for the loss");
  std::vector<TensorInfo> inputs = model.inputs();
  const std::optional<std::string> truth = truth_name(loss);
  if (!truth || session.has_tensor(*truth)) return inputs;

  const bool is_f64 = session.declaration(prediction).value_or(TensorInfo{}).dtype == DType::f64;
  const DType real = is_f64 ? DType::f64 : DType::f32;
  inputs.push_back({*truth, std::holds_alternative<CrossEntropy>(loss) ? DType::i64 : real});
  return inputs;
}

struct Fetches {
  Names values;
  /// The tensors whose gradients are fetched.
  Names gradients;
};

Fetches sort_fetches(const Session& session, const TrainerOptions& options) {
  Fetches fetches;
  for (const std::string& name : options.fetch) {
    if (name == "loss") continue;
    const std::optional<std::string> base =
        session.has_tensor(name) ? std::nullopt : without_prefix(prefix::gradient, name);
    const std::string tensor = base.value_or(name);
    if (tensor != truth_name(options.loss)) session.require_tensor(tensor, "to fetch");
    (base ? fetches.gradients : fetches.values).push_back(tensor);
  }
  return fetches;
}

/// The loss is the first output.
Objective add_outputs(Graph& graph, const TensorSource& tensors, const Loss& loss,
                      const Names& fetched) {
  const Objective objective = add_objective(loss, tensors);
  graph.outputs.push_back({"loss", objective.loss});
  for (const std::string& name : fetched) tensors.add_output(name);
  return objective;
}

/// The last `fetched` outputs arrive as tensors, and leave as those tensors' gradients.
void add_training(Graph& graph, const Optimizer& optimizer, const std::set<std::string>& parameters,
                  size_t fetched) {
  const Value loss = graph.outputs.front().value;
  const std::span<Output> gradient_outputs = std::span(graph.outputs).last(fetched);
  Values variables;
  for (const Output& output : gradient_outputs) variables.push_back(output.value);
  for (const Value input : graph.inputs()) {
    if (parameters.contains(input.name())) variables.push_back(input);
  }

  const Gradients gradients = differentiate(loss, variables);
  std::vector<TrainedWeight> weights;
  for (size_t i = 0; i < variables.size(); ++i) {
    if (i < fetched) {
      gradient_outputs[i].value = gradients[i] ? gradients[i] : full_like(variables[i], 0);
    } else if (gradients[i]) {  // As in PyTorch, a weight with no gradient does not even decay.
      weights.push_back({variables[i], gradients[i]});
    }
  }
  require<InputError>(
      !weights.empty() || fetched > 0,
      "the loss depends on none of the trained weights, so there is nothing to train");
  add_optimizer(graph, optimizer, weights);
  add_gate(graph, loss);
}

}  // namespace

Names choose_parameters(const std::vector<InitializerInfo>& initializers,
                        const TrainerOptions& options) {
  using enum InitializerInfo::Role;
  Names candidates;
  for (const InitializerInfo& info : initializers) {
    if (is_float(info.dtype) && info.role != statistic) candidates.push_back(info.name);
  }
  const std::set<std::string> chosen = matching(options.train, candidates, "train");
  const std::set<std::string> frozen = matching(options.freeze, candidates, "freeze");

  Names parameters;
  for (const InitializerInfo& info : initializers) {
    const bool is_chosen =
        options.train.empty() ? info.role == parameter : chosen.contains(info.name);
    if (!is_chosen || frozen.contains(info.name)) continue;
    require<UnsupportedError>(size_of(info.dtype) >= 4,
                              "the weight \"{}\" is {}, in which small updates round to nothing\n  "
                              "hint: export the model in float32, or freeze that weight.",
                              info.name, info.dtype);
    parameters.push_back(info.name);
  }
  return parameters;
}

Routine training_step(const Model& model, const Session& session, const TrainerOptions& options,
                      const Names& parameters) {
  validate(options.optimizer);
  Routine routine = {inputs_with_truth(model, session, options.loss), options.mode};
  const Fetches fetches = sort_fetches(session, options);
  routine.watched = {fetches.gradients.begin(), fetches.gradients.end()};

  routine.choose_outputs = [fetches, loss = options.loss](Graph& graph,
                                                          const TensorSource& tensors) {
    add_outputs(graph, tensors, loss, fetches.values);
    for (const std::string& name : fetches.gradients) {
      const Value x = tensors.existing(name);
      require<InputError>(is_float(x.dtype()), "\"{}\" is {}, and so has no gradient", name,
                          x.type());
      graph.outputs.push_back({prefixed(prefix::gradient, name), x});
    }
  };
  routine.add_training = [optimizer = options.optimizer, fetched = fetches.gradients.size(),
                          trained = std::set(parameters.begin(), parameters.end())](Graph& graph) {
    add_training(graph, optimizer, trained, fetched);
  };
  return routine;
}

Routine evaluation(const Model& model, const Session& session, const TrainerOptions& options) {
  Routine routine = {inputs_with_truth(model, session, options.loss), Mode::eval};
  routine.choose_outputs = [fetched = sort_fetches(session, options).values, loss = options.loss](
                               Graph& graph, const TensorSource& tensors) {
    const Objective objective = add_outputs(graph, tensors, loss, fetched);
    if (!objective.accuracy) return;
    graph.outputs.push_back({"accuracy", objective.accuracy});
    graph.outputs.push_back({label_count_name, objective.label_count});
  };
  return routine;
}

}  // namespace taut
