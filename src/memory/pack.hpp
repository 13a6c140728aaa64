#pragma once

#include <cstdint>
#include <vector>

namespace taut::memory {

/// Bytes that are in use from time `first` to time `last`, both included.
struct Block {
  int64_t bytes = 0;
  int first = 0;
  int last = 0;
};

struct Packing {
  /// By block. Each is a sum of block sizes, so aligned sizes give aligned offsets.
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

/// The most bytes that are in use at one time. No packing is smaller.
int64_t peak_bytes(const std::vector<Block>& blocks);

/// Places the blocks so that those in use at the same time do not overlap. It takes the best of a
/// few greedy methods, and only a near-linear one when there are very many blocks.
Packing pack(const std::vector<Block>& blocks);

}  // namespace taut::memory
