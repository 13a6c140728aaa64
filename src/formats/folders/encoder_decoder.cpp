#include "formats/folders/encoder_decoder.hpp"

#include <algorithm>
#include <functional>
#include <set>
#include <utility>

#include "base/elements.hpp"
#include "base/errors.hpp"
#include "base/pieces.hpp"
#include "formats/folders/model_files.hpp"

namespace taut {
namespace {

using Names = std::set<std::string>;
using Renames = std::map<std::string, std::string>;

/// The tensors inside a file node start with this and a number, so that they hide no others.
constexpr std::string_view file_prefix = "File___";
constexpr const char* encoder_result = "encoder_last_hidden_state";

void visit_graphs(onnx::Graph& graph, const std::function<void(onnx::Graph&)>& visit) {
  visit(graph);
  for (onnx::Node& node : graph.nodes) {
    for (onnx::Attribute& attribute : node.attributes) {
      if (auto* inner = std::get_if<onnx::Graph>(&attribute.value)) visit_graphs(*inner, visit);
    }
  }
}

/// Visits each mention of a tensor, at any depth.
void visit_names(onnx::Graph& main, const std::function<void(std::string&)>& visit) {
  visit_graphs(main, [&](onnx::Graph& graph) {
    for (auto* values : {&graph.inputs, &graph.outputs, &graph.value_infos}) {
      for (onnx::ValueInfo& value : *values) visit(value.name);
    }
    for (onnx::Initializer& initializer : graph.initializers) visit(initializer.name);
    for (onnx::Node& node : graph.nodes) {
      for (auto* names : {&node.inputs, &node.outputs}) {
        for (std::string& name : *names) {
          if (!name.empty()) visit(name);
        }
      }
    }
  });
}

void rename(onnx::Graph& graph, const Renames& known,
            const std::function<std::string(const std::string&)>& otherwise) {
  visit_names(graph, [&](std::string& x) { x = known.contains(x) ? known.at(x) : otherwise(x); });
}

bool is_from_module(const std::string& name) {
  return name.ends_with(".weight") || name.ends_with(".bias");
}

/// TorchScript stores equal parameters once, and makes the others an Identity of that one.
void separate_parameters(onnx::Graph& main) {
  std::map<std::string, onnx::Initializer> stored;
  for (const onnx::Initializer& each : main.initializers) stored.emplace(each.name, each);
  visit_graphs(main, [&](onnx::Graph& graph) {
    std::erase_if(graph.nodes, [&](const onnx::Node& node) {
      if (node.op_type != "Identity" || node.inputs.size() != 1 || node.outputs.size() != 1 ||
          !stored.contains(node.inputs[0]) || !is_from_module(node.outputs[0]))
        return false;
      const onnx::Initializer own = {node.outputs[0], stored.at(node.inputs[0]).content};
      if (stored.emplace(own.name, own).second) main.initializers.push_back(own);
      return true;
    });
  });
}

/// Returns the graph that a merged decoder runs for the first token, or any other graph as it is.
onnx::Graph without_cache(onnx::Graph graph) {
  const auto choice = std::ranges::find_if(graph.nodes, [](const onnx::Node& node) {
    return node.op_type == "If" && node.inputs == std::vector<std::string>{"use_cache_branch"};
  });
  if (choice == graph.nodes.end()) return graph;
  onnx::Graph branch = choice->attribute_or("else_branch", onnx::Graph());
  Renames results;
  for (size_t i = 0; i < std::min(branch.outputs.size(), choice->outputs.size()); ++i)
    results[branch.outputs[i].name] = choice->outputs[i];
  rename(branch, results, std::identity());
  graph.nodes.insert(graph.nodes.erase(choice), branch.nodes.begin(), branch.nodes.end());
  std::ranges::move(branch.initializers, std::back_inserter(graph.initializers));

  const std::vector<onnx::ValueInfo> inputs = std::exchange(graph.inputs, {});
  Names read;
  visit_names(graph, [&](const std::string& name) { read.insert(name); });
  std::ranges::copy_if(inputs, std::back_inserter(graph.inputs),
                       [&](const onnx::ValueInfo& input) { return read.contains(input.name); });
  return graph;
}

/// The encoder was exported by itself, so its names lack the start that they have in the whole
/// model. Returns that start, as in "/encoder" or "/model/encoder".
std::string encoder_scope(const onnx::Graph& decoder) {
  for (const onnx::Node& node : decoder.nodes) {
    if (const size_t at = node.name.find("/decoder/"); at != std::string::npos)
      return node.name.substr(0, at) + "/encoder";
  }
  return "/encoder";
}

std::string within(const std::string& scope, const std::string& name) {
  std::string dotted = scope.substr(scope.starts_with('/') ? 1 : 0) + '.';
  std::ranges::replace(dotted, '/', '.');
  if (name.empty() || name.starts_with(scope + '/') || name.starts_with(dotted)) return name;
  // A name that an exporter made up must still look like one.
  if (name.starts_with("onnx::")) return name + "_encoder";
  return (name.starts_with('/') ? scope : dotted) + name;
}

/// Gathers the files' initializers, and keeps one of each weight.
class SharedWeights {
 public:
  /// Takes the graph's initializers, and returns the names that they now have. A file that will not
  /// run must have no weight of its own, since nothing would train that.
  Renames take(onnx::Graph& graph, const std::string& path, bool runs,
               const std::function<std::string(const std::string&)>& full_name) {
    Renames names;
    const size_t earlier = all.size();
    for (onnx::Initializer& each : std::exchange(graph.initializers, {})) {
      const std::string own = std::exchange(each.name, full_name(each.name));
      each.name.erase(std::min(each.name.rfind("_merged_"), each.name.size()));
      const onnx::Initializer* same = find(each, earlier, runs);
      const auto* tensor = std::get_if<Tensor>(&each.content);
      require<UnsupportedError>(
          same || runs || !(is_from_module(each.name) || !tensor || tensor->shape().size() > 1),
          "\"{}\" has a weight \"{}\" that the other files lack, so they cannot be trained as one\n"
          "  hint: export them together, or move that file out of the folder.",
          path, own);
      names[own] = same ? same->name : add(each);
    }
    const auto is_taken = [&](const onnx::ValueInfo& value) { return names.contains(value.name); };
    std::erase_if(graph.inputs, is_taken);
    visit_graphs(graph, [&](onnx::Graph& each) { std::erase_if(each.value_infos, is_taken); });
    return names;
  }

