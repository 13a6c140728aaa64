#include "data/fingerprint.hpp"

#include <fmt/format.h>

#include <bit>
#include <cstring>

#include "base/elements.hpp"
#include "base/mapped_file.hpp"

namespace taut {
namespace {

using AddValue = std::function<void(const std::string&, const Tensor&, Fingerprint&)>;

class ModelWalk {
 public:
  ModelWalk(const onnx::Model& model, const AddValue& add_value) : add_value_(add_value) {
    add(model.graph);
    add(model.functions);
  }
  std::string text() const { return hash_.text(); }

 private:
  template <class T>
  void add(const std::vector<T>& items) {
    hash_.add(std::ssize(items));
    for (const T& item : items) add(item);
  }
  void add(const std::string& text) { hash_.add(text); }
  void add(int64_t number) { hash_.add(number); }
  void add(float number) { hash_.add(std::bit_cast<int32_t>(number)); }
  void add(const onnx::AttributeReference& reference) { add(reference.name); }
  void add(const onnx::OtherAttribute& /*attribute*/) {}
  void add(const onnx::Graph& graph) { add(graph.initializers), add(graph.nodes); }
  void add(const onnx::Function& function) {
    add(function.name), add(function.attribute_defaults), add(function.nodes);
  }
  void add(const onnx::Node& node) {
    add(node.domain), add(node.op_type), add(node.inputs), add(node.outputs), add(node.attributes);
  }
  void add(const onnx::Attribute& attribute) {
    add(attribute.name);
    std::visit([this](const auto& value) { this->add(value); }, attribute.value);
  }
  void add(const onnx::Initializer& initializer) {
    add(initializer.name);
    if (const auto* tensor = std::get_if<Tensor>(&initializer.content))
      add_value_(initializer.name, *tensor, hash_);
  }

  const AddValue& add_value_;
  Fingerprint hash_;
};

}  // namespace

Fingerprint& Fingerprint::add(int64_t number) {
  // An odd factor and a shift are both reversible, so no single change can cancel out.
  value_ = (value_ ^ static_cast<uint64_t>(number)) * 0x9e3779b97f4a7c15 + 1;
  value_ ^= value_ >> 29;
  return *this;
}

Fingerprint& Fingerprint::add(std::string_view bytes) {
  for (size_t at = 0; at < bytes.size(); at += sizeof(int64_t)) {
    int64_t word = 0;
    std::memcpy(&word, bytes.data() + at, std::min(sizeof word, bytes.size() - at));
    add(word);
  }
  return add(std::ssize(bytes));
}

Fingerprint& Fingerprint::add_sample(const Tensor& tensor) {
  constexpr size_t parts = 8, part_bytes = 2048;
  add(onnx::code_of(tensor.dtype()));
  for (const int64_t size : tensor.shape()) add(size);
  const std::string_view bytes = bytes_of(tensor);
  if (bytes.size() <= parts * part_bytes) {
    add(bytes);
  } else {
    for (size_t part = 0; part < parts; ++part)
      add(bytes.substr((bytes.size() - part_bytes) * part / (parts - 1), part_bytes));
  }
  release_pages(bytes);
  return *this;
}

std::string Fingerprint::text() const { return fmt::format("{:016x}", value_); }

std::string fingerprint_of(const onnx::Model& model, const AddValue& add_value) {
  return ModelWalk(model, add_value).text();
}

std::string fingerprint_of(const onnx::Model& model) {
  return fingerprint_of(model, [](const std::string& /*name*/, const Tensor& value,
                                  Fingerprint& hash) { hash.add_sample(value); });
}

}  // namespace taut
