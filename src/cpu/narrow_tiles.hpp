#pragma once

#include "cpu/kernels.hpp"
#include "cpu/tile_program.hpp"
#include "ops/narrow_map.hpp"

namespace taut::cpu {

/// Takes the narrow tensors of a NarrowMap through the registers of its TileProgram. Each tile lies
/// within one row, and so holds whole blocks.
class NarrowTiles {
 public:
  explicit NarrowTiles(const Node& node);

  TileProgram::Staged staged() const;
  /// Returns the number of elements if each row is padded to whole tiles. Parts count in those.
  int64_t padded_size() const { return rows_ * round_up(columns_, TileProgram::tile); }
  /// Gives the kernel the layouts of the narrow tensors, and the results that may be in place.
  void describe(const Site& site, Kernel& kernel) const;
  void run(const TileRun& tiles, const Addresses& at, Part part) const;

 private:
  NarrowMap op_;
  Types types_;
  std::vector<NarrowMap::Places> places_;
  int64_t rows_, columns_;
};

}  // namespace taut::cpu
