#include "data/samples/scores.hpp"

#include <algorithm>
#include <array>

#include "base/errors.hpp"
#include "data/inputs.hpp"

namespace taut {
namespace {

using Words = std::initializer_list<std::string_view>;

/// Exporters agree on these names for an encoder's results. Those that are pooled come first.
constexpr std::array feature_outputs = {"sentence_embedding", "pooler_output", "last_hidden_state",
                                        "token_embeddings"};

bool is_among(std::string_view word, Words words) { return std::ranges::count(words, word) > 0; }

const onnx::Node* producer_of(const onnx::Model& model, const std::string& tensor) {
  const auto found = std::ranges::find_if(model.graph.nodes, [&](const onnx::Node& node) {
    return std::ranges::count(node.outputs, tensor) > 0 && !node.inputs.empty();
  });
  return found == model.graph.nodes.end() ? nullptr : &*found;
}

/// Goes back from the tensor through nodes of these types, and returns the first other node.
const onnx::Node* first_behind(const onnx::Model& model, const std::string& tensor, Words passed) {
  const onnx::Node* node = producer_of(model, tensor);
  // The bound ends the search in a damaged graph that has a cycle.
  for (int step = 0; step < 16 && node && is_among(node->op_type, passed); ++step) {
    // A bias, which no node makes, may be either operand of its sum.
    const onnx::Node* first = producer_of(model, node->inputs.front());
    node = first || node->op_type != "Add" ? first : producer_of(model, node->inputs.back());
  }
  return node;
}

std::string likeliest_output(const onnx::Model& model) {
  std::vector<std::string> names;
  for (const onnx::ValueInfo& output : model.graph.outputs) {
    if (output.name != "loss") names.push_back(output.name);
  }
  if (std::ranges::count(names, "logits") > 0) return "logits";
  for (const char* name : feature_outputs) {
    if (std::ranges::count(names, name) > 0) return name;
  }
  require<InputError>(names.size() <= 1,
                      "the model has the outputs {}\n  hint: name the one with the scores in the "
                      "loss, as with --loss cross-entropy --logits NAME.",
                      quoted_list(names));
  return names.empty() ? "" : names.front();
}

}  // namespace

Scores find_scores(const onnx::Model& model, const std::string& name) {
  Scores scores = {name.empty() ? likeliest_output(model) : name};
  scores.are_features = std::ranges::count(feature_outputs, scores.name) > 0;
  for (const auto* values : {&model.graph.value_infos, &model.graph.outputs}) {
    const auto found = std::ranges::find(*values, scores.name, &onnx::ValueInfo::name);
    const auto info = found == values->end() ? std::nullopt : onnx::find_tensor_info(*found);
    if (!info || !info->shape || info->shape->empty()) continue;
    scores.rank = std::ssize(*info->shape);
    if (const int64_t* size = fixed_size(info->shape->back())) scores.width = *size;
    if (scores.rank == 1) scores.width = 1;
  }
  return scores;
}

LinearHead new_head(const onnx::Model& model, const Scores& scores, int64_t classes) {
  LinearHead head = {scores.name, classes};
  if (!scores.are_features) {
    const onnx::Node* layer =
        first_behind(model, scores.name,
                     {"Add", "Cast", "Identity", "LogSoftmax", "Sigmoid", "Softmax", "Squeeze"});
    require<InputError>(layer && is_among(layer->op_type, {"Gemm", "MatMul", "MatMulNBits"}),
                        "the labels need a new head, but \"{}\" does not come from a linear "
                        "layer\n  hint: name the tensor that the head should read, with --head.",
                        scores.name);
    head.tensor = layer->inputs.front();
  }
  if (scores.rank.value_or(2) <= 2) return head;
  head.pooling = LinearHead::Pooling::mean;
  if (scores.rank == 3) head.mask = "attention_mask";
  return head;
}

bool are_probabilities(const onnx::Model& model, const Scores& scores) {
  const onnx::Node* last =
      first_behind(model, scores.name, {"Cast", "Flatten", "Identity", "Reshape", "Squeeze"});
  return last && is_among(last->op_type, {"Sigmoid", "Softmax"});
}

}  // namespace taut
