#include "import/parameters.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "formats/manifest.hpp"
#include "import/lowering.hpp"
#include "ir/names.hpp"

namespace taut {
namespace {

/// How a tensor is read. Of several uses, the last in this order decides.
struct Use {
  enum Kind : uint8_t { none, fixed, learnable, statistic };
  Kind kind = none;
  const onnx::Node* reader = nullptr;
  size_t slot = 0;
};
using Uses = std::unordered_map<std::string_view, Use>;

bool is_op(const onnx::Node& node, std::string_view op) {
  return node.op_type == op && onnx::is_default_domain(node.domain);
}

Use::Kind kind_of_slot(const onnx::Node& node, size_t slot, const Lowering* lowering) {
  if (is_op(node, "BatchNormalization") && slot >= 3) return Use::statistic;
  if (lowering) return slot < lowering->learnable_inputs ? Use::learnable : Use::fixed;
  // Among the ops without a lowering, these are the ones whose settings exporters store as floats.
  return slot > 0 && (is_op(node, "Resize") || is_op(node, "Upsample")) ? Use::fixed
                                                                        : Use::learnable;
}

/// Finds the use of each tensor, looking through Identity nodes and into functions and subgraphs.
class UseFinder {
 public:
  explicit UseFinder(const onnx::Model& model) : model_(model) {}

  Uses in_main_graph() {
    Uses uses;
    add_graph(model_.graph, opset_of(model_), uses);
    return uses;
  }

 private:
  void add_graph(const onnx::Graph& graph, int64_t opset, Uses& uses) {
    for (const onnx::ValueInfo& output : graph.outputs) add(output.name, {Use::learnable}, uses);
    add_nodes(graph.nodes, opset, uses);
  }

  // Readers come first, so the use of an Identity's output is known when it is reached.
  void add_nodes(const std::vector<onnx::Node>& nodes, int64_t opset, Uses& uses) {
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
      const auto [lowering, function] = find_definition(model_, *node, opset);
      for (size_t slot = 0; slot < node->inputs.size(); ++slot) {
        Use use = {kind_of_slot(*node, slot, lowering), &*node, slot};
        if (is_op(*node, "Identity") && !node->outputs.empty()) use = uses[node->outputs[0]];
        if (function && slot < function->inputs.size() && depth_ < max_call_depth) {
          use = in_function(*function)[function->inputs[slot]];
        }
        add(node->inputs[slot], use, uses);
      }
      for (const onnx::Graph* graph : subgraphs_of(*node)) add_graph(*graph, opset, uses);
    }
  }

  Uses& in_function(const onnx::Function& function) {
    const auto [entry, is_new] = functions_.try_emplace(&function);
    Uses& uses = entry->second;
    if (is_new) {
      for (const std::string& output : function.outputs) add(output, {Use::learnable}, uses);
      ++depth_;
      add_nodes(function.nodes, opset_of(model_, &function), uses);
      --depth_;
    }
    return uses;
  }

  static void add(std::string_view name, const Use& use, Uses& uses) {
    Use& strongest = uses[name];
    if (use.kind >= strongest.kind) strongest = use;
  }

  const onnx::Model& model_;
  std::unordered_map<const onnx::Function*, Uses> functions_;
  int depth_ = 0;
};

/// Looks at one page only, since reading a whole weight would bring the file into memory. A mask
/// shows its infinities early.
bool starts_finite(const Tensor& tensor) {
  const Elements elements(tensor);
  const int64_t count = std::min(tensor.size(), 4096 / size_of(tensor.dtype()));
  for (int64_t i = 0; i < count; ++i) {
    if (!std::isfinite(elements.real(i))) return false;
  }
  return true;
}

std::pair<InitializerInfo::Role, std::string> decide(const Tensor& tensor, const Use& use) {
  using enum InitializerInfo::Role;
  if (!is_float(tensor.dtype())) return {constant, "not floating point"};
  if (use.kind == Use::none) return {constant, "unused"};
  if (use.kind == Use::statistic) {
    return {statistic, fmt::format("the running {} of {}", use.slot == 3 ? "mean" : "variance",
                                   describe(*use.reader))};
  }
  if (use.kind == Use::fixed) {
    return {constant,
            fmt::format("input {} of {} is not learned", use.slot, describe(*use.reader))};
  }
  if (tensor.shape().empty()) return {constant, "a scalar"};
  if (!starts_finite(tensor)) return {constant, "not finite"};
  return {parameter, use.reader ? "read by " + describe(*use.reader) : "an output"};
}

/// PopART's checkpoints have no manifest. Their state is unused, and is named after a parameter.
void find_unlisted_state(std::vector<InitializerInfo>& infos, Uses& uses) {
  std::unordered_map<std::string_view, InitializerInfo*> unused;
  for (InitializerInfo& info : infos) {
    if (uses[info.name].kind == Use::none) unused.emplace(info.name, &info);
  }
  for (const InitializerInfo& weight : infos) {
    if (unused.empty() || weight.role != InitializerInfo::Role::parameter) continue;
    for (const std::string_view kind : prefix::optimizer_state) {
      const auto state = unused.find(prefixed(kind, weight.name));
      if (state == unused.end()) continue;
      state->second->role = InitializerInfo::Role::optimizer_state;
      state->second->reason = fmt::format("unused, and named as state of \"{}\"", weight.name);
    }
  }
}

}  // namespace

void split_merged_initializers(onnx::Model& model) {
  onnx::Graph& graph = model.graph;
  std::unordered_map<std::string, Tensor> floats;
  for (const onnx::Initializer& initializer : graph.initializers) {
    const auto* tensor = std::get_if<Tensor>(&initializer.content);
    if (tensor && is_float(tensor->dtype())) floats.emplace(initializer.name, *tensor);
  }
  std::unordered_set<std::string_view> outputs;
  for (const onnx::ValueInfo& output : graph.outputs) outputs.insert(output.name);

  for (onnx::Node& node : std::exchange(graph.nodes, {})) {
    const bool is_merged = is_op(node, "Identity") && node.inputs.size() == 1 &&
                           node.outputs.size() == 1 && floats.contains(node.inputs[0]) &&
                           !outputs.contains(node.outputs[0]);
    if (!is_merged) {
      graph.nodes.push_back(std::move(node));
      continue;
    }
    const std::string& name = node.outputs[0];
    const Tensor tensor = floats.at(node.inputs[0]);
    floats.emplace(name, tensor);
    onnx::add_initializer(model, name, tensor);
  }
}

std::vector<InitializerInfo> classify_initializers(const onnx::Model& model) {
  const std::optional<Manifest> manifest = read_manifest(model);
  Uses uses = UseFinder(model).in_main_graph();
  std::vector<InitializerInfo> infos;
  for (const auto& [name, content, unknown] : model.graph.initializers) {
    if (const auto* tensor = std::get_if<Tensor>(&content)) {
      const bool is_listed = manifest && manifest->roles.contains(name);
      auto [role, reason] =
          is_listed ? std::pair(manifest->roles.at(name), std::string("as the checkpoint says"))
                    : decide(*tensor, uses[name]);
      infos.push_back({name, tensor->dtype(), tensor->shape(), role, std::move(reason)});
    } else {
      const auto& foreign = std::get<onnx::ForeignTensor>(content);
      infos.push_back({name, DType::u8, foreign.shape, InitializerInfo::Role::constant,
                       fmt::format("its element type is {}, which is not supported",
                                   onnx::name_of_code(foreign.type_code))});
    }
  }
  if (!manifest) find_unlisted_state(infos, uses);
  return infos;
}

}  // namespace taut
