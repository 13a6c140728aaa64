// The exporters and the model libraries spell each regulariser in several ways. So this file does
// not match nodes, but follows each draw through the arithmetic that is done on it.

#include "import/preparation/training_noise.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <ranges>
#include <unordered_set>
#include <variant>

#include "base/elements.hpp"
#include "formats/onnx_metadata.hpp"
#include "import/lowering.hpp"
#include "import/preparation/exporters/exporter.hpp"
#include "import/preparation/name_parts.hpp"
#include "import/preparation/pytorch.hpp"

namespace taut {
namespace {

/// gain * x + offset
struct Affine {
  double gain = 1, offset = 0;

  double at(double x) const { return gain * x + offset; }
  Affine after(const Affine& inner) const { return {gain * inner.gain, at(inner.offset)}; }
};

/// A tensor whose elements all have this value.
struct Number {
  double value;
  /// Whether it has a name from the module, and so may be learned.
  bool is_named = false;
};

/// Another tensor times a number.
struct Multiple {
  std::string x;
  double factor;
};

/// A standard deviation that the model computes.
struct ComputedDeviation {};

struct Noise {
  double mean = 0;
  /// The width of the interval. Only uniform noise has one.
  std::optional<double> width;
  /// Whether anything else reads it, as when it is a sampler's start or a loss's target.
  bool is_shared = false;
  /// Whether nothing but numbers in the code have scaled it.
  bool has_literal_scale = true;
};

/// A tensor that is one of two functions of x, as a draw decides. Without an x it is a mask.
struct RandomChoice {
  const onnx::Node* draw;
  /// The probability of `heads`.
  double odds;
  Affine heads = {0, 1}, tails = {0, 0};
  std::string x;
};

using NoiseFact =
    std::variant<std::monostate, Number, Multiple, ComputedDeviation, Noise, RandomChoice>;

bool is_draw(const onnx::Node& node) {
  return is_any_of(node, {"Bernoulli", "RandomNormal", "RandomNormalLike", "RandomUniform",
                          "RandomUniformLike"});
}

bool is_near(double x, double y) { return std::abs(x - y) < 1e-4; }

NoiseFact number_in(const onnx::Initializer& initializer) {
  const auto* tensor = std::get_if<Tensor>(&initializer.content);
  return tensor && tensor->size() == 1 ? NoiseFact(Number{Elements(*tensor).real(0)}) : NoiseFact();
}

/// Returns the number that a Constant or a ConstantOfShape holds.
NoiseFact number_in(const onnx::Node& node) {
  if (node.attributes.empty()) return Number{0};
  const onnx::Attribute::Value& value = node.attributes[0].value;
  if (const auto* tensor = std::get_if<onnx::Initializer>(&value)) return number_in(*tensor);
  if (const auto* real = std::get_if<float>(&value)) return Number{*real};
  if (const auto* integer = std::get_if<int64_t>(&value))
    return Number{static_cast<double>(*integer)};
  return {};
}

/// Swaps the two cases if necessary, so that `heads` is the one that keeps x.
RandomChoice kept_first(RandomChoice choice) {
  if (choice.heads.gain != 0) return choice;
  std::swap(choice.heads, choice.tails);
  choice.odds = 1 - choice.odds;
  return choice;
}

bool only_zeroes(const RandomChoice& choice) {
  return choice.tails.gain == 0 && choice.tails.offset == 0 && choice.heads.offset == 0;
}

/// Alpha dropout sets what it drops to SELU's lower limit, and then restores mean and variance.
bool is_alpha_dropout(const RandomChoice& choice) {
  constexpr double limit = 1.7580993408473766;
  const double dropped = 1 - choice.odds;
  const double gain = 1 / std::sqrt((limit * limit * dropped + 1) * choice.odds);
  return is_near(choice.heads.gain, gain) && choice.tails.gain == 0 &&
         is_near(choice.heads.offset, limit * gain * dropped) &&
         is_near(choice.tails.offset, -limit * gain * choice.odds);
}

/// Both exporters give a node the path of its module, which may be such as "blocks.0.drop_path".
bool is_named_for_dropping(const onnx::Node& node) {
  return has_part(node.name, "drop") ||
         has_part(onnx::metadata(node, "pkg.torch.onnx.class_hierarchy"), "Drop");
}

class NoiseFinder {
 public:
  explicit NoiseFinder(const onnx::Graph& graph) {
    for (const onnx::Initializer& initializer : graph.initializers) {
      // A single number with a name from the module may be learned.
      const bool is_of_a_layer = initializer.name.find('.') != std::string::npos;
      if (!is_of_a_layer) facts_[initializer.name] = number_in(initializer);
      if (auto* number = std::get_if<Number>(&facts_[initializer.name]))
        number->is_named = !is_made_up(initializer.name);
      // Dynamo names what it computed ahead after the last op.
      const std::string_view op = without_number(initializer.name).value_or(initializer.name);
      if (op == "exp" || op == "softplus") facts_[initializer.name] = ComputedDeviation{};
      shows_evaluation_ |= initializer.name.starts_with("onnx::Conv_");
    }
    for (const onnx::ValueInfo& output : graph.outputs) ++reads_[output.name];
    for (const onnx::Node& node : graph.nodes) {
      if (is_op(node, "Shape") || is_draw(node)) continue;
      for (size_t i = 0; i < node.inputs.size(); ++i)
        reads_[node.inputs[i]] += i == 0 || !is_op(node, "CastLike") ? 1 : 0;
    }
    for (const onnx::Node& node : graph.nodes | std::views::reverse) {
      const auto feeds_a_layer = [&](const std::string& y) { return feeds_layers_.contains(y); };
      if (is_any_of(node, {"Conv", "ConvTranspose", "GRU", "Gemm", "LSTM", "MatMul", "RNN"}) ||
          std::ranges::any_of(node.outputs, feeds_a_layer))
        feeds_layers_.insert(node.inputs.begin(), node.inputs.end());
    }
    for (const onnx::Node& node : graph.nodes) {
      note_mode(node);
      if (node.outputs.size() != 1) continue;
      NoiseFact fact = follow(node);
      if (auto* noise = std::get_if<Noise>(&fact)) {
        noise->is_shared |= reads_[node.outputs[0]] > 1;
        for (const size_t slot : {0, 1}) {
          const auto* number = input<Number>(node, slot);
          noise->has_literal_scale &= !number || !number->is_named;
        }
      }
      const auto* choice = std::get_if<RandomChoice>(&fact);
      if (choice && !choice->x.empty() && completes_dropout(node, kept_first(*choice))) continue;
      facts_[node.outputs[0]] = std::move(fact);
    }
  }

