#include "import/lowerings/packed_codes.hpp"

#include "import/lowerings/common.hpp"
#include "ops/dequantize.hpp"
#include "ops/indexing.hpp"

namespace taut {
namespace {

Shape bytes_for(const Shape& codes, int64_t bits) {
  return with_size(codes, static_cast<int>(codes.size()) - 1, ceil_div(codes.back(), 8 / bits));
}

}  // namespace

PackedCodes PackedCodes::of_narrow_type(const OnnxNode& node, size_t index) {
  const Value bytes = node.optional_input(index);
  const auto* tensor = bytes ? node.scope().find_packed(node.proto().inputs[index]) : nullptr;
  if (!tensor) return {};
  const auto [bits, is_signed] = *onnx::packed_integer(tensor->type_code);
  const int64_t needed = ceil_div(element_count(tensor->shape), 8 / bits);
  require(bytes.size() == needed, "input {} has the shape {}, and so needs {} bytes, but has {}",
          index, to_string(tensor->shape), needed, bytes.size());
  const bool has_whole_rows = !tensor->shape.empty() && tensor->shape.back() % (8 / bits) == 0;
  return {has_whole_rows ? reshape(bytes, bytes_for(tensor->shape, bits)) : bytes, bits, is_signed,
          tensor->shape};
}

PackedCodes PackedCodes::in_rows(Value bytes, int64_t bits, const Shape& shape,
                                 std::string_view role) {
  require<UnsupportedError>(bits == 2 || bits == 4 || bits == 8,
                            "bits must be 2, 4 or 8, but is {}", bits);
  const TensorType needed = {DType::u8, bytes_for(shape, bits)};
  require(bytes.dtype() == DType::u8 && bytes.size() == needed.size(), "{} must be {}, but is {}",
          role, needed, bytes.type());
  return {reshape(bytes, needed.shape), bits, false, shape};
}

Value PackedCodes::levels(DType dtype) const {
  const int span = 1 << bits;
  std::vector<double> numbers;
  for (int byte = 0; byte < 256; ++byte) {
    for (int64_t shift = 0; shift < 8; shift += bits) {
      const int code = (byte >> shift) % span;
      numbers.push_back(is_signed && code >= span / 2 ? code - span : code);
    }
  }
  return constant_reals(bytes.graph(), {dtype, {256, 8 / bits}}, numbers);
}

Value PackedCodes::unpacked(DType dtype) const {
  const Value rows = flatten(bytes, bytes.rank() - 1);
  const Value zeros = full(bytes.graph(), {dtype, {rows.shape()[0]}}, 0);
  const Value all = emit(Dequantize{}, rows, levels(dtype), zeros, full_like(zeros, 1));
  const int64_t row = bytes.rank() == 1 ? element_count(shape) : shape.back();
  return reshape(slice_axis(all, 1, 0, row), shape);
}

Value PackedCodes::gathered(Value indices, int axis, DType dtype) const {
  if (axis >= bytes.rank() - 1) return gather(unpacked(dtype), indices, axis);
  // Unlike Dequantize, these ops show the passes that the samples of a batch stay apart.
  const Value some = gather(bytes, indices, axis);
  const Value codes = gather(levels(dtype), cast(cast(some, DType::f32), DType::i64), 0);
  const int last = some.rank() - 1;
  const Value rows = reshape(codes, with_size(some.shape(), last, some.shape()[last] * (8 / bits)));
  return slice_axis(rows, last, 0, shape.back());
}

}  // namespace taut
