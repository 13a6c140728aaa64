#include "data/fingerprint.hpp"

#include <fmt/format.h>

#include <bit>
#include <cstring>

#include "base/elements.hpp"
#include "base/file.hpp"
#include "base/mapped_file.hpp"

namespace taut {
namespace {

constexpr size_t piece_bytes = 1 << 20;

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
  read_in_pieces(bytes, [&](std::string_view piece, int64_t /*offset*/) {
    size_t at = 0;
    for (int64_t word = 0; at + sizeof word <= piece.size(); at += sizeof word) {
      std::memcpy(&word, piece.data() + at, sizeof word);
      add(word);
    }
    for (const unsigned char byte : piece.substr(at)) add(byte);
  });
  return add(std::ssize(bytes));
}

Fingerprint& Fingerprint::add(const Tensor& tensor) {
  add(onnx::code_of(tensor.dtype()));
  for (const int64_t size : tensor.shape()) add(size);
  const std::string_view bytes = bytes_of(tensor);
  for (size_t at = 0; at < bytes.size(); at += piece_bytes) add(bytes.substr(at, piece_bytes));
  return *this;
}

std::string Fingerprint::text() const { return fmt::format("{:016x}", value_); }

std::string fingerprint_of(const onnx::Model& model, const AddValue& add_value) {
  return ModelWalk(model, add_value).text();
}

ModelFingerprint::ModelFingerprint(const onnx::Model& model)
    : graph_(fingerprint_of(model, [this](const std::string& /*name*/, const Tensor& value,
                                          Fingerprint& /*hash*/) { tensors_.push_back(value); })) {}

std::string ModelFingerprint::text() const {
  Fingerprint hash;
  hash.add(graph_);
  for (const Tensor& tensor : tensors_) hash.add(tensor);
  return hash.text();
}

std::string fingerprint_of_file(const std::string& path) {
  const File file = File::open(path);
  Fingerprint hash;
  std::string piece;
  for (int64_t at = 0, size = file.size(); at < size; at += std::ssize(piece)) {
    piece.resize(std::min<size_t>(piece_bytes, size - at));
    file.read(at, piece);
    hash.add(piece);
  }
  return hash.text();
}

}  // namespace taut