  NodeReplacements take() && {
    const bool shows_training = shows_training_ || !certain_.empty();
    if (shows_training || !shows_evaluation_) certain_.merge(likely_);
    if (shows_training) certain_.merge(doubtful_);
    return std::move(certain_);
  }

 private:
  template <class T>
  const T* input(const onnx::Node& node, size_t slot) const {
    const auto found = slot < node.inputs.size() ? facts_.find(node.inputs[slot]) : facts_.end();
    return found == facts_.end() ? nullptr : std::get_if<T>(&found->second);
  }

  void note_mode(const onnx::Node& node) {
    if (is_op(node, "Dropout")) {
      const auto* flag = input<Number>(node, 2);
      (flag && flag->value == 0 ? shows_evaluation_ : shows_training_) = true;
    } else if (is_op(node, "BatchNormalization")) {
      const bool is_training =
          node.outputs.size() > 1 || node.attribute_or<int64_t>("training_mode", 0) != 0 ||
          (node.find_attribute("training_mode") && was_training_batch_norm(node));
      (is_training ? shows_training_ : shows_evaluation_) = true;
    }
  }

  static void bypass(NodeReplacements& replacements, const onnx::Node& node, const std::string& x) {
    replacements[&node] = {
        .name = node.name, .op_type = "Identity", .inputs = {x}, .outputs = node.outputs};
  }

  bool completes_dropout(const onnx::Node& node, const RandomChoice& choice) {
    const double mean_gain = choice.heads.gain * choice.odds;
    const auto* multiple = std::get_if<Multiple>(&facts_[choice.x]);
    if (is_alpha_dropout(choice) || (only_zeroes(choice) && is_near(mean_gain, 1))) {
      bypass(certain_, node, choice.x);
    } else if (only_zeroes(choice) && multiple && is_near(mean_gain * multiple->factor, 1)) {
      bypass(certain_, node, multiple->x);
    } else if (only_zeroes(choice) && choice.heads.gain == 1) {
      // The scaling may be yet to come.
      bypass(is_named_for_dropping(node) ? likely_ : doubtful_, node, choice.x);
    }
    return certain_.contains(&node);
  }

