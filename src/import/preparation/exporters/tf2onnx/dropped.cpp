// A layer whose zero bias was dropped is written byte for byte like one made with use_bias=False.
// But a bias is zero only until the first step of training, and until then the kernel is what
// Keras's initializer drew. So such a kernel is the evidence, since Keras's layers have a bias by
// default. For a norm, a gamma of ones is.

#include <algorithm>
#include <cmath>
#include <ranges>
#include <unordered_map>

#include "base/elements.hpp"
#include "import/preparation/appearance.hpp"
#include "import/preparation/exporters/layers.hpp"
#include "import/preparation/exporters/tf2onnx/tf2onnx.hpp"
#include "import/preparation/name_parts.hpp"
#include "ops/constant.hpp"

namespace taut::tf2onnx {
namespace {

/// A kernel with fewer values could pass for a draw by chance.
constexpr int64_t telling_size = 64;

/// The start of a kernel, as a sample of the distribution that it came from.
class KernelSample {
 public:
  explicit KernelSample(const Tensor& kernel) {
    for (const double x : first_values(kernel)) {
      ++count_;
      largest_ = std::max(largest_, std::abs(x));
      squares_ += x * x;
    }
  }

  /// Keras draws from a uniform distribution, or from a normal one that is cut off at two standard
  /// deviations. Either has a sharp bound, which training soon breaks.
  bool is_drawn_with(double variance) const {
    return fits(variance, std::sqrt(3 * variance), 0.8) ||
           fits(variance, 2.2737 * std::sqrt(variance), 1.37);
  }

  bool is_uniform_draw() const { return fits(largest_ * largest_ / 3, largest_, 0.8); }

 private:
  /// `spread` is the variance of x * x in units of the square of its mean.
  bool fits(double variance, double bound, double spread) const {
    const double misfit = std::abs(std::log(squares_ / count_ / variance));
    // A handful of values says nothing of their variance.
    return largest_ <= bound * (1 + 1e-6) &&
           (count_ < 16 || misfit <= 4 * std::sqrt(spread / count_));
  }

  double count_ = 0, largest_ = 0, squares_ = 0;
};

bool is_untrained(const onnx::Node& layer, const Tensor& kernel, int64_t width) {
  const Shape& shape = kernel.shape();
  const bool is_convolution = is_any_of(layer, {"Conv", "ConvTranspose"});
  if (!is_convolution && shape.size() != 2) return false;
  const auto taps = static_cast<double>(kernel.size()) / static_cast<double>(shape[0] * shape[1]);
  const double fan_in = static_cast<double>(kernel.size()) / static_cast<double>(width);
  const double fan_out = taps * static_cast<double>(width);
  const KernelSample sample(kernel);
  // Attention's kernels had three axes, and so other fans than they seem to have. Those of Keras 2
  // are read by nodes that the exporter made.
  const std::string_view name = last_part(layer_of(layer));
  if (name == "query" || name == "key" || name == "value" || name == "attention_output" ||
      layer.name.starts_with("Gemm__"))
    return sample.is_uniform_draw() || sample.is_drawn_with(2 / (fan_in + fan_out));
  if (name.empty()) return false;
  // Keras counts all channels as the inputs of a depthwise kernel, and one channel's as its
  // outputs.
  const auto groups = static_cast<double>(layer.attribute_or<int64_t>("group", 1));
  // These are Glorot's initializer, which is the default, and He's.
  return sample.is_drawn_with(2 / (fan_in + fan_out)) || sample.is_drawn_with(2 / fan_in) ||
         (groups > 1 && sample.is_drawn_with(2 / (fan_in * groups + fan_out / groups)));
}

class DroppedWeightRestorer {
 public:
  DroppedWeightRestorer(onnx::Model& model, Findings& findings)
      : editor_(model), findings_(findings) {
    for (onnx::Node& node : model.graph.nodes) {
      if (node.outputs.size() != 1) continue;
      producers_[node.outputs[0]] = &node;
      layers_[std::string(layer_of(node))].push_back(&node);
    }
  }

  void run() && {
    std::vector<onnx::Node*> sure, likely;
    Names without_bias;
    const NameSet settled = find_inputs_of_trained_layers();
    for (onnx::Node& node : editor_.model().graph.nodes) {
      if (node.inputs.size() < 2 || node.outputs.size() != 1 || has_bias(node)) continue;
      const Tensor* kernel = kernel_of(node);
      const auto width = kernel ? output_width(node, kernel->shape()) : std::nullopt;
      if (!width || is_shifted(node.outputs[0], *width)) continue;
      if (settled.contains(node.outputs[0]) || !is_untrained(node, *kernel, *width)) {
        without_bias.push_back(label_of(node));
      } else {
        (kernel->size() >= telling_size ? sure : likely).push_back(&node);
      }
    }
    // If trained layers have no bias, a layer with a small kernel more likely had none either.
    if (without_bias.empty()) sure.insert(sure.end(), likely.begin(), likely.end());
    // Readers must be looked up while the nodes' outputs still have their names.
    const std::vector<UntrainedNorm> norms = find_untrained_norms();
    for (onnx::Node* node : sure) add_bias(*node);
    for (const UntrainedNorm& norm : norms) complete(norm);
    std::move(editor_).finish();
    findings_.add_repair(biases_back, restored_);
    findings_.add_note("these layers have no bias, and nothing shows that one was dropped",
                       without_bias);
  }

