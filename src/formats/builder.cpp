#include "taut/builder.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "base/errors.hpp"
#include "formats/onnx.hpp"

namespace taut {
namespace {

/// Returns the oldest IR version for the opset, since runtimes refuse one that they do not know.
int64_t ir_version_for(int64_t opset) {
  // The first opset of each IR version from 9 on, as ONNX's releases pair them.
  constexpr std::array<int64_t, 6> first_opsets = {19, 21, 23, 24, 25, 28};
  return 8 + std::ranges::count_if(first_opsets, [&](int64_t first) { return first <= opset; });
}

struct ToOnnx {
  using Value = onnx::Attribute::Value;

  Value operator()(const auto& same) const { return same; }
  Value operator()(double value) const { return static_cast<float>(value); }
  Value operator()(const Tensor& tensor) const { return onnx::Initializer{.content = tensor}; }
  Value operator()(const std::vector<double>& values) const {
    return std::vector<float>(values.begin(), values.end());
  }
};

onnx::ValueInfo declaration(const TensorInfo& info) {
  for (const Dim& dim : *info.shape) {
    const auto* size = std::get_if<int64_t>(&dim);
    require<InputError>(!size || *size >= 0,
                        "\"{}\" is declared as {}, which has a negative size\n"
                        "  hint: give a size that may vary a name, such as \"batch\".",
                        info.name, describe_type(info));
  }
  return onnx::value_info(info);
}

}  // namespace

onnx::Attribute onnx::make_attribute(const std::string& name, const taut::Attribute& value) {
  return {name, std::visit(ToOnnx(), value)};
}

struct Builder::Impl {
  onnx::Model model;
  std::set<std::string> tensors;
  int64_t generated_names = 0;

  /// Takes all of these names, or throws and takes none.
  void define(const std::vector<std::string>& names) {
    std::set<std::string> added;
    for (const std::string& name : names) {
      require<InputError>(!name.empty(), "an input or a parameter needs a name");
      require<InputError>(!tensors.contains(name) && added.insert(name).second,
                          "the model already has a tensor named \"{}\"", name);
    }
    tensors.merge(added);
  }

  std::string fresh_name(const std::string& type) {
    std::string name;
    do {
      name = fmt::format("{}:{}", type, generated_names++);
    } while (tensors.contains(name));
    return name;
  }
};

Builder::Builder(int64_t opset) : impl_(std::make_unique<Impl>()) {
  require<InputError>(opset >= 1, "the opset must be at least 1, but is {}", opset);
  impl_->model = {.ir_version = ir_version_for(opset),
                  .producer_name = "taut",
                  .opsets = {{.version = opset}},
                  .graph = {.name = "main"}};
}

Builder::Builder(Builder&&) noexcept = default;
Builder& Builder::operator=(Builder&&) noexcept = default;
Builder::~Builder() = default;

std::string Builder::input(const std::string& name, DType dtype, const std::vector<Dim>& shape) {
  onnx::ValueInfo input = declaration({name, dtype, shape});
  impl_->define({name});
  impl_->model.graph.inputs.push_back(std::move(input));
  return name;
}

std::string Builder::parameter(const std::string& name, const Tensor& value) {
  impl_->define({name});
  impl_->model.graph.initializers.push_back({name, value});
  return name;
}

std::string Builder::constant(const Tensor& value) {
  return op("Constant", {}, {{"value", value}});
}

std::string Builder::op(const std::string& type, const std::vector<std::string>& inputs,
                        const Attributes& attributes, const std::string& name) {
  return multi_op(type, inputs, attributes, {name}).front();
}

std::vector<std::string> Builder::multi_op(const std::string& type,
                                           const std::vector<std::string>& inputs,
                                           const Attributes& attributes,
                                           std::vector<std::string> names) {
  require<InputError>(!type.empty(), "a node needs an op type");
  require<InputError>(!names.empty(), "a {} node needs at least one output", type);
  for (const std::string& input : inputs) {
    require<InputError>(input.empty() || impl_->tensors.contains(input),
                        "{} reads \"{}\", but the model has no tensor of that name", type, input);
  }
  for (std::string& name : names) {
    if (name.empty()) name = impl_->fresh_name(type);
  }
  impl_->define(names);

  onnx::Node node{.name = names.front(), .op_type = type, .inputs = inputs, .outputs = names};
  for (const auto& [name, value] : attributes) {
    node.attributes.push_back(onnx::make_attribute(name, value));
  }
  // A custom type is written as "com.example.Op".
  if (const size_t dot = type.rfind('.'); dot != std::string::npos) {
    node.domain = type.substr(0, dot), node.op_type = type.substr(dot + 1);
    if (!onnx::opset_version(impl_->model.opsets, node.domain))
      impl_->model.opsets.push_back({node.domain, 1});
  }
  impl_->model.graph.nodes.push_back(std::move(node));
  return names;
}

void Builder::output(const std::string& name, DType dtype, const std::vector<Dim>& shape) {
  require<InputError>(impl_->tensors.contains(name),
                      "\"{}\" cannot be an output: the model has no tensor of that name", name);
  std::vector<onnx::ValueInfo>& outputs = impl_->model.graph.outputs;
  for (const onnx::ValueInfo& output : outputs) {
    require<InputError>(output.name != name, "\"{}\" is already an output", name);
  }
  outputs.push_back(declaration({name, dtype, shape}));
}

Model Builder::build() const { return ModelAccess::wrap(impl_->model); }

}  // namespace taut
