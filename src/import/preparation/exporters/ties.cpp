#include "import/preparation/exporters/ties.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/mapped_file.hpp"
#include "base/pieces.hpp"
#include "import/onnx_node.hpp"
#include "import/preparation/model_editor.hpp"
#include "import/preparation/pytorch.hpp"
#include "ops/constant.hpp"

namespace taut {
namespace {

/// The type and the corners of a matrix, or of its transpose. Few weights agree even in these, so
/// few are read whole.
std::string fingerprint(const Tensor& matrix, bool transposed) {
  const int64_t rows = matrix.shape()[0], columns = matrix.shape()[1];
  const int64_t right = columns - 1, bottom = (rows - 1) * columns, size = size_of(matrix.dtype());
  std::string key =
      to_string(TensorType{matrix.dtype(), transposed ? Shape{columns, rows} : matrix.shape()});
  for (const int64_t i :
       {int64_t{0}, transposed ? bottom : right, transposed ? right : bottom, bottom + right}) {
    prepare_to_read(bytes_of(matrix).data() + i * size);
    key += bytes_of(matrix).substr(i * size, size);
  }
  return key;
}

/// A hash of the elements and their places, or of those in the transpose. To compare the weights
/// themselves would hold both in memory, whatever the budget.
uint64_t digest(const Tensor& weight, bool transposed = false) {
  const int64_t size = size_of(weight.dtype());
  const int64_t columns = transposed ? weight.shape().back() : 1, rows = weight.size() / columns;
  uint64_t total = 0, row = 0, column = 0;
  read_in_pieces(bytes_of(weight), [&](std::string_view piece, int64_t) {
    for (size_t at = 0; at < piece.size(); at += size) {
      uint64_t bits = 0;
      size == 4 ? std::memcpy(&bits, &piece[at], 4) : std::memcpy(&bits, &piece[at], size);
      bits += (column * rows + row) * 0x9e3779b97f4a7c15;
      for (const int shift : {32, 29}) bits = (bits ^ bits >> shift) * 0xbf58476d1ce4e5b9;
      total += bits ^ bits >> 32;
      if (std::cmp_equal(++column, columns)) column = 0, ++row;
    }
  });
  return total;
}

bool is_equal(const Tensor& a, const Tensor& b) {
  return type_of(a) == type_of(b) && digest(a) == digest(b);
}

bool is_transpose_of(const Tensor& a, const Tensor& b) { return digest(a, true) == digest(b); }

class WeightTying {
 public:
  WeightTying(onnx::Model& model, Findings& findings)
      : editor_(model), signature_(model), findings_(findings) {}

  void run() && {
    // Weights that kept their own names come first, and so are the ones that stay.
    std::vector<onnx::Initializer*> weights = editor_.floats();
    std::ranges::stable_partition(
        weights, [&](const onnx::Initializer* each) { return !may_be_transposed(*each); });
    std::ranges::stable_partition(
        weights, [](const onnx::Initializer* each) { return !is_made_up(each->name); });
    for (const onnx::Initializer* weight : weights) {
      const Tensor& value = weight->tensor();
      if (value.size() == 0 || editor_.readers(weight->name).empty()) continue;
      const TorchSource source = source_of(*weight);
      if (tie_to_equal(*weight, source) || tie_to_transposed(*weight, source) ||
          tie_to_normalised(*weight))
        continue;
      if (value.shape().size() == 2) matrices_[fingerprint(value, true)].push_back(weight);
      if (source.kind != TorchSource::Kind::unknown) by_source_.emplace(source.name, weight);
    }
    std::move(editor_).finish();
  }

 private:
  /// The source is unknown unless the weight stands for parameters.
  TorchSource source_of(const onnx::Initializer& weight) const {
    using enum TorchSource::Kind;
    if (signature_.kind_of(weight.name) == parameter) return {parameter, weight.name};
    for (const auto& [node, slot] : editor_.readers(weight.name)) {
      TorchSource source = signature_.source_of(*node, slot);
      if (source.kind == parameter || source.kind == packed) return source;
    }
    return {};
  }