 private:
  struct UntrainedNorm {
    onnx::Node* last;
    /// The name is empty if gamma was dropped too.
    std::string gamma;
    TensorType type;
  };

  const Tensor* kernel_of(const onnx::Node& node) const {
    return is_literal(node.inputs[1]) ? nullptr : editor_.find_float(node.inputs[1]);
  }

  static bool has_bias(const onnx::Node& node) {
    if (!is_any_of(node, {"Conv", "ConvTranspose", "Gemm", "MatMul"}) || has_bias_input(node))
      return true;
    // The first half of a separable convolution never has a bias.
    return has_part(node.name, "separable_conv") && last_part(node.name) == "depthwise";
  }

  /// A short run may leave a kernel looking new. But new layers come after the trained ones.
  NameSet find_inputs_of_trained_layers() const {
    NameSet tensors;
    const auto is_found = [&](const std::string& name) { return tensors.contains(name); };
    for (const onnx::Node& node : editor_.model().graph.nodes | std::views::reverse) {
      const bool adds_bias = last_part(node.name).starts_with("BiasAdd") ||
                             (is_any_of(node, {"Conv", "Gemm"}) && has_bias_input(node));
      const Tensor* bias =
          adds_bias && !node.inputs.empty() ? editor_.find_float(node.inputs.back()) : nullptr;
      if ((bias && !is_uniform(*bias)) || std::ranges::any_of(node.outputs, is_found))
        tensors.insert(node.inputs.begin(), node.inputs.end());
    }
    return tensors;
  }

  /// Whether a bias or a BatchNormalization shifts the tensor; a layer before a norm is made
  /// without a bias. A table of positions is no bias, and has more values than the layer has
  /// features.
  bool is_shifted(const std::string& tensor, int64_t width) const {
    return std::ranges::any_of(editor_.final_readers(tensor), [&](const Reader& reader) {
      const onnx::Node& node = *reader.node;
      // The ops of a LayerNormalization are the same, but compute their statistics.
      if (is_op(node, "BatchNormalization"))
        return node.inputs.size() == 5 && editor_.find_float(node.inputs[3]) != nullptr;
      const Tensor* operand = editor_.find_float(other_operand(reader));
      if (!operand) return false;
      if (is_op(node, "Mul")) return has_part(node.name, "/batchnorm");
      return is_op(node, "Add") && (is_per_feature(*operand) || operand->size() == width);
    });
  }

  /// Calls of one layer get one weight, since they have the same `owner`.
  const std::string& weight_for(const std::string& owner, std::string_view layer,
                                std::string_view leaf, const TensorType& type, double value) {
    std::string& name = made_[fmt::format("{} {}", owner, leaf)];
    if (!name.empty()) return name;
    name = editor_.fresh_name(fmt::format("{}/{}", layer, leaf));
    editor_.add_initializer(name, filled(type, value));
    findings_.remarks[name] = fmt::format("was dropped for being {}", value == 0 ? "zero" : "one");
    restored_.push_back(name);
    return name;
  }

  void add_bias(onnx::Node& node) {
    const Tensor& kernel = *kernel_of(node);
    const std::string layer = layer_of(node).empty() ? label_of(node) : std::string(layer_of(node));
    const std::string& bias = weight_for(
        node.inputs[1], layer, "bias", {kernel.dtype(), {*output_width(node, kernel.shape())}}, 0);
    if (is_op(node, "MatMul")) return editor_.apply_after(node, "Add", bias);
    node.inputs.resize(2);
    node.inputs.push_back(bias);
    // With no bias to multiply, a Gemm's beta may be anything.
    std::erase_if(node.attributes, [](const onnx::Attribute& each) { return each.name == "beta"; });
  }

  std::vector<UntrainedNorm> find_untrained_norms() const {
    std::vector<UntrainedNorm> norms;
    for (const auto& [layer, nodes] : layers_) {
      const auto is_mean = [](const onnx::Node* node) { return has_part(node->name, "/moments/"); };
      if (std::ranges::any_of(nodes, is_mean)) find_norm_by_moments(nodes, norms);
      for (onnx::Node* node : nodes) find_fused_norm(*node, norms);
    }
    return norms;
  }