  std::vector<onnx::Initializer> all;

 private:
  static Tensor values_of(const onnx::Initializer& each) {
    const auto* foreign = std::get_if<onnx::ForeignTensor>(&each.content);
    return foreign && foreign->raw_data ? *foreign->raw_data : each.tensor();
  }

  static std::string first_bytes(const onnx::Initializer& each) {
    const Tensor values = values_of(each);
    std::string start(std::min<int64_t>(values.byte_size(), 64), '\0');
    copy_in_pieces(bytes_of(values).substr(0, start.size()), start.data());
    return start;
  }

  const onnx::Initializer* find(const onnx::Initializer& each, size_t earlier, bool runs) const {
    const auto is_same = [&](size_t i) { return identical(values_of(all[i]), values_of(each)); };
    if (const auto named = by_name_.find(each.name);
        named != by_name_.end() && is_same(named->second))
      return &all[named->second];
    // Regular values, such as zeros, tell a tensor only from the others that have lost their names.
    const std::string start = first_bytes(each);
    const bool is_regular =
        start.size() < 16 || start.substr(8) == start.substr(0, start.size() - 8);
    if (is_regular && (runs || is_from_module(each.name))) return nullptr;
    std::vector<const onnx::Initializer*> equal;
    for (auto [alike, end] = by_start_.equal_range(start); alike != end; ++alike) {
      const size_t i = alike->second;
      if (i < earlier && !(is_regular && is_from_module(all[i].name)) && is_same(i))
        equal.push_back(&all[i]);
    }
    return equal.empty() || (is_regular && equal.size() > 1) ? nullptr : equal[0];
  }

  std::string add(onnx::Initializer each) {
    while (!by_name_.emplace(each.name, all.size()).second) each.name += '_';
    by_start_.emplace(first_bytes(each), all.size());
    return all.emplace_back(std::move(each)).name;
  }

  std::map<std::string, size_t> by_name_;
  std::multimap<std::string, size_t> by_start_;
};

void require_joinable(onnx::Model& part, const onnx::Model& first) {
  require<UnsupportedError>(
      part.functions.empty() && part.ir_version >= 4 &&
          onnx::opset_version(part.opsets) == onnx::opset_version(first.opsets),
      "\"{}\" cannot be joined with \"{}\", since it has functions or another opset", part.path,
      first.path);
  // Each file would get an adapter of its own for the result of such a node.
  Names matrices;
  for (const onnx::Initializer& each : part.graph.initializers) {
    const auto* tensor = std::get_if<Tensor>(&each.content);
    if (!tensor || tensor->shape().size() > 1) matrices.insert(each.name);
  }
  visit_graphs(part.graph, [&](const onnx::Graph& graph) {
    for (const onnx::Node& node : graph.nodes) {
      require<UnsupportedError>(
          node.op_type != "DequantizeLinear" || node.inputs.empty() ||
              !matrices.contains(node.inputs[0]),
          "\"{}\" is quantised with DequantizeLinear, which is not supported for an encoder and a "
          "decoder in separate files\n  hint: choose another variant.",
          part.path);
    }
  });
}

onnx::Node file_node(onnx::Model part, const std::string& name, size_t number,
                     const Renames& weights) {
  onnx::Graph graph = std::exchange(part.graph, {});
  rename(graph, weights,
         [&](const std::string& x) { return fmt::format("{}{}:{}", file_prefix, number, x); });
  return {.name = name,
          .op_type = "File",
          .domain = file_domain,
          .attributes = {{"graph", std::move(graph)}, {"model", onnx::serialize_model(part)}}};
}

/// Adds the outer nodes and initializers that the graph needs, and gives it its own names back.
onnx::Graph standing_alone(onnx::Graph graph, const onnx::Graph& outer) {
  Names needed;
  visit_names(graph, [&](const std::string& name) { needed.insert(name); });
  for (auto node = outer.nodes.rbegin(); node != outer.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](const auto& x) { return needed.contains(x); }))
      continue;
    needed.insert(node->inputs.begin(), node->inputs.end());
    needed.erase("");
    graph.nodes.insert(graph.nodes.begin(), *node);
  }
  std::ranges::copy_if(outer.initializers, std::back_inserter(graph.initializers),
                       [&](const onnx::Initializer& each) { return needed.contains(each.name); });
  rename(graph, {}, [&](const std::string& name) {
    const std::string own = name.starts_with(file_prefix) ? name.substr(name.find(':') + 1) : name;
    return needed.contains(own) ? name : own;
  });
  return graph;
}

}  // namespace