  NoiseFact follow(const onnx::Node& node) {
    if (is_any_of(node, {"Constant", "ConstantOfShape"})) return number_in(node);
    if (is_draw(node)) return drawn(node);
    if (node.inputs.empty()) return {};
    if (is_any_of(node,
                  {"Cast", "CastLike", "Expand", "Identity", "Reshape", "Squeeze", "Unsqueeze"}))
      return rearranged(node);
    if (is_any_of(node, {"Exp", "Softplus"}) ||
        (is_op(node, "Sqrt") && input<ComputedDeviation>(node, 0)))
      return ComputedDeviation{};
    if (is_op(node, "Neg")) return mapped(node.inputs[0], {-1, 0});
    if (is_op(node, "Not") && input<RandomChoice>(node, 0)) return mapped(node.inputs[0], {-1, 1});
    if (is_op(node, "Floor")) return floored(node);
    if (is_op(node, "Where") && node.inputs.size() == 3) return selected(node);
    if (node.inputs.size() != 2) return {};
    if (is_any_of(node, {"Greater", "GreaterOrEqual", "Less", "LessOrEqual"}))
      return compared(node);
    if (is_any_of(node, {"Add", "Div", "Mul", "Sub"})) return combined(node);
    if (const auto* slope = is_op(node, "PRelu") ? input<Noise>(node, 1) : nullptr;
        slope && slope->width) {
      bypass(certain_, node, node.inputs[0]);
      certain_[&node].op_type = "LeakyRelu";
      certain_[&node].attributes = {{"alpha", static_cast<float>(slope->mean)}};
    }
    return {};
  }

  NoiseFact drawn(const onnx::Node& node) const {
    const auto* filling = input<Number>(node, 0);
    if (is_op(node, "Bernoulli"))
      return filling ? NoiseFact(RandomChoice{&node, filling->value}) : NoiseFact();
    if (node.op_type.starts_with("RandomNormal"))
      return Noise{.mean = node.attribute_or("mean", 0.0f)};
    const double low = node.attribute_or("low", 0.0f), high = node.attribute_or("high", 1.0f);
    return Noise{(low + high) / 2, high - low};
  }

  NoiseFact rearranged(const onnx::Node& node) {
    const auto* choice = input<RandomChoice>(node, 0);
    const bool shows_x = input<Multiple>(node, 0) || (choice && !choice->x.empty());
    const std::optional<DType> to = onnx::dtype_from_code(node.attribute_or<int64_t>("to", 0));
    const bool rounds = to && !is_float(*to) && input<Noise>(node, 0);
    return rounds || (shows_x && !is_op(node, "Identity")) ? NoiseFact() : facts_[node.inputs[0]];
  }

  NoiseFact mapped(const std::string& x, const Affine& line) {
    NoiseFact fact = facts_[x];
    if (auto* number = std::get_if<Number>(&fact)) {
      number->value = line.at(number->value);
    } else if (auto* noise = std::get_if<Noise>(&fact)) {
      noise->mean = line.at(noise->mean);
      if (noise->width) *noise->width *= std::abs(line.gain);
    } else if (auto* choice = std::get_if<RandomChoice>(&fact)) {
      choice->heads = line.after(choice->heads), choice->tails = line.after(choice->tails);
    } else if (!std::holds_alternative<ComputedDeviation>(fact)) {
      return line.offset == 0 ? NoiseFact(Multiple{x, line.gain}) : NoiseFact();
    }
    return fact;
  }

  /// The probability that uniform noise is below the bound.
  static double share_below(const Noise& noise, double bound) {
    return std::clamp((bound - noise.mean) / *noise.width + 0.5, 0.0, 1.0);
  }

  NoiseFact floored(const onnx::Node& node) const {
    const auto* noise = input<Noise>(node, 0);
    if (!noise || noise->width != 1.0 || std::abs(noise->mean - 1) > 0.5) return {};
    return RandomChoice{&node, 1 - share_below(*noise, 1)};
  }

