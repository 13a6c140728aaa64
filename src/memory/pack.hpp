#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace taut::memory {

/// Bytes that are in use from time `first` to time `last`, both included.
struct Block {
  int64_t bytes = 0;
  int first = 0;
  int last = 0;
};

struct Packing {
  /// The offset of each block. Each is a sum of block sizes, so aligned sizes give aligned offsets.
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

/// The most bytes that are in use at one time. No packing is smaller.
int64_t peak_bytes(const std::vector<Block>& blocks);

struct SearchLimits {
  /// A packing that is within this share of the lower bound is good enough.
  double slack = 0.005;
  /// The effort is counted in steps, so all machines agree. A million take about 1.5 ms.
  int64_t effort = 20'000'000;
};

/// Places the blocks so that those in use at the same time do not overlap. It takes the best of a
/// few greedy methods, and searches if that is not good enough. For very many blocks it has only a
/// near-linear method.
Packing pack(const std::vector<Block>& blocks, SearchLimits limits = {});

/// Searches for a packing within `capacity`. Given enough effort, it finds one if one exists.
std::optional<Packing> search_packing(const std::vector<Block>& blocks, int64_t capacity,
                                      int64_t effort);

}  // namespace taut::memory