onnx::Model join_files(const std::string& folder, const std::vector<std::string>& files) {
  std::vector<onnx::Model> parts;
  for (const std::string& file : files) {
    onnx::Model& part = parts.emplace_back(onnx::read_model(folder + file));
    require_joinable(part, parts[0]);
    separate_parameters(part.graph);
  }
  require(!parts[0].graph.outputs.empty(), "\"{}\" has no output", parts[0].path);
  const std::string scope = encoder_scope(without_cache(parts[1].graph));
  const auto in_encoder = [&](const std::string& name) { return within(scope, name); };
  // The decoder comes first, so that a shared table keeps the name that it has there.
  SharedWeights weights;
  std::vector<Renames> names(parts.size());
  names[1] = weights.take(parts[1].graph, parts[1].path, true, std::identity());
  names[0] = weights.take(parts[0].graph, parts[0].path, true, in_encoder);
  for (size_t i = 2; i < parts.size(); ++i)
    names[i] = weights.take(parts[i].graph, parts[i].path, false, std::identity());

  onnx::Model model = parts[0];
  model.path = folder;
  model.has_external_data = false;
  onnx::Graph& graph = model.graph;
  Renames own = names[0];
  for (const onnx::ValueInfo& input : graph.inputs) own[input.name] = input.name;
  own[graph.outputs[0].name] = encoder_result;
  rename(graph, own, in_encoder);
  for (onnx::Node& node : graph.nodes) node.name = in_encoder(node.name);

  onnx::Graph decoder = without_cache(parts[1].graph);
  require(std::ranges::count(decoder.inputs, "encoder_hidden_states", &onnx::ValueInfo::name) > 0 &&
              !decoder.outputs.empty(),
          "\"{}\" has no input \"encoder_hidden_states\", so it is no decoder for \"{}\"",
          parts[1].path, parts[0].path);
  own = names[1];
  own.insert({{"input_ids", "decoder_input_ids"},
              {"attention_mask", "decoder_attention_mask"},
              {"encoder_attention_mask", "attention_mask"},
              {"encoder_hidden_states", encoder_result}});
  rename(decoder, own, std::identity());
  for (const onnx::ValueInfo& input : decoder.inputs) {
    if (input.name != encoder_result &&
        std::ranges::count(graph.inputs, input.name, &onnx::ValueInfo::name) == 0)
      graph.inputs.push_back(input);
  }
  graph.outputs = {decoder.outputs[0]};
  std::ranges::move(decoder.nodes, std::back_inserter(graph.nodes));
  graph.initializers = std::move(weights.all);
  std::ranges::move(decoder.initializers, std::back_inserter(graph.initializers));

  model.opsets.push_back({file_domain, 1});
  for (size_t i = 0; i < parts.size(); ++i) {
    for (const onnx::Opset& opset : parts[i].opsets) {
      if (!onnx::opset_version(model.opsets, opset.domain)) model.opsets.push_back(opset);
    }
    if (i > 0) std::ranges::copy(parts[i].files, std::back_inserter(model.files));
    graph.nodes.push_back(file_node(std::move(parts[i]), files[i], i, names[i]));
  }
  return model;
}

std::map<std::string, onnx::Model> split_files(const onnx::Model& model) {
  const auto is_tauts = [](const onnx::Property& each) { return each.key.starts_with("taut."); };
  std::map<std::string, onnx::Model> parts;
  for (const onnx::Node& node : model.graph.nodes) {
    if (!is_file_node(node)) continue;
    require(is_onnx_file_name(node.name), "the checkpoint's record of its folder is damaged");
    onnx::Model& part = parts[node.name];
    part = onnx::parse_model(node.attribute_or<std::string>("model", ""));
    part.graph = standing_alone(node.attribute_or("graph", onnx::Graph()), model.graph);
    std::erase_if(part.metadata, is_tauts);
    std::ranges::copy_if(model.metadata, std::back_inserter(part.metadata), is_tauts);
  }
  return parts;
}

void remove_file_nodes(onnx::Model& model) {
  std::erase_if(model.graph.nodes, is_file_node);
  std::erase_if(model.opsets, [](const onnx::Opset& opset) { return opset.domain == file_domain; });
}

}  // namespace taut
