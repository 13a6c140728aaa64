#include "memory/pack.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace taut::memory {
namespace {

/// Blocks with larger keys are placed first.
using Priority = std::pair<int64_t, int64_t> (*)(const Block&);

Packing pack_by(const std::vector<Block>& blocks, Priority priority) {
  std::vector<int> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](int a, int b) { return priority(blocks[a]) > priority(blocks[b]); });

  struct Placed {
    int64_t offset;
    Block block;
  };
  std::vector<Placed> by_offset;
  Packing packing = {std::vector<int64_t>(blocks.size())};
  for (const int index : order) {
    const Block& block = blocks[index];
    int64_t offset = 0;
    for (const Placed& other : by_offset) {
      if (other.offset >= offset + block.bytes) break;
      const bool meet = other.block.first <= block.last && block.first <= other.block.last;
      if (meet) offset = std::max(offset, other.offset + other.block.bytes);
    }
    const auto is_below = [&](const Placed& other) { return other.offset <= offset; };
    by_offset.insert(std::partition_point(by_offset.begin(), by_offset.end(), is_below),
                     {offset, block});
    packing.offsets[index] = offset;
    packing.bytes = std::max(packing.bytes, offset + block.bytes);
  }
  return packing;
}

std::pair<int64_t, int64_t> largest(const Block& b) { return {b.bytes, b.last - b.first}; }
std::pair<int64_t, int64_t> longest(const Block& b) { return {b.last - b.first, b.bytes}; }
// Activations saved for a backward pass die in reverse order, and so stack without gaps.
std::pair<int64_t, int64_t> last_to_die(const Block& b) { return {b.last, -b.first}; }
std::pair<int64_t, int64_t> first_born(const Block& b) { return {-b.first, b.last}; }

}  // namespace

int64_t peak_bytes(const std::vector<Block>& blocks) {
  std::vector<std::pair<int, int64_t>> changes;
  for (const Block& block : blocks) {
    changes.emplace_back(block.first, block.bytes);
    changes.emplace_back(block.last + 1, -block.bytes);
  }
  std::sort(changes.begin(), changes.end());
  int64_t live = 0, peak = 0;
  for (const auto& [time, change] : changes) peak = std::max(peak, live += change);
  return peak;
}

Packing pack(const std::vector<Block>& blocks) {
  const int64_t bound = peak_bytes(blocks);
  Packing best = pack_by(blocks, largest);
  for (const Priority priority : {longest, last_to_die, first_born}) {
    if (best.bytes == bound) break;
    Packing other = pack_by(blocks, priority);
    if (other.bytes < best.bytes) best = std::move(other);
  }
  return best;
}

}  // namespace taut::memory