  /// Keras's LayerNormalization and GroupNormalization, whose gamma stays since it is broadcast.
  void find_norm_by_moments(const std::vector<onnx::Node*>& nodes,
                            std::vector<UntrainedNorm>& norms) const {
    UntrainedNorm norm = {};
    for (onnx::Node* node : nodes) {
      if (!is_any_of(*node, {"Add", "Mul", "Sub"})) continue;
      norm.last = node;
      for (const std::string& input : node->inputs) {
        const Tensor* value = editor_.find_float(input);
        if (!value || value->shape().empty()) continue;
        const bool is_ones =
            value->size() > 0 && is_uniform(*value) && Elements(*value).real(0) == 1;
        if (!is_op(*node, "Mul") || !is_ones || !norm.gamma.empty()) return;
        norm.gamma = input, norm.type = type_of(*value);
      }
    }
    if (!norm.gamma.empty()) norms.push_back(norm);
  }

  /// Keras 2 computes a LayerNormalization with a batch norm between two reshapes.
  void find_fused_norm(const onnx::Node& node, std::vector<UntrainedNorm>& norms) const {
    if (!is_op(node, "BatchNormalization") || node.inputs.size() != 5 ||
        !producers_.contains(node.inputs[3]) || editor_.readers(node.outputs[0]).size() != 1)
      return;
    onnx::Node* last = editor_.readers(node.outputs[0])[0].node;
    if (!is_op(*last, "Reshape") || last->outputs.size() != 1) return;
    const auto goes_on = [&](const Reader& reader) {
      return layer_of(*reader.node) == layer_of(node) && is_any_of(*reader.node, {"Add", "Mul"});
    };
    const std::optional<TensorType> type = features_of(node.inputs[0]);
    if (type && std::ranges::none_of(editor_.readers(last->outputs[0]), goes_on))
      norms.push_back({last, "", *type});
  }

  /// The type of one position's features in a norm's input, from the layer that made them.
  std::optional<TensorType> features_of(std::string tensor) const {
    for (size_t steps = 0; steps < producers_.size() && producers_.contains(tensor); ++steps) {
      const onnx::Node& node = *producers_.at(tensor);
      if (node.inputs.empty()) return std::nullopt;
      const size_t slot = is_op(node, "Gather") || node.inputs.size() < 2 ? 0 : 1;
      const Tensor* kernel = editor_.find_float(node.inputs[slot]);
      if (kernel && is_op(node, "Gather") && kernel->shape().size() == 2)
        return TensorType{kernel->dtype(), {kernel->shape()[1]}};
      if (kernel && is_any_of(node, {"Gemm", "MatMul"})) {
        const std::optional<int64_t> width = output_width(node, kernel->shape());
        return width ? std::optional(TensorType{kernel->dtype(), {*width}}) : std::nullopt;
      }
      // Only the reshapes inside Dense and the norms are known to give the features back.
      const bool is_inner = has_part(node.name, "Tensordot") || is_in_fused_norm(node);
      const bool keeps_them = is_op(node, "Reshape")
                                  ? is_inner
                                  : is_any_of(node, {"Add", "BatchNormalization", "Identity",
                                                     "Relu", "Sigmoid", "Tanh"});
      if (!keeps_them) return std::nullopt;
      tensor = node.inputs[0];
    }
    for (const onnx::ValueInfo& input : editor_.model().graph.inputs) {
      const std::optional<TensorInfo> info = onnx::find_tensor_info(input);
      if (input.name != tensor || !info || !info->shape || info->shape->empty()) continue;
      const auto* width = std::get_if<int64_t>(&info->shape->back());
      if (width && *width <= 1 << 20) return TensorType{info->dtype, {*width}};
    }
    return std::nullopt;
  }

  bool is_in_fused_norm(const onnx::Node& node) const {
    return std::ranges::any_of(layers_.at(std::string(layer_of(node))), [](const onnx::Node* each) {
      return is_op(*each, "BatchNormalization");
    });
  }

  void complete(const UntrainedNorm& norm) {
    const std::string layer(layer_of(*norm.last));
    const std::string& owner = norm.gamma.empty() ? layer : norm.gamma;
    if (norm.gamma.empty())
      editor_.apply_after(*norm.last, "Mul", weight_for(owner, layer, "gamma", norm.type, 1));
    editor_.apply_after(*norm.last, "Add", weight_for(owner, layer, "beta", norm.type, 0));
  }

  ModelEditor editor_;
  Findings& findings_;
  std::unordered_map<std::string, onnx::Node*> producers_;
  std::map<std::string, std::vector<onnx::Node*>> layers_;
  std::map<std::string, std::string> made_;
  Names restored_;
};

}  // namespace

void restore_dropped_weights(onnx::Model& model, Findings& findings) {
  DroppedWeightRestorer(model, findings).run();
}

}  // namespace taut::tf2onnx