  NoiseFact compared(const onnx::Node& node) const {
    const size_t slot = input<Noise>(node, 0) ? 0 : 1;
    const auto* noise = input<Noise>(node, slot);
    const auto* bound = input<Number>(node, 1 - slot);
    if (!noise || !noise->width || !bound) return {};
    const double below = share_below(*noise, bound->value);
    return RandomChoice{&node, node.op_type.starts_with("Less") == (slot == 0) ? below : 1 - below};
  }

  NoiseFact selected(const onnx::Node& node) const {
    const auto* mask = input<RandomChoice>(node, 0);
    const auto *first = input<Number>(node, 1), *second = input<Number>(node, 2);
    if (!mask || !mask->x.empty() || (!first && !second)) return {};
    const auto line_for = [&](const Affine& condition) {
      const Number* number = condition.offset != 0 ? first : second;
      return number ? Affine{0, number->value} : Affine();
    };
    return RandomChoice{mask->draw, mask->odds, line_for(mask->heads), line_for(mask->tails),
                        first && second ? "" : node.inputs[first ? 2 : 1]};
  }

  NoiseFact combined(const onnx::Node& node) {
    const bool adds = is_op(node, "Add"), subtracts = is_op(node, "Sub"),
               multiplies = is_op(node, "Mul");
    if (const auto* number = input<Number>(node, 1)) {
      const double c = number->value;
      return mapped(node.inputs[0], adds || subtracts ? Affine{1, adds ? c : -c}
                                                      : Affine{multiplies ? c : 1 / c, 0});
    }
    if (is_op(node, "Div")) return {};
    if (const auto* number = input<Number>(node, 0)) {
      const double c = number->value;
      return mapped(node.inputs[1], multiplies ? Affine{c, 0} : Affine{adds ? 1.0 : -1.0, c});
    }
    const auto *first = input<RandomChoice>(node, 0), *second = input<RandomChoice>(node, 1);
    if (adds && first && second) return summed(*first, *second);
    for (const size_t slot : {1, 0}) {
      const auto* mask = input<RandomChoice>(node, slot);
      if (multiplies && mask && mask->x.empty()) {
        return RandomChoice{mask->draw,
                            mask->odds,
                            {mask->heads.offset, 0},
                            {mask->tails.offset, 0},
                            node.inputs[1 - slot]};
      }
      const auto* noise = input<Noise>(node, slot);
      if (noise && (slot == 1 || !subtracts)) return disturbed(node, *noise, 1 - slot);
    }
    return {};
  }

  static NoiseFact summed(const RandomChoice& a, const RandomChoice& b) {
    if (a.draw != b.draw || (!a.x.empty() && !b.x.empty())) return {};
    const auto sum = [](const Affine& p, const Affine& q) {
      return Affine{p.gain + q.gain, p.offset + q.offset};
    };
    return RandomChoice{a.draw, a.odds, sum(a.heads, b.heads), sum(a.tails, b.tails), a.x + b.x};
  }

  /// The node adds noise to the input in `slot`, subtracts it, or multiplies by it.
  NoiseFact disturbed(const onnx::Node& node, const Noise& noise, size_t slot) {
    const bool multiplies = is_op(node, "Mul");
    if (noise.is_shared || input<Noise>(node, slot)) return {};
    if (multiplies && is_near(noise.mean, 0) && !input<ComputedDeviation>(node, slot))
      return Noise{.has_literal_scale = false};
    // A regulariser disturbs what a later layer reads. A policy or a sampler disturbs its result,
    // and does so in evaluation too.
    const bool regularises = noise.has_literal_scale && feeds_layers_.contains(node.outputs[0]);
    if (is_near(noise.mean, multiplies ? 1 : 0))
      bypass(regularises ? likely_ : doubtful_, node, node.inputs[slot]);
    return {};
  }

  std::unordered_map<std::string, NoiseFact> facts_;
  std::unordered_set<std::string> feeds_layers_;
  std::unordered_map<std::string, int> reads_;
  /// The likely ones hold unless the file shows evaluation mode, and the doubtful ones only if it
  /// shows training mode.
  NodeReplacements certain_, likely_, doubtful_;
  bool shows_training_ = false, shows_evaluation_ = false;
};

}  // namespace

NodeReplacements without_training_noise(const onnx::Model& model) {
  if (std::ranges::none_of(model.graph.nodes, is_draw) || !is_from_pytorch(model)) return {};
  return NoiseFinder(model.graph).take();
}

}  // namespace taut
