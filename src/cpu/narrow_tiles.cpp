#include "cpu/narrow_tiles.hpp"

#include <cstring>

#include "cpu/simd/narrow.hpp"

namespace taut::cpu {

static_assert(TileProgram::tile % narrow_block == 0 && narrow_block % simd::max_lanes == 0);

NarrowTiles::NarrowTiles(const Node& node)
    : op_(*node.op.as<NarrowMap>()),
      types_(types_of(node.operands)),
      places_(op_.places(types_)),
      columns_(row_length(types_[0].shape)) {
  // Without blocks, short rows need not make short tiles.
  const auto has_blocks = [](const NarrowMap::Places& each) { return each.scales >= 0; };
  if (op_.pitch == columns_ && std::ranges::none_of(places_, has_blocks))
    columns_ = types_[0].size();
  rows_ = types_[0].size() / columns_;
}

TileProgram::Staged NarrowTiles::staged() const {
  TileProgram::Staged staged;
  for (const NarrowMap::Places& each : places_) {
    staged.operands.push_back(each.operand);
    if (each.result >= 0) staged.results.push_back(each.result);
  }
  return staged;
}

void NarrowTiles::describe(const Site& site, Kernel& kernel) const {
  const Kernel plain = site.row_major();
  kernel.result_strides = plain.result_strides;
  kernel.in_place.clear();
  for (size_t i = 0; i < op_.replaces.size(); ++i)
    kernel.in_place.push_back({i, static_cast<size_t>(op_.replaces[i])});
  for (const NarrowMap::Places& each : places_) {
    kernel.operand_strides[each.operand] = plain.operand_strides[each.operand];
    if (each.scales >= 0) kernel.operand_strides[each.scales] = plain.operand_strides[each.scales];
    if (each.result_scales < 0) continue;
    kernel.in_place.push_back(
        {static_cast<size_t>(each.result_scales), static_cast<size_t>(each.scales)});
  }
}

void NarrowTiles::run(const TileRun& tiles, const Addresses& at, Part part) const {
  const int64_t padded = round_up(columns_, TileProgram::tile);
  for (int64_t start = part.begin; start < part.end; start += TileProgram::tile) {
    const int64_t row = start / padded, column = start % padded, first = row * columns_ + column;
    const int64_t count = std::min(TileProgram::tile, columns_ - column);
    const int64_t block = row * ceil_div(columns_, narrow_block) + column / narrow_block;
    for (const auto& [operand, scales, result, result_scales] : places_) {
      const DType dtype = types_[operand].dtype;
      simd::decode(dtype, at.operands[operand] + first * size_of(dtype),
                   scales < 0 ? nullptr : at.in(scales) + block, count, tiles.operand(operand));
    }
    tiles.staged_tile(first, count);
    for (const auto& [operand, scales, result, result_scales] : places_) {
      if (result < 0) continue;
      const DType dtype = types_[operand].dtype;
      std::byte* const codes = at.results[result] + first * size_of(dtype);
      float* const new_scales = scales < 0 ? nullptr : at.out(result_scales) + block;
      if (*at.in<bool>(types_.size() - 1)) {
        const RoundingKey key = op_.key(*at.in<double>(types_.size() - 2), result);
        simd::encode(dtype, tiles.result(result), count, key.at(row, column), codes, new_scales);
        continue;
      }
      std::memmove(codes, at.operands[operand] + first * size_of(dtype), count * size_of(dtype));
      if (new_scales)
        std::memmove(new_scales, at.in(scales) + block,
                     ceil_div(count, narrow_block) * sizeof(float));
    }
  }
}

}  // namespace taut::cpu
