#include "ops/narrow_map.hpp"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>

#include "ir/evaluate.hpp"
#include "ops/regions.hpp"
#include "ops/rules.hpp"

namespace taut {
namespace {

float top_code(bool is_signed) { return is_signed ? 127 : 255; }

/// Returns the share of the scale for which a code stands.
float level(float code, bool is_signed) {
  const float root = code * (1 / top_code(is_signed));
  return is_signed ? root * std::abs(root) : root * root * (root * root);
}

/// A NaN counts as 0 and an infinity as the largest f32, so that neither ruins its neighbours.
float magnitude(float x) { return std::isnan(x) ? 0 : std::min(std::abs(x), FLT_MAX); }

float code_of(float x, float scale, bool is_signed, uint32_t noise) {
  const float top = top_code(is_signed), share = scale > 0 ? magnitude(x) / scale : 0;
  const float below = std::floor(top * std::sqrt(is_signed ? share : std::sqrt(share)));
  const float low = level(below, is_signed), gap = level(below + 1, is_signed) - low;
  const bool goes_up = static_cast<float>(noise >> 8) * 0x1p-24F * gap < share - low;
  const float code = std::min(goes_up ? below + 1 : below, top);
  return is_signed ? std::copysign(code, x) : std::max(code, x > 0 ? 1.0F : 0.0F);
}

float round_to_bf16(float x, uint32_t noise) {
  if (std::isnan(x)) return x;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(x) + (noise >> 16)) & 0xFFFF0000);
}

int64_t block_of(int64_t element, int64_t columns) {
  return element / columns * ceil_div(columns, narrow_block) + element % columns / narrow_block;
}

}  // namespace

int64_t row_length(const Shape& shape) {
  return element_count({shape.begin() + (shape.size() > 1), shape.end()});
}

TensorType scales_type(const Shape& shape) {
  return {DType::f32, {shape.size() > 1 ? shape[0] : 1, ceil_div(row_length(shape), narrow_block)}};
}

Tensor decode(const NarrowTensor& x) {
  Tensor wide = cast(x.codes, DType::f32);
  if (!has_scales(x.codes.dtype())) return wide;
  const Elements scales(x.scales);
  const int64_t columns = row_length(wide.shape());
  for (int64_t i = 0; float& value : wide.mutable_values<float>()) {
    value = level(value, x.codes.dtype() == DType::i8) *
            static_cast<float>(scales.real(block_of(i++, columns)));
  }
  return wide;
}

NarrowTensor encode(const Tensor& x, DType dtype, RoundingKey key) {
  const int64_t columns = row_length(x.shape()), size = x.size();
  const Elements wide(x);
  const auto value = [&](int64_t i) { return static_cast<float>(wide.real(i)); };
  const TensorType type = scales_type(x.shape());
  std::vector<float> scales(type.size());
  for (int64_t i = 0; i < size; ++i) {
    float& scale = scales[block_of(i, columns)];
    scale = std::max(scale, magnitude(value(i)));
  }
  NarrowTensor narrow = {Tensor(dtype, x.shape())};
  const MutableElements codes(narrow.codes);
  for (int64_t i = 0; i < size; ++i) {
    const uint32_t noise = scramble(key.at(i / columns, i % columns));
    const float scale = scales[block_of(i, columns)];
    codes.set_real(i, has_scales(dtype) ? code_of(value(i), scale, dtype == DType::i8, noise)
                                        : round_to_bf16(value(i), noise));
  }
  if (has_scales(dtype)) narrow.scales = Tensor(type.shape, scales);
  return narrow;
}

std::vector<NarrowMap::Places> NarrowMap::places(const Types& operands) const {
  std::vector<Places> all;
  const int64_t count = std::ssize(body->inputs());
  for (int64_t i = 0, scales = count, result_scales = std::ssize(replaces); i < count; ++i) {
    if (!is_narrow(operands[i].dtype)) continue;
    Places& each = all.emplace_back(Places{i});
    const auto result = std::ranges::find(replaces, i);
    if (result != replaces.end()) each.result = result - replaces.begin();
    if (has_scales(operands[i].dtype)) each.scales = scales++;
    if (each.scales >= 0 && each.result >= 0) each.result_scales = result_scales++;
  }
  return all;
}

RoundingKey NarrowMap::key(double count, int64_t result) const {
  const uint32_t of_count = scramble(static_cast<uint32_t>(static_cast<int64_t>(count)));
  return {scramble(of_count + static_cast<uint32_t>(result)) + static_cast<uint32_t>(first), pitch};
}

Types NarrowMap::infer(const Types& operands) const {
  require(body && body->inputs().size() <= operands.size(), "the body lacks operands");
  Types wide(operands.begin(), operands.begin() + std::ssize(body->inputs())), needed = wide;
  const std::vector<Places> all = places(operands);
  for (const Places& each : all) {
    wide[each.operand].dtype = DType::f32;
    if (each.scales >= 0) needed.push_back(scales_type(wide[each.operand].shape));
  }
  if (!replaces.empty()) needed.push_back({DType::f64, {}}), needed.push_back({DType::boolean, {}});
  require(operands == needed, "the scales, the count or the flag are missing or of a wrong type");
  if (replaces.empty()) return MapSum{body}.infer(wide);

  Types results = Map{body}.infer(wide);
  require(results.size() == replaces.size(), "each result must replace an operand");
  for (size_t i = 0; i < results.size(); ++i) {
    require(0 <= replaces[i] && replaces[i] < std::ssize(wide), "there is no such operand");
    require_type(results[i], wide[replaces[i]], "each result");
    results[i] = operands[replaces[i]];
  }
  for (const Places& each : all) {
    if (each.result_scales >= 0) results.push_back(operands[each.scales]);
  }
  return results;
}

void NarrowMap::evaluate(const Evaluation& op) const {
  const std::vector<Tensor> in = borrow_tensors(op.in);
  Types types;
  for (const Tensor& x : in) types.push_back(type_of(x));
  const auto stored = [&](const Places& each) {
    return NarrowTensor{in[each.operand], each.scales < 0 ? Tensor() : in[each.scales]};
  };
  std::vector<Tensor> wide(in.begin(), in.begin() + std::ssize(body->inputs()));
  for (const Places& each : places(types)) wide[each.operand] = decode(stored(each));

  Graph graph;
  for (const Tensor& x : wide) graph.add_input("", type_of(x));
  const Op map = replaces.empty() ? Op(MapSum{body}) : Op(Map{body});
  for (const Value y : graph.add(map, graph.inputs()).results()) graph.outputs.push_back({"", y});
  std::vector<Tensor> out = taut::evaluate(graph, wide);

  for (const Places& each : places(types)) {
    if (each.result < 0) continue;
    const NarrowTensor result = in.back().item() == 0
                                    ? stored(each)
                                    : encode(out[each.result], types[each.operand].dtype,
                                             key(in.end()[-2].item(), each.result));
    out[each.result] = result.codes;
    if (each.result_scales >= 0) out.push_back(result.scales);
  }
  store_tensors(out, op.out);
}

}  // namespace taut
