// tf2onnx keeps one initializer for all equal tensors, under the name of any of them. Only the
// readers' names show whether they are different layers, or one layer that is called again.

#include <algorithm>
#include <set>

#include "import/onnx_node.hpp"
#include "import/preparation/appearance.hpp"
#include "import/preparation/exporters/tf2onnx/tf2onnx.hpp"
#include "import/preparation/name_parts.hpp"
#include "ops/constant.hpp"

namespace taut::tf2onnx {
namespace {

using enum InitializerInfo::Role;

/// Whether it looks initial: all zeros, all ones, or a mix of the two as in an LSTM's bias.
bool is_regular(const Tensor& tensor) {
  return tensor.size() > 2 ? is_two_valued(first_values(tensor)) : is_uniform(tensor);
}

/// If the paths differ only in that one part of `later` has a number appended, the length of
/// `later` up to the end of that part.
std::optional<size_t> numbered_part(std::string_view later, std::string_view first) {
  const auto parts = pieces_of(later, "/"), first_parts = pieces_of(first, "/");
  const auto [part, first_part] = std::ranges::mismatch(parts, first_parts);
  if (parts.size() != first_parts.size() || part == parts.end() ||
      without_number(*part) != *first_part || !std::equal(part + 1, parts.end(), first_part + 1))
    return std::nullopt;
  return part->data() + part->size() - later.data();
}

/// Keras calls layers that have no name "layer_normalization", "layer_normalization_1" and so on.
/// These are the kinds whose weights can all start out uniform.
bool is_default_name(std::string_view name) {
  return name.ends_with("_normalization") || name == "p_re_lu";
}

/// Which scopes are the same layer. Keras 2 numbers the ops of a later call, as in "norm/mul_1",
/// and Keras 3 its scope, as in "norm_1/mul".
class Layers {
 public:
  explicit Layers(const ModelEditor& graph) {
    for (const onnx::Initializer* each : graph.floats()) {
      const ReaderList& readers = graph.readers(each->name);
      if (is_literal(each->name) || is_regular(each->tensor())) continue;
      if (readers.size() == 1) called_once_.emplace(layer_of(*readers[0].node));
      for (const Reader& later : readers) {
        for (const Reader& first : readers) note_if_later(*later.node, *first.node);
      }
    }
  }

  /// Returns a key that is equal for the readers of one variable.
  std::string key_of(const Reader& reader, const ReaderList& all, bool is_irregular) const {
    const onnx::Node& node = *reader.node;
    // A bias belongs with its kernel.
    if (reader.slot > 1 && !is_kernel(reader) && is_kernel({reader.node, 1}))
      return fmt::format("{} {}", node.inputs[1], reader.slot);
    std::string layer = first_call(layer_of(node));
    for (const Reader& other : all) {
      const std::string first = first_call(layer_of(*other.node));
      if (without_number(layer) == first && !is_default_name(last_part(first)) &&
          !called_once_.contains(first))
        layer = first;
    }
    // Random values in one layer are one variable, however many ops read them.
    if (is_irregular) return layer;
    if (layer.empty() || called_once_.contains(layer))
      return fmt::format("{} {}", label_of(node), reader.slot);
    const bool commutes = is_any_of(node, {"Add", "Mul"});
    return fmt::format("{} {} {}", layer, node.op_type, commutes ? 0 : reader.slot);
  }

 private:
  void note_if_later(const onnx::Node& later, const onnx::Node& first) {
    const std::string_view layer = layer_of(later);
    if (const std::optional<size_t> end = numbered_part(layer, layer_of(first)))
      later_calls_.emplace(layer.substr(0, *end));
  }

  std::string first_call(std::string_view layer) const {
    std::string path;
    for (const std::string_view part : pieces_of(layer, "/")) {
      const bool is_later =
          later_calls_.contains(layer.substr(0, part.data() + part.size() - layer.data()));
      path.append(path.empty() ? "" : "/").append(is_later ? *without_number(part) : part);
    }
    return path;
  }

  std::set<std::string, std::less<>> called_once_, later_calls_;
};

/// Initializers with one seed give layers equal kernels. A kernel that is read in different ways,
/// as an embedding and by the output layer, is tied.
bool are_alike_layers(const ReaderList& readers) {
  return std::ranges::all_of(readers, [&](const Reader& reader) {
    return is_kernel(reader) && !layer_of(*reader.node).empty() &&
           reader.node->op_type == readers[0].node->op_type;
  });
}

/// Where Keras's own layers have a variable, whatever the tensor there is now called.
bool is_place_of_variable(const Reader& reader) {
  const onnx::Node& node = *reader.node;
  if (is_any_of(node, {"BatchNormalization", "Conv", "ConvTranspose", "Gemm"}))
    return reader.slot > 0;
  return last_part(node.name).starts_with("BiasAdd") || has_part(layer_of(node), "_normalization");
}

class Splitter {
 public:
  Splitter(onnx::Model& model, Decisions& decisions, Findings& findings)
      : editor_(model), layers_(editor_), decisions_(decisions), findings_(findings) {}

  void run() && {
    // Kernels come first, since a bias goes by its kernel's name.
    for (const onnx::Initializer* each : editor_.floats()) {
      const ReaderList& readers = editor_.readers(each->name);
      if (readers.size() > 1 && !is_literal(each->name) && are_alike_layers(readers) &&
          !is_regular(each->tensor()))
        split(*each, true);
    }
    for (const onnx::Initializer* each : editor_.floats()) {
      const bool may_be_learned = !each->tensor().shape().empty() || is_variable(each->name);
      if (editor_.readers(each->name).size() > 1 && may_be_learned && is_regular(each->tensor()))
        split(*each, false);
    }
    std::move(editor_).finish();
    findings_.add_repair(apart_again, split_);
  }

 private:
  void split(const onnx::Initializer& merged, bool is_irregular) {
    const ReaderList& readers = editor_.readers(merged.name);
    const auto key_of = [&](const Reader& reader) {
      return layers_.key_of(reader, readers, is_irregular);
    };
    // The name stays with the node that it was made for, or else with that layer.
    const auto likeness = [&](const Reader& reader) {
      const std::string scope = reader.node->name + '/';
      return std::ranges::mismatch(merged.name, scope).in1 - merged.name.begin();
    };
    std::map<std::string, std::string> homes = {
        {key_of(*std::ranges::max_element(readers, {}, likeness)), merged.name}};
    for (const Reader& reader : readers) {
      if (is_any_of(*reader.node, {"Identity", "Shape"})) continue;
      std::string& home = homes[key_of(reader)];
      if (home.empty()) home = copy_for(reader, merged);
      reader.node->inputs[reader.slot] = home;
    }
  }

  std::string copy_for(const Reader& reader, const onnx::Initializer& merged) {
    std::string name =
        editor_.fresh_name(fmt::format("{}/{}", label_of(*reader.node), reader.slot));
    editor_.add_initializer(name, merged.tensor());
    findings_.remarks[name] = fmt::format("was merged with \"{}\"", merged.name);
    split_.push_back(name);
    if (is_literal(merged.name) && !is_place_of_variable(reader))
      decisions_[name] = {buffer, "an array in the model's code"};
    return name;
  }

  ModelEditor editor_;
  Layers layers_;
  Decisions& decisions_;
  Findings& findings_;
  Names split_;
};

}  // namespace

void split_merged(onnx::Model& model, Decisions& decisions, Findings& findings) {
  Splitter(model, decisions, findings).run();
}

}  // namespace taut::tf2onnx
