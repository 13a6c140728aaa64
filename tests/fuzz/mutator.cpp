#include "fuzz/mutator.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <random>

#include "base/elements.hpp"
#include "taut/experimental.hpp"

namespace taut {
namespace {

using Nodes = std::vector<onnx::Node>;

/// The attributes that each op has been seen with, so that a node can be given one that it lacks.
std::map<std::string, std::map<std::string, onnx::Attribute>> known_attributes;

class Mutator {
 public:
  Mutator(onnx::Model& model, unsigned seed) : model_(model), random_(seed) {
    collect(model.graph);
    for (onnx::Function& function : model.functions) collect(function.nodes);
  }

  void mutate() {
    const size_t choice = below(100);
    if (choice < 25 && !attributes_.empty()) {
      std::visit([&](auto& value) { change(value); }, any_of(attributes_)->value);
    } else if (choice < 45 && !tensors_.empty()) {
      change(*any_of(tensors_));
    } else if (choice < 55 && !values_.empty()) {
      change(*any_of(values_));
    } else if (choice < 70) {
      change_alike();
    } else if (choice < 92 && !nodes_.empty()) {
      change(*any_of(nodes_));
    } else if (choice < 95) {
      append_node();
    } else if (choice < 97) {
      any_of(model_.opsets).version = static_cast<int64_t>(below(31));
    } else {
      model_.producer_version = std::string(1, static_cast<char>(below(16)));
    }
  }

 private:
  void collect(onnx::Graph& graph) {
    for (onnx::Initializer& tensor : graph.initializers) {
      tensors_.push_back(&tensor);
      names_.push_back(tensor.name);
    }
    for (onnx::ValueInfo& input : graph.inputs) {
      values_.push_back(&input);
      names_.push_back(input.name);
    }
    if (&graph != &model_.graph) {
      for (onnx::ValueInfo& output : graph.outputs) values_.push_back(&output);
    }
    collect(graph.nodes);
  }

  void collect(Nodes& nodes) {
    for (onnx::Node& node : nodes) {
      nodes_.push_back(&node);
      names_.insert(names_.end(), node.outputs.begin(), node.outputs.end());
      for (onnx::Attribute& attribute : node.attributes) {
        if (auto* graph = std::get_if<onnx::Graph>(&attribute.value)) {
          collect(*graph);
          continue;
        }
        attributes_.push_back(&attribute);
        known_attributes[node.op_type].insert_or_assign(attribute.name, attribute);
      }
    }
  }

  size_t below(size_t end) { return random_() % end; }

  template <class T>
  T& any_of(std::vector<T>& items) {
    return items[below(items.size())];
  }
  template <class T>
  T one_of(std::initializer_list<T> items) {
    return items.begin()[below(items.size())];
  }

  DType any_dtype() { return static_cast<DType>(below(static_cast<size_t>(DType::f64) + 1)); }
  int64_t small_size() { return one_of<int64_t>({0, 0, 1, 1, 2, 3, 4, 5, 8, 17, 33}); }

  /// Small or absurd. Sizes between these are allowed, and merely slow.
  void change(int64_t& number) {
    if (below(4) == 0) {
      number = one_of<int64_t>({INT32_MAX, INT32_MIN, int64_t{1} << 32, int64_t{1} << 40,
                                int64_t{1} << 62, INT64_MAX, INT64_MIN, -INT64_MAX});
    } else {
      number = below(4) == 0 ? -1 - static_cast<int64_t>(below(4)) : small_size();
    }
  }

  void change(float& number) {
    number = one_of({0.0F, 1.0F, -1.0F, 0.5F, 2.0F, 1e-9F, 1e-40F, 1e12F, -1e30F, INFINITY, NAN});
  }

  void change(std::string& text) {
    if (!text.empty()) text[below(text.size())] = text[below(text.size())];
  }

  template <class T>
  void change(std::vector<T>& list) {
    if (list.empty()) return list.resize(1);
    if (below(4) != 0) return change(any_of(list));
    list.resize(below(list.size() + 3), T(list.back()));
  }

  void change(Dim& dim) {
    int64_t size = small_size();
    if (below(4) == 0) change(size);
    dim = size;
  }

  void change(onnx::ValueInfo& value) {
    if (below(8) == 0) value.name = any_of(names_);
    std::optional<TensorInfo> info = onnx::find_tensor_info(value);
    if (!info) return;
    if (info->shape && below(4) != 0) {
      change(*info->shape);
    } else {
      info->dtype = any_dtype();
    }
    value = onnx::value_info(*info);
  }