  /// A Linear layer that becomes a MatMul has its weight transposed ahead.
  bool may_be_transposed(const onnx::Initializer& weight) const {
    const auto is_right_factor = [&](const Reader& reader) {
      const onnx::Node& node = *reader.node;
      return reader.slot == 1 && (is_op(node, "MatMul") ||
                                  (is_op(node, "Gemm") &&
                                   (is_made_up(weight.name) || reads_computed(node, weight.name))));
    };
    return weight.tensor().shape().size() == 2 &&
           std::ranges::all_of(editor_.readers(weight.name), is_right_factor);
  }

  bool tie_to_equal(const onnx::Initializer& copy, const TorchSource& source) {
    for (auto [entry, end] = by_source_.equal_range(source.name); entry != end; ++entry) {
      if (is_equal(copy.tensor(), entry->second->tensor()) &&
          !may_differ_in_layout(copy, *entry->second)) {
        return replace(copy, entry->second->name, "Identity");
      }
    }
    return false;
  }

  /// A square of zeros equals its own transpose.
  bool may_differ_in_layout(const onnx::Initializer& a, const onnx::Initializer& b) const {
    return is_made_up(a.name) != is_made_up(b.name) && may_be_transposed(a);
  }

  bool tie_to_transposed(const onnx::Initializer& copy, const TorchSource& source) {
    if (!may_be_transposed(copy)) return false;
    const Tensor& value = copy.tensor();
    // Where the file does not say so, equal values prove a tie only if they are irregular.
    const auto is_regular = [&] {
      return is_uniform(value) ||
             (value.shape()[0] == value.shape()[1] && is_transpose_of(value, value));
    };
    const auto alike = matrices_.find(fingerprint(value, false));
    if (alike == matrices_.end() || (source.kind == TorchSource::Kind::unknown && is_regular()))
      return false;
    for (const onnx::Initializer* original : alike->second) {
      if (source.kind != TorchSource::Kind::unknown && source != source_of(*original)) continue;
      if (is_transpose_of(value, original->tensor()))
        return replace(copy, original->name, "Transpose");
    }
    return false;
  }

  /// A kernel is standardised by a batch norm without running statistics. In their place
  /// TorchScript computes the moments of a transposed copy, which evaluation then reads.
  bool tie_to_normalised(const onnx::Initializer& copy) {
    const Shape& shape = copy.tensor().shape();
    if (!is_made_up(copy.name) || shape.size() != 3 || shape[0] != 1) return false;
    for (const Reader& mean : editor_.readers(copy.name)) {
      if (!is_op(*mean.node, "ReduceMean") || mean.node->outputs.empty()) continue;
      for (const auto& [norm, slot] : editor_.readers(mean.node->outputs[0])) {
        const Tensor* kernel = editor_.find_float(norm->inputs[0]);
        if (is_op(*norm, "BatchNormalization") && slot == 3 && kernel &&
            norm->inputs[0] != copy.name && kernel->shape() == Shape{1, shape[2], shape[1]} &&
            is_transpose_of(copy.tensor(), *kernel))
          return replace(copy, norm->inputs[0], "Transpose",
                         {{"perm", std::vector<int64_t>{0, 2, 1}}});
      }
    }
    return false;
  }

  bool replace(const onnx::Initializer& copy, const std::string& original, const std::string& op,
               std::vector<onnx::Attribute> attributes = {}) {
    const std::string_view what = op == "Transpose" ? "transposed copy" : "copy";
    editor_.remove_initializer(copy.name);
    editor_.add_node({.op_type = op,
                      .inputs = {original},
                      .outputs = {copy.name},
                      .attributes = std::move(attributes)});
    findings_.remarks[original] = fmt::format("tied to its {} \"{}\"", what, copy.name);
    findings_.repairs.push_back(fmt::format("\"{}\" was a {} of \"{}\", and is tied to it again",
                                            copy.name, what, original));
    return true;
  }

  ModelEditor editor_;
  GraphSignature signature_;
  Findings& findings_;
  /// The matrices so far, keyed by the fingerprints of their transposes.
  std::unordered_map<std::string, std::vector<const onnx::Initializer*>> matrices_;
  std::unordered_multimap<std::string, const onnx::Initializer*> by_source_;
};

}  // namespace

void tie_copies(onnx::Model& model, Findings& findings) { WeightTying(model, findings).run(); }

}  // namespace taut
