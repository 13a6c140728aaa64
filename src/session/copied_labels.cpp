#include "session/copied_labels.hpp"

#include <algorithm>
#include <cmath>
#include <memory>
#include <ranges>

#include "base/elements.hpp"
#include "data/inputs.hpp"
#include "tune/node_builder.hpp"

namespace taut {
namespace {

enum class Similarity : uint8_t { differs, unclear, repeats };

/// Labels of one or two classes may match a mask or a few tokens by chance.
Similarity compare(const Tensor& labels, const Tensor& input, int64_t ignore_index) {
  if (!is_integer(input.dtype()) || input.size() != labels.size() || input.shape().size() < 2 ||
      input.shape().back() < 2)
    return Similarity::differs;
  std::set<int64_t> classes;
  int64_t changes = 0, previous = ignore_index;
  for (int64_t i = 0; i < labels.size(); ++i) {
    const int64_t label = Elements(labels).integer(i);
    if (label == ignore_index) continue;
    if (label != Elements(input).integer(i)) return Similarity::differs;
    if (classes.size() < 3) classes.insert(label);
    changes += std::exchange(previous, label) != label;
  }
  const int64_t rows = input.size() / input.shape().back();
  return classes.size() > 2 || changes > 2 * rows + 4 ? Similarity::repeats : Similarity::unclear;
}

/// Returns the last position of the first sequence whose token differs from both of its neighbours,
/// or 0. So none of the three is likely to be padding that the model ignores. The sequence has
/// `length` positions, which lie `stride` apart.
int64_t distinct_position(const Tensor& tokens, int64_t length, int64_t stride) {
  const Elements token(tokens);
  for (int64_t i = (length - 2) * stride; i > 0; i -= stride) {
    if (token.integer(i) != token.integer(i - stride) &&
        token.integer(i) != token.integer(i + stride))
      return i;
  }
  return 0;
}

/// What the scores at a position depend on.
enum class Dependence : uint8_t { unknown, own_token_alone, causal, not_own_token, later_tokens };

/// Returns the inputs that the tensor depends on. That leaves out the labels of a model that also
/// computes a loss of its own.
std::vector<std::string> inputs_behind(const std::string& tensor, const onnx::Model& model) {
  std::set<std::string> needed = {tensor};
  for (const onnx::Node& node : model.graph.nodes | std::views::reverse) {
    const auto is_needed = [&](const std::string& y) { return !y.empty() && needed.contains(y); };
    if (std::ranges::any_of(node.outputs, is_needed))
      for_each_read(node, [&](const std::string& x) { needed.insert(x); });
  }
  std::vector<std::string> names;
  for (const TensorInfo& input : onnx::fed_inputs(model)) {
    if (needed.contains(input.name)) names.push_back(input.name);
  }
  return names;
}

class CopyCheck {
 public:
  CopyCheck(Session& session, Job base, CrossEntropy loss, bool is_pipelined)
      : session_(session),
        loss_(std::move(loss)),
        is_pipelined_(is_pipelined),
        inputs_(onnx::fed_inputs(session.source().model)),
        sources_(inputs_behind(loss_.logits, session.source().model)),
        forward_(std::move(base)) {}

  void check(const Tensors& batch) {
    if (batches_to_skip_ > 0) {
      --batches_to_skip_;
      return;
    }
    const bool is_fed = batch.contains(loss_.labels);
    if (!is_fed && is_pipelined_) return;
    const Tensors values = is_fed ? batch : first_samples(batch);
    const Tensor labels = is_fed ? batch.at(loss_.labels) : computed_labels(values);
    if (labels.size() == 0) return;
    // Labels may have been flattened, along with the scores.
    const bool are_sequences =
        is_integer(labels.dtype()) && !labels.shape().empty() && labels.shape().back() > 1;
    // A later batch that happens to repeat its input must not end a run that is well under way.
    int64_t to_skip = INT64_MAX;
    for (const std::string& input : are_sequences ? sources_ : std::vector<std::string>()) {
      const bool is_same = input == loss_.labels;
      if (!values.contains(input) || (is_same && labels.shape().size() < 2)) continue;
      const Similarity similarity =
          is_same ? Similarity::repeats : compare(labels, values.at(input), loss_.ignore_index);
      if (similarity == Similarity::unclear && is_fed) to_skip = 0;
      if (similarity != Similarity::repeats) continue;
      Dependence dependence = find_dependence(input, first_samples(batch), labels, false);
      if (dependence == Dependence::own_token_alone && is_causal_along_axis_0(input, batch, labels))
        dependence = Dependence::causal;
      if (dependence == Dependence::own_token_alone && !is_same) {
        // It is no sequence model, unless its context only starts out with weights of 0.
        to_skip = std::min(to_skip, std::exchange(pause_, 8 * pause_));
      } else if (dependence != Dependence::not_own_token &&
                 dependence != Dependence::later_tokens) {
        fail<InputError>(
            "the labels \"{}\" {} the model's input \"{}\", so each position would learn to copy "
            "its own token\n  hint: to predict the next token, pass shift=True or --shift; if "
            "copying is meant, shift=False or --no-shift.",
            loss_.labels, is_same ? "are" : "repeat", input);
      }
    }
    batches_to_skip_ = to_skip;
  }

