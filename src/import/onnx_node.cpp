#include "import/onnx_node.hpp"

#include <algorithm>

#include "formats/limits.hpp"
#include "import/sequence.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

template <class T>
constexpr std::string_view kind_name = "of another kind";
template <>
constexpr std::string_view kind_name<int64_t> = "an integer";
template <>
constexpr std::string_view kind_name<float> = "a float";
template <>
constexpr std::string_view kind_name<std::string> = "a string";
template <>
constexpr std::string_view kind_name<Ints> = "a list of integers";
template <>
constexpr std::string_view kind_name<std::vector<float>> = "a list of floats";
template <>
constexpr std::string_view kind_name<std::vector<std::string>> = "a list of strings";
template <>
constexpr std::string_view kind_name<onnx::Initializer> = "a tensor";
template <>
constexpr std::string_view kind_name<onnx::Graph> = "a graph";

std::string_view kind_of(const onnx::Attribute& attribute) {
  return std::visit([]<class T>(const T&) { return kind_name<T>; }, attribute.value);
}

/// No list needs more entries than there may be nodes.
Tensor evaluate_list(const OnnxNode& node, size_t index) {
  const Value list = node.input(index);
  require(list.size() <= max_nodes, "input {} must be a short list, but is {}", index, list.type());
  return node.evaluate(list);
}

}  // namespace

OnnxNode::OnnxNode(const onnx::Node& proto, const Values& inputs, const Scope& scope, int64_t opset)
    : proto_(proto),
      inputs_(inputs),
      scope_(scope),
      opset_(opset),
      attributes_read_(proto.attributes.size()) {}

bool OnnxNode::is_training(bool as_exported) const {
  return mode() == Mode::as_exported ? as_exported : mode() == Mode::train;
}

Value OnnxNode::optional_value(size_t index) const {
  inputs_read_ = std::max(inputs_read_, index + 1);
  return index < inputs_.size() ? inputs_[index] : Value();
}

Value OnnxNode::value(size_t index) const {
  const Value x = optional_value(index);
  require(static_cast<bool>(x), "input {} is missing", index);
  return x;
}

Values OnnxNode::values_from(size_t first) const {
  Values values;
  for (size_t i = first; i < inputs_.size(); ++i) values.push_back(value(i));
  return values;
}

Value OnnxNode::optional_input(size_t index) const {
  return optional_value(index) ? input(index) : Value();
}

Value OnnxNode::input(size_t index, const Expected& expected) const {
  const Value x = value(index);
  if (!is_tensor(x)) fail("input {} must be a tensor, but is {}", index, describe(x));
  const int rank = expected.rank.value_or(x.rank());
  require(x.rank() == rank, "input {} must have rank {}, but is {}", index, rank, x.type());
  require(x.rank() >= expected.least_rank, "input {} must have rank {} or more, but is {}", index,
          expected.least_rank, x.type());
  return x;
}

Value OnnxNode::scalar(size_t index) const {
  const Value x = input(index);
  require(x.size() == 1, "input {} must be a scalar, but is {}", index, x.type());
  return reshape(x, {});
}

Value OnnxNode::optional_scalar(size_t index) const {
  return optional_input(index) ? scalar(index) : Value();
}

Values OnnxNode::inputs() const {
  input(0);
  return inputs_from(0);
}

Values OnnxNode::inputs_from(size_t first) const {
  Values values;
  for (size_t i = first; i < inputs_.size(); ++i) values.push_back(input(i));
  return values;
}

Ints OnnxNode::ints(size_t index) const {
  const Value list = input(index);
  require(is_integer(list.dtype()) && list.rank() <= 1,
          "input {} must be a list of integers, but is {}", index, list.type());
  return to_ints(evaluate_list(*this, index));
}

std::vector<double> OnnxNode::reals(size_t index) const {
  if (!optional_input(index)) return {};
  const Tensor list = evaluate_list(*this, index);
  std::vector<double> numbers;
  for (int64_t i = 0; i < list.size(); ++i) numbers.push_back(Elements(list).real(i));
  return numbers;
}

std::optional<Ints> OnnxNode::find_list(std::string_view name, size_t index,
                                        int64_t since_opset) const {
  if (opset() >= since_opset) {
    if (optional_input(index)) return ints(index);
  } else if (const Ints* values = find_attribute<Ints>(name)) {
    return *values;
  }
  return std::nullopt;
}

Ints OnnxNode::list(std::string_view name, size_t index, int64_t since_opset) const {
  return opset() >= since_opset ? ints(index) : attribute<Ints>(name);
}