  void change(onnx::Initializer& initializer) {
    if (below(32) == 0) initializer.name = any_of(names_);
    auto* tensor = std::get_if<Tensor>(&initializer.content);
    if (!tensor) return;
    const size_t choice = below(10);
    if (choice < 6 && tensor->size() > 0) {
      const auto index = static_cast<int64_t>(below(tensor->size()));
      int64_t integer = 0;
      float real = 0;
      change(integer);
      change(real);
      const MutableElements elements(*tensor);
      return is_float(tensor->dtype()) ? elements.set_real(index, real)
                                       : elements.set_integer(index, integer);
    }
    if (choice < 9) {
      Shape shape = tensor->shape();
      if (shape.empty() || below(3) == 0) {
        shape.resize(below(shape.size() + 2), 1);
      } else {
        any_of(shape) = small_size();
      }
      return resize(*tensor, shape);
    }
    *tensor = cast(*tensor, any_dtype());
  }

  /// Kinds of attribute for which there is nothing better to try than what the seeds hold.
  template <class T>
  static void change(T&) {}

  static void resize(Tensor& tensor, const Shape& shape) {
    if (element_count(shape) > 4096) return;
    Tensor resized(tensor.dtype(), shape);
    const MutableElements elements(resized);
    for (int64_t i = 0; i < resized.size() && tensor.size() > 0; ++i)
      elements.set(i, Elements(tensor), i % tensor.size());
    tensor = resized;
  }

  /// Changes one size, or one element type, wherever it occurs. Operands then still fit each other.
  void change_alike() {
    Ints sizes = {1};
    std::vector<std::pair<onnx::ValueInfo*, TensorInfo>> declared;
    for (onnx::ValueInfo* value : values_) {
      const std::optional<TensorInfo> info = onnx::find_tensor_info(*value);
      if (!info || !info->shape) continue;
      declared.emplace_back(value, *info);
      for (const Dim& dim : *info->shape) {
        if (const auto* size = std::get_if<int64_t>(&dim)) sizes.push_back(*size);
      }
    }
    const bool changes_type = below(4) == 0;
    const int64_t from = any_of(sizes), to = changes_type ? from : small_size();
    const DType dtype = changes_type ? any_dtype() : DType::f32;
    for (auto& [value, info] : declared) {
      std::ranges::replace(*info.shape, Dim(from), Dim(to));
      if (info.dtype == DType::f32) info.dtype = dtype;
      *value = onnx::value_info(info);
    }
    for (onnx::Initializer* initializer : tensors_) {
      auto* tensor = std::get_if<Tensor>(&initializer->content);
      if (!tensor || tensor->dtype() != DType::f32) continue;
      Shape shape = tensor->shape();
      std::ranges::replace(shape, from, to);
      resize(*tensor, shape);
      *tensor = cast(*tensor, dtype);
    }
  }

  void change(onnx::Node& node) {
    const std::string name = below(4) == 0 ? "" : any_of(names_);
    switch (below(8)) {
      case 0: return node.inputs.resize(below(node.inputs.size() + 2), name);
      case 1: return node.outputs.resize(below(node.outputs.size() + 2), below(2) ? name : "extra");
      case 2: return node.attributes.resize(below(node.attributes.size() + 1));
      case 3: return choose_op(node);
      case 4:
      case 5: return add_attribute(node);
      default:
        if (!node.inputs.empty()) any_of(node.inputs) = name;
    }
  }

  void add_attribute(onnx::Node& node) {
    const auto& known = known_attributes[node.op_type];
    if (known.empty()) return;
    const auto& [name, attribute] = *std::next(known.begin(), std::ssize(known) * below(64) / 64);
    std::erase_if(node.attributes, [&](const auto& old) { return old.name == name; });
    node.attributes.push_back(attribute);
  }

  void choose_op(onnx::Node& node) {
    static std::vector<experimental::SupportedOp> ops = experimental::supported_ops();
    const std::string& op = any_of(ops).name;
    const size_t dot = op.rfind('.');
    node.op_type = op.substr(dot + 1);
    node.domain = dot == op.npos ? "" : op.substr(0, dot);
    if (!onnx::opset_version(model_.opsets, node.domain)) model_.opsets.push_back({node.domain, 1});
    node.attributes.clear();
    add_attribute(node);
  }

  /// After the first output, so that the passes meet chains of ops.
  void append_node() {
    if (model_.graph.outputs.empty()) return;
    std::string& output = model_.graph.outputs[0].name;
    onnx::Node node = {.inputs = {output}, .outputs = {output + "+"}};
    if (below(2) == 0) node.inputs.push_back(any_of(names_));
    choose_op(node);
    output = node.outputs[0];
    model_.graph.nodes.push_back(std::move(node));
  }

  onnx::Model& model_;
  std::mt19937 random_;
  std::vector<onnx::Node*> nodes_;
  std::vector<onnx::Attribute*> attributes_;
  std::vector<onnx::Initializer*> tensors_;
  std::vector<onnx::ValueInfo*> values_;
  std::vector<std::string> names_ = {""};
};

}  // namespace

void mutate(onnx::Model& model, unsigned seed) { Mutator(model, seed).mutate(); }

}  // namespace taut
