// Products with, and gathers from, weights that are packed in blocks of few bits.

#include <array>

#include "import/lowerings/common.hpp"
#include "import/lowerings/delegation.hpp"
#include "import/lowerings/packed_codes.hpp"
#include "ops/checks.hpp"
#include "ops/dequantize.hpp"
#include "ops/indexing.hpp"
#include "ops/matmul.hpp"

namespace taut {
namespace {

int64_t positive(const OnnxNode& node, std::string_view name) {
  const auto value = node.attribute<int64_t>(name);
  require(value > 0, "{} must be positive, but is {}", name, value);
  return value;
}

Value with_shape(Value x, const Shape& shape, std::string_view role) {
  require(x.size() == element_count(shape), "{} must have the shape {}, but are {}", role,
          to_string(shape), x.type());
  return reshape(x, shape);
}

/// The weight has a row of blocks for each column of the result.
Values lower_matmul_n_bits(const OnnxNode& node) {
  require_off(node, "weight_prepacked");
  node.ignore("accuracy_level");  // It only allows the activations to be rounded.
  const Value a = node.input(0, {.least_rank = 1}), given = node.optional_input(3);
  const int64_t depth = positive(node, "K"), columns = positive(node, "N");
  const int64_t size = positive(node, "block_size"), bits = node.attribute("bits", 4);
  require(size % 4 == 0, "a block of {} codes does not fill whole bytes", size);
  const Shape blocks = {columns, ceil_div(depth, size)};
  const int64_t count = element_count(blocks);
  const auto codes = PackedCodes::in_rows(node.input(1), bits, {count, size}, "the weight");
  const Value scales = with_shape(node.input(2), blocks, "the scales");
  const bool has_packed_zeros = given && !is_float(given.dtype());
  const Value zeros =
      !given ? full_like(scales, 1 << (bits - 1))
      : has_packed_zeros
          ? PackedCodes::in_rows(given, bits, blocks, "the zero points").unpacked(scales.dtype())
          : with_shape(given, blocks, "the zero points");

  const auto as_matrix = [&](Value all) {
    return slice_axis(reshape(all, {columns, all.size() / columns}), 1, 0, depth);
  };
  Value weight;
  if (const Value order = node.optional_input(4)) {
    require<UnsupportedError>(!has_packed_zeros,
                              "g_idx with packed zero points is not supported, since onnxruntime "
                              "then ignores them");
    const Value block = check_range(with_shape(order, {depth}, "g_idx"), blocks[1] - 1, "block");
    weight = (as_matrix(codes.unpacked(scales.dtype())) - gather(zeros, block, 1)) *
             gather(scales, block, 1);
  } else {
    weight = as_matrix(emit(Dequantize{}, codes.bytes, codes.levels(scales.dtype()),
                            reshape(zeros, {count}), reshape(scales, {count})));
  }
  const Value y = matmul(a, transpose_matrices(weight));
  return {node.optional_input(5) ? y + node.input(5, {.rank = 1}) : y};
}

/// bitsandbytes has two tables of 16 numbers, and puts the earlier code in a byte's high bits.
Value bitsandbytes_levels(Graph& graph, DType dtype, bool is_normal) {
  constexpr std::array<double, 16> normal = {
      -1,        -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0,
      0.0795803, 0.1609302,  0.2461123,   0.33791524,  0.44070983,  0.562617,    0.72295684,  1};
  constexpr std::array<double, 8> sizes = {0, 1.0 / 192, 2.0 / 3, 1, 1.0 / 3, 0.5, 1.0 / 6, 0.25};
  std::vector<double> numbers;
  for (int byte = 0; byte < 256; ++byte) {
    for (const int code : {byte / 16, byte % 16})
      numbers.push_back(is_normal ? normal[code] : code < 8 ? sizes[code] : -sizes[code - 8]);
  }
  return constant_reals(graph, {dtype, {256, 2}}, numbers);
}

/// The blocks run through the flattened weight, and so may cross its rows.
Values lower_matmul_bitsandbytes(const OnnxNode& node) {
  node.ignore("training_mode");
  const Shape shape = {positive(node, "N"), positive(node, "K")};
  const int64_t size = positive(node, "block_size"), kind = node.attribute<int64_t>("quant_type");
  require(size % 2 == 0, "a block of {} codes does not fill whole bytes", size);
  require<UnsupportedError>(kind == 0 || kind == 1, "quant_type={} is not supported", kind);
  const int64_t count = element_count(shape), blocks = ceil_div(count, size);
  const Value bytes = PackedCodes::in_rows(node.input(1), 4, {count}, "the weight").bytes;
  const Value scales = with_shape(node.input(2), {blocks}, "the scales");
  const Value all = emit(
      Dequantize{}, reshape(fit_axis(bytes, 0, blocks * (size / 2)), {blocks, size / 2}),
      bitsandbytes_levels(node.graph(), scales.dtype(), kind == 1), full_like(scales, 0), scales);
  const Value weight = reshape(slice_axis(reshape(all, {all.size()}), 0, 0, count), shape);
  return {
      matmul(node.input(0), node.attribute("transB", true) ? transpose_matrices(weight) : weight)};
}

/// In u8, the last axis counts bytes, and the zero point is by default the middle of the range.
Values lower_gather_block_quantized(const OnnxNode& node) {
  const Value scales = widen(node.input(2, {.least_rank = 1})), given = node.optional_input(3);
  const int64_t bits = node.attribute("bits", 4), size = node.attribute("block_size", 128);
  require(size > 0 && bits > 0, "block_size and bits must be positive");
  PackedCodes codes = PackedCodes::of_narrow_type(node, 0), zeros;
  const bool counts_bytes = !codes.bytes;
  if (counts_bytes) {
    Shape shape = node.input(0, {.least_rank = 1}).shape();
    shape.back() *= 8 / bits;
    codes = PackedCodes::in_rows(node.input(0), bits, shape, "the table");
    if (given) zeros = PackedCodes::in_rows(given, bits, scales.shape(), "the zero points");
  } else if (given) {
    zeros = PackedCodes::of_narrow_type(node, 3);
    require(zeros.bytes && zeros.shape == scales.shape(), "the zero points do not fit the scales");
  }
  const int rank = static_cast<int>(codes.shape.size());
  const int axis = resolve_axis(node.attribute("gather_axis", 0), rank);
  const int blocked = resolve_axis(node.attribute("quantize_axis", 1), rank);
  const int64_t length = codes.shape[blocked];
  require_type(scales.type(),
               {scales.dtype(), with_size(codes.shape, blocked, ceil_div(length, size))},
               "the scales");

  const Value indices = check_index(node.input(1), codes.shape[axis]);
  const Value block_indices = axis == blocked ? indices / real(size) : indices;
  const auto spread = [&](Value by_block) {
    if (axis == blocked) return by_block;
    const int moved = blocked < axis ? blocked : blocked + indices.rank() - 1;
    return slice_axis(repeat_each(by_block, moved, std::min(size, length)), moved, 0, length);
  };
  const Term zero = given ? Term(spread(zeros.gathered(block_indices, axis, scales.dtype())))
                          : Term(counts_bytes ? 1 << (bits - 1) : 0);
  const Value y = (codes.gathered(indices, axis, scales.dtype()) - zero) *
                  spread(gather(scales, block_indices, axis));
  return {cast(y, node.input(2).dtype())};
}

constexpr Lowering rows[] = {
    {.op = "com.microsoft.GatherBlockQuantized",
     .lower = lower_gather_block_quantized,
     .learnable_inputs = 0,
     .takes_packed_integers = true},
    {.op = "com.microsoft.MatMulBnb4",
     .lower = lower_matmul_bitsandbytes,
     .learnable_inputs = 1,
     .in_f32 = true},
    {.op = "com.microsoft.MatMulNBits",
     .lower = lower_matmul_n_bits,
     .fixed_inputs = input_set({2, 3}),
     .in_f32 = true},
};

}  // namespace

constinit const Lowerings packed_weight_ops = rows;

}  // namespace taut
