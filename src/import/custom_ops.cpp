#include "import/custom_ops.hpp"

#include <mutex>
#include <utility>

#include "formats/onnx.hpp"
#include "ops/constant.hpp"
#include "ops/custom.hpp"

namespace taut {
namespace {

using experimental::Symbol;

constexpr int64_t opset_of_lowerings = 20;

struct Registry {
  using Entry = std::variant<experimental::CustomLowering, experimental::CustomKernel>;

  static Registry& instance() {
    static Registry registry;
    return registry;
  }

  void add(const std::string& op, Entry entry) {
    const size_t dot = op.rfind('.');
    require<InputError>(
        dot != std::string::npos && dot + 1 < op.size() &&
            !onnx::is_default_domain(op.substr(0, dot)),
        "a custom op needs a domain of its own, as in \"com.example.Op\", but is called \"{}\"",
        op);
    const std::scoped_lock lock(mutex);
    require<InputError>(
        !find_lowering(op, INT64_MAX) && entries.emplace(op, std::move(entry)).second,
        "the op \"{}\" is defined already", op);
  }

  /// An entry is never changed or removed.
  const Entry* find(const std::string& op) {
    const std::scoped_lock lock(mutex);
    const auto found = entries.find(op);
    return found == entries.end() ? nullptr : &found->second;
  }

  std::mutex mutex;
  std::map<std::string, Entry> entries;
};

Attributes attributes_of(const OnnxNode& node) {
  Attributes all;
  for (const onnx::Attribute& attribute : node.proto().attributes) {
    const auto convert = [&]<class T>(const T& value) -> Attribute {
      if constexpr (std::is_same_v<T, onnx::Initializer>) {
        Tensor aligned = value.tensor();
        aligned.mutable_data();
        return aligned;
      } else if constexpr (std::is_same_v<T, std::vector<float>>) {
        return std::vector<double>(value.begin(), value.end());
      } else if constexpr (std::is_convertible_v<T, Attribute>) {
        return value;
      } else {
        fail<UnsupportedError>("a custom op cannot take an attribute such as \"{}\"",
                               attribute.name);
      }
    };
    all[attribute.name] = std::visit(convert, attribute.value);
    node.ignore(attribute.name);
  }
  return all;
}

/// Returns a string that is equal for two nodes exactly when their attributes are.
std::string settings_of(const OnnxNode& node) {
  return onnx::serialize_model({.graph = {.nodes = {{.attributes = node.proto().attributes}}}});
}

class NodeContext final : public experimental::LoweringContext {
 public:
  explicit NodeContext(const OnnxNode& node) : node_(node), attributes_(attributes_of(node)) {
    for (const Value x : node.inputs_from(0)) inputs_.push_back(symbol_for(x));
  }

  const std::vector<Symbol>& inputs() const override { return inputs_; }
  const Attributes& attributes() const override { return attributes_; }
  Symbol constant(const Tensor& value) override {
    Tensor own = value;
    own.mutable_data();
    return symbol_for(taut::constant(node_.graph(), own));
  }

  Symbol op(const std::string& type, const std::vector<Symbol>& inputs,
            const Attributes& attributes) override {
    const Lowering* row = find_lowering(type, opset_of_lowerings);
    require<UnsupportedError>(row != nullptr, "its lowering uses the op {}, which Taut lacks",
                              type);
    onnx::Node proto = {
        .op_type = type, .inputs = std::vector<std::string>(inputs.size(), "x"), .outputs = {"y"}};
    for (const auto& [name, value] : attributes)
      proto.attributes.push_back(onnx::make_attribute(name, value));
    const Values operands = values_of(inputs);
    try {
      return symbol_for(row->apply_to(proto, operands, node_.scope(), opset_of_lowerings).at(0));
    } catch (Error& error) {
      add_context(error, fmt::format("its lowering fails at a {}", type));
      throw;
    }
  }

  Values values_of(const std::vector<Symbol>& symbols) const {
    Values values;
    for (const Symbol& symbol : symbols) {
      require(0 < symbol.id && symbol.id <= values_.size(),
              "its lowering uses a symbol that it was not given");
      values.push_back(values_[symbol.id - 1]);
    }
    return values;
  }

 private:
  Symbol symbol_for(Value x) {
    values_.push_back(x);
    return {{x.dtype(), x.shape()}, values_.size()};
  }

  const OnnxNode& node_;
  Attributes attributes_;
  Values values_;
  std::vector<Symbol> inputs_;
};

Values lower_custom(const OnnxNode& node) {
  const std::string op = qualified_op(node.proto());
  const Registry::Entry& entry = *Registry::instance().find(op);
  if (const auto* lowering = std::get_if<experimental::CustomLowering>(&entry)) {
    NodeContext context(node);
    return context.values_of((*lowering)(context));
  }
  CustomCall::Definition definition = {std::get<experimental::CustomKernel>(entry),
                                       attributes_of(node)};
  const CustomCall call = {op, settings_of(node),
                           std::make_shared<const CustomCall::Definition>(std::move(definition))};
  return emit_all(call, node.inputs());
}

}  // namespace

const Lowering* find_custom_lowering(const std::string& op) {
  static constexpr Lowering row = {.op = "custom", .lower = lower_custom};
  return Registry::instance().find(op) ? &row : nullptr;
}

void experimental::register_lowering(const std::string& op, CustomLowering lowering) {
  require<InputError>(lowering != nullptr, "the lowering of \"{}\" is empty", op);
  Registry::instance().add(op, std::move(lowering));
}

void experimental::register_kernel(const std::string& op, CustomKernel kernel) {
  require<InputError>(kernel.infer && kernel.run,
                      "the kernel of \"{}\" needs both `infer` and `run`", op);
  Registry::instance().add(op, std::move(kernel));
}

}  // namespace taut
