#include <algorithm>
#include <cctype>
#include <unordered_map>
#include <unordered_set>

#include "ir/text.hpp"

namespace taut {
namespace {

std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += c;
  }
  return quoted + '"';
}

template <class Items, class Show>
std::string join(const Items& items, Show show) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + show(item);
  return text;
}

class Printer {
 public:
  Printer(const Graph& graph, std::string indent) : graph_(graph), indent_(std::move(indent)) {
    // Inputs choose first, because state is found by its name.
    for (const Value input : graph.inputs()) choose_name(input);
    for (const auto& node : graph.nodes()) {
      for (const Value result : node->results()) choose_name(result);
    }
  }

  std::string print() const {
    std::string text =
        fmt::format("graph{}({}) {{\n", graph_.name.empty() ? "" : " " + quote(graph_.name),
                    join(graph_.inputs(), [&](Value input) { return declaration(input); }));
    const auto line = [&](const std::string& content) { text += indent_ + "  " + content + "\n"; };
    for (const auto& node : graph_.nodes()) {
      if (!node->op.as<Input>()) line(statement(*node));
    }
    if (!graph_.gates.empty()) line("gate " + list(graph_.gates));
    for (const auto& [state, value] : graph_.updates) {
      line(fmt::format("update {} = {}", reference(state), reference(value)));
    }
    const std::string outputs = join(graph_.outputs, [&](const Output& output) {
      return reference(output.value) + (output.name.empty() ? "" : " as " + quote(output.name));
    });
    line(outputs.empty() ? "return" : "return " + outputs);
    return text + indent_ + "}";
  }

 private:
  void choose_name(Value value) {
    if (names_.contains(value)) return;
    std::string name = value.name();
    while (name.empty() || !taken_.insert(name).second) {
      name = fmt::format("{}{}{}", value.name(), value.name().empty() ? "" : ".", next_number_++);
    }
    names_.emplace(value, std::move(name));
  }

  std::string reference(Value value) const {
    const std::string& name = names_.at(value);
    const auto plain = [](unsigned char c) { return std::isalnum(c) || c == '_' || c == '.'; };
    return "%" + (std::all_of(name.begin(), name.end(), plain) ? name : quote(name));
  }

  std::string list(const Values& values) const {
    return join(values, [&](Value value) { return reference(value); });
  }

  std::string declaration(Value input) const {
    const Role role = input.defined_by<Input>()->role;
    std::string text = fmt::format("{}: {}", reference(input), input.type());
    if (role == Role::data) return text;
    return fmt::format("{} {}", role_names[static_cast<size_t>(role)], text);
  }

  std::string statement(Node& node) const {
    std::string text = fmt::format("{} = {}", list(node.results()), node.op.name());
    if (!node.operands.empty()) text += " " + list(node.operands);
    for (const Field& field : node.op.fields()) {
      text += fmt::format(" {}={}", field.name,
                          std::visit([&](const auto* value) { return show(*value); }, field.value));
    }
    return text + " : " + join(node.types, [](const TensorType& type) { return to_string(type); });
  }

  template <class T>
  static std::string show(const T& value) {
    return fmt::format("{}", value);
  }
  static std::string show(const std::string& text) { return quote(text); }
  static std::string show(const Ints& values) { return to_string(values); }
  std::string show(const Region& region) const { return Printer(*region, indent_ + "  ").print(); }

  static std::string show(const Tensor& tensor) {
    const Elements elements(tensor);
    std::string text = to_string(type_of(tensor)) + "{";
    for (int64_t i = 0; i < tensor.size(); ++i) {
      if (i > 0) text += ",";
      if (tensor.dtype() == DType::f32) {
        text += show(static_cast<float>(elements.real(i)));
      } else {
        text += is_float(tensor.dtype()) ? show(elements.real(i)) : show(elements.integer(i));
      }
    }
    return text + "}";
  }

  const Graph& graph_;
  std::string indent_;
  std::unordered_map<Value, std::string> names_;
  std::unordered_set<std::string> taken_;
  int64_t next_number_ = 0;
};

}  // namespace

std::string print(const Graph& graph) { return Printer(graph, "").print() + "\n"; }

}  // namespace taut
