#include "api/job_description.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

#include "base/digest.hpp"

namespace taut {
namespace {

/// Of all that a model computes, but not of its weights' values.
class ModelDigest {
 public:
  explicit ModelDigest(const Session& session) : weights_(session.weights().roles()) {
    add(session.source().model.graph);
    add(session.source().model.functions);
  }
  int64_t value() const { return digest_.value(); }

 private:
  template <class T>
  void add(const std::vector<T>& items) {
    add(items.size());
    for (const T& item : items) add(item);
  }
  template <class T>
  void add(const T& value) {
    if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>)
      digest_.add(fmt::format("{},", value));
  }
  void add(const onnx::Graph& graph) { add(graph.initializers), add(graph.nodes); }
  void add(const onnx::Function& function) {
    add(function.name), add(function.attribute_defaults), add(function.nodes);
  }
  void add(const onnx::Node& node) {
    add(node.domain), add(node.op_type), add(node.inputs), add(node.outputs), add(node.attributes);
  }
  void add(const onnx::Attribute& attribute) {
    add(attribute.name);
    std::visit([this](const auto& value) { this->add(value); }, attribute.value);
  }
  void add(const onnx::Initializer& initializer) {
    add(initializer.name);
    const auto* tensor = std::get_if<Tensor>(&initializer.content);
    if (tensor) add(fmt::format("{}", type_of(*tensor)));
    if (tensor && !weights_.contains(initializer.name)) digest_.add(bytes_of(*tensor));
  }

  const std::map<std::string, Role>& weights_;
  Digest digest_;
};

std::string describe_model(const Session& session) {
  const onnx::Graph& graph = session.source().model.graph;
  return fmt::format("{} nodes, {} initializers, {}", graph.nodes.size(), graph.initializers.size(),
                     fingerprint_of(ModelDigest(session).value()));
}

std::string describe_loss(const Loss& loss) {
  const auto choice = [](std::optional<bool> flag) {
    return flag ? fmt::to_string(*flag) : "not set";
  };
  constexpr std::array kinds = {"the tensor", "cross-entropy",        "mse",
                                "l1",         "binary cross-entropy", "ctc"};
  static_assert(kinds.size() == std::variant_size_v<Loss>);
  std::string text =
      fmt::format("{} \"{}\" {}", kinds[loss.index()], prediction_name(loss), truth_names(loss));
  if (const auto* own = std::get_if<CrossEntropy>(&loss)) {
    text += fmt::format(", ignoring {}, axis {}, class weights {}, smoothing {}, shift {}",
                        own->ignore_index, own->axis, own->class_weights, own->label_smoothing,
                        choice(own->shift));
  }
  if (const auto* own = std::get_if<BinaryCrossEntropy>(&loss)) {
    text += fmt::format(", class weights {}, smoothing {}, from logits {}", own->class_weights,
                        own->label_smoothing, own->from_logits);
  }
  if (const auto* own = std::get_if<CTC>(&loss)) {
    text += fmt::format(", blank {}, sum {}, zero infinity {}, from logits {}, batch major {}",
                        own->blank, own->reduction == CTC::Reduction::sum, own->zero_infinity,
                        choice(own->from_logits), own->batch_major);
  }
  return text;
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
      {"the loss", describe_loss(options.loss)},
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