const onnx::Attribute* OnnxNode::take(std::string_view name) const {
  const onnx::Attribute* found = proto_.find_attribute(name);
  if (found) attributes_read_[found - proto_.attributes.data()] = true;
  return found;
}

template <class T>
const T* OnnxNode::find_attribute(std::string_view name) const {
  const onnx::Attribute* found = take(name);
  if (!found) return nullptr;
  const T* value = std::get_if<T>(&found->value);
  require(value != nullptr, "the attribute \"{}\" must be {}, but is {}", name, kind_name<T>,
          kind_of(*found));
  return value;
}

template const int64_t* OnnxNode::find_attribute(std::string_view) const;
template const float* OnnxNode::find_attribute(std::string_view) const;
template const std::string* OnnxNode::find_attribute(std::string_view) const;
template const Ints* OnnxNode::find_attribute(std::string_view) const;
template const std::vector<float>* OnnxNode::find_attribute(std::string_view) const;
template const std::vector<std::string>* OnnxNode::find_attribute(std::string_view) const;
template const onnx::Initializer* OnnxNode::find_attribute(std::string_view) const;
template const onnx::Graph* OnnxNode::find_attribute(std::string_view) const;

bool OnnxNode::attribute(std::string_view name, bool fallback) const {
  return attribute(name, static_cast<int>(fallback)) != 0;
}

int64_t OnnxNode::attribute(std::string_view name, int fallback) const {
  const auto* value = find_attribute<int64_t>(name);
  return value ? *value : fallback;
}

double OnnxNode::attribute(std::string_view name, float fallback) const {
  const auto* value = find_attribute<float>(name);
  return value ? *value : fallback;
}

Ints OnnxNode::attribute(std::string_view name, const Ints& fallback) const {
  const auto* value = find_attribute<Ints>(name);
  return value ? *value : fallback;
}

std::string_view OnnxNode::choice(std::string_view name,
                                  std::initializer_list<std::string_view> choices) const {
  const auto* value = find_attribute<std::string>(name);
  if (!value) return *choices.begin();
  if (std::ranges::find(choices, *value) != choices.end()) return *value;
  fail<UnsupportedError>("{}=\"{}\" is not supported; the choices are {}", name, *value,
                         quoted_list({choices.begin(), choices.end()}));
}

int OnnxNode::axis(Value x, int fallback) const {
  return resolve_axis(attribute("axis", fallback), x.rank());
}

DType OnnxNode::dtype(std::string_view name, DType fallback) const {
  const int64_t code = attribute(name, 0);
  return code == 0 ? fallback : resolve_dtype(code);
}

bool OnnxNode::wants_output(size_t index) const {
  return index < output_count() && !proto_.outputs[index].empty();
}

void OnnxNode::require_all_read() const {
  for (size_t i = inputs_read_; i < inputs_.size(); ++i) {
    require(!inputs_[i], "it has {} inputs, but {} takes at most {}", inputs_.size(),
            proto_.op_type, inputs_read_);
  }
  for (size_t i = 0; i < attributes_read_.size(); ++i) {
    // ONNX leaves such names to tools, for notes like PopART's on where a node runs.
    const std::string& name = proto_.attributes[i].name;
    require<UnsupportedError>(attributes_read_[i] || name.starts_with("__"),
                              "the attribute \"{}\" is not supported", name);
  }
}

bool is_op(const onnx::Node& node, std::string_view op) {
  return node.op_type == op && onnx::is_default_domain(node.domain);
}

std::string label_of(const onnx::Node& node) {
  if (!node.name.empty()) return node.name;
  const auto output = std::ranges::find_if_not(node.outputs, &std::string::empty);
  return output == node.outputs.end() ? "" : *output;
}

std::string describe(const onnx::Node& node) {
  return fmt::format("{} node \"{}\"", node.op_type, label_of(node));
}

int resolve_axis(int64_t axis, int rank) {
  require(-rank <= axis && axis < rank, "axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Ints resolve_axes(Ints axes, int rank) {
  std::vector<bool> seen(rank);
  for (int64_t& axis : axes) {
    axis = resolve_axis(axis, rank);
    require(!seen[axis], "axis {} is listed twice", axis);
    seen[axis] = true;
  }
  return axes;
}

DType resolve_dtype(int64_t code) {
  if (const std::optional<DType> dtype = onnx::dtype_from_code(code)) return *dtype;
  fail<UnsupportedError>("the element type {} is not supported", onnx::name_of_code(code));
}

}  // namespace taut