 private:
  /// Returns the smallest part of the batch that the model takes.
  Tensors first_samples(const Tensors& batch) const {
    const auto fixed = fixed_batch(inputs_);
    const int64_t samples = count_samples(inputs_, batch);
    const Shapes shapes = shapes_of(batch);
    Tensors part = batch;
    for (const TensorInfo& input : inputs_for(session_.source(), {.inputs = inputs_}, shapes)) {
      const Tensor& whole = batch.at(input.name);
      if (!holds_samples(input, shapes) || whole.shape()[0] != samples) continue;
      Shape shape = whole.shape();
      shape[0] = std::min(samples, fixed ? fixed->second : 1);
      part[input.name] = Tensor::borrow(whole.dtype(), shape, whole.data());
    }
    return part;
  }

  Tensor computed_labels(const Tensors& values) {
    forward_.inputs = inputs_;
    forward_.purpose = Purpose::infer;
    forward_.outputs = {loss_.labels};
    session_.forget(forward_);
    return run(values).at(loss_.labels);
  }

  /// PyTorch's recurrent layers put time first by default.
  bool is_causal_along_axis_0(const std::string& input, const Tensors& batch,
                              const Tensor& labels) try {
    return find_dependence(input, batch, labels, true) == Dependence::causal;
  } catch (const Error&) {
    return false;  // The whole batch may be more than the model, or the budget, takes at once.
  }

  /// Changes one token of the input, and sees at which positions the loss changes. That needs no
  /// more memory than an evaluation does, unlike a look at the scores.
  Dependence find_dependence(const std::string& input, Tensors values, const Tensor& labels,
                             bool is_time_major) {
    const Tensor tokens = values.at(input);
    const int64_t length = is_time_major ? tokens.shape().front() : tokens.shape().back();
    const int64_t stride = is_time_major ? tokens.size() / length : 1;
    const int64_t position = distinct_position(tokens, length, stride);
    // No stage runs the whole model, and a scale that is taken from all positions reaches them all.
    const std::vector<onnx::Node>& nodes = session_.source().model.graph.nodes;
    if (position == 0 || is_pipelined_ || std::ranges::any_of(nodes, [](const auto& node) {
          return node.op_type.starts_with("DynamicQuantize");
        }))
      return Dependence::unknown;
    Tensor other_tokens = tokens;
    MutableElements(other_tokens).set(position, Elements(tokens), position - stride);

    const CrossEntropy trial = {
        .logits = loss_.logits, .labels = loss_.labels + "___trial", .axis = loss_.axis};
    forward_.inputs = inputs_;
    forward_.inputs.push_back({trial.labels, DType::i64});
    forward_.purpose = Purpose::evaluate;
    forward_.recipe.loss = trial;
    session_.forget(forward_);
    const Ints classes = to_ints(labels);
    const auto counted = std::ranges::find_if(
        classes, [&](int64_t label) { return label >= 0 && label != loss_.ignore_index; });
    const auto change_at = [&](int64_t place) {
      Ints one_label(tokens.size(), trial.ignore_index);
      one_label[place] = counted == classes.end() ? 0 : *counted;
      values[trial.labels] =
          Tensor(labels.shape().size() == 1 ? Shape{tokens.size()} : tokens.shape(), one_label);
      values[input] = tokens;
      const double loss = run(values).at("loss").item();
      values[input] = other_tokens;
      return std::abs(run(values).at("loss").item() - loss);
    };
    const double before = change_at(position - stride), own = change_at(position),
                 after = change_at(position + stride);
    session_.forget(forward_);
    // Rounding may differ a little, as it does when a token goes to another expert.
    if (before > std::max(1e-5, 1e-4 * std::max(own, after))) return Dependence::later_tokens;
    if (own == 0 && after > 0) return Dependence::not_own_token;
    if (own > 0) return after == 0 ? Dependence::own_token_alone : Dependence::causal;
    return Dependence::unknown;
  }

  Tensors run(const Tensors& values) {
    return session_.run(forward_, session_.values_for(forward_, values), {});
  }

  Session& session_;
  CrossEntropy loss_;
  bool is_pipelined_;
  /// The model's inputs, and the names of those that the scores depend on.
  std::vector<TensorInfo> inputs_;
  std::vector<std::string> sources_;
  int64_t batches_to_skip_ = 0, pause_ = 1;
  /// The session keeps its address, so it lives as long as the check.
  Job forward_;
};

}  // namespace

BatchCheck check_for_copied_labels(Session& session, const Job& base, const Loss& loss,
                                   bool is_pipelined) {
  const auto* entropy = std::get_if<CrossEntropy>(&loss);
  if (!entropy || entropy->shift.has_value()) return nullptr;
  return [own = std::make_shared<CopyCheck>(session, base, *entropy, is_pipelined)](
             const Tensors& batch) { own->check(batch); };
}

}  // namespace taut
