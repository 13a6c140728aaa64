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
  /// By block. Each is a sum of block sizes, so aligned sizes give aligned offsets.
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

/// The most bytes that are in use at one time. No packing is smaller.
int64_t peak_bytes(const std::vector<Block>& blocks);

struct SearchLimits {
  /// A packing that is within this share of the lower bound is good enough.
  double slack = 0.005;
  /// In steps, so that the result is the same on every machine. A million take about 1.5 ms.
  int64_t effort = 20'000'000;
};

/// Places the blocks so that those in use at the same time do not overlap. It takes the best of a
/// few greedy methods, and searches if that is not good enough. For very many blocks it has only a
/// near-linear method.
Packing pack(const std::vector<Block>& blocks, SearchLimits limits = {});

/// A packing of at most `capacity` bytes. Given enough effort, it finds one if there is one.
std::optional<Packing> search_packing(const std::vector<Block>& blocks, int64_t capacity,
                                      int64_t effort);

}  // namespace taut::memory
