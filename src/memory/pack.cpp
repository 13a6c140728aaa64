#include "memory/pack.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <tuple>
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

constexpr size_t max_blocks_for_quadratic_methods = 4000;

/// A best-fit allocator over an endless range of offsets.
class Gaps {
 public:
  Gaps() { add(0, INT64_MAX); }

  int64_t take(int64_t bytes) {
    const auto [size, offset] = *by_size_.lower_bound({bytes, 0});
    remove(offset);
    add(offset + bytes, size - bytes);
    return offset;
  }

  void give_back(int64_t offset, int64_t bytes) {
    if (by_offset_.contains(offset + bytes)) bytes += remove(offset + bytes);
    if (auto below = by_offset_.lower_bound(offset); below != by_offset_.begin()) {
      const auto [start, size] = *--below;
      if (start + size == offset) return add(start, remove(start) + bytes);
    }
    add(offset, bytes);
  }

 private:
  void add(int64_t offset, int64_t bytes) {
    if (bytes == 0) return;
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  int64_t remove(int64_t offset) {
    const int64_t bytes = by_offset_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  std::map<int64_t, int64_t> by_offset_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
};

Packing pack_in_time_order(const std::vector<Block>& blocks) {
  // (time, whether it is an end, minus the time of the end, block): long lives go lowest.
  std::vector<std::tuple<int, bool, int, size_t>> events;
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (blocks[i].bytes == 0) continue;
    events.emplace_back(blocks[i].first, false, -blocks[i].last, i);
    events.emplace_back(blocks[i].last, true, 0, i);
  }
  std::sort(events.begin(), events.end());

  Gaps gaps;
  Packing packing = {std::vector<int64_t>(blocks.size())};
  for (const auto& [time, is_end, order, i] : events) {
    if (is_end) {
      gaps.give_back(packing.offsets[i], blocks[i].bytes);
    } else {
      packing.offsets[i] = gaps.take(blocks[i].bytes);
      packing.bytes = std::max(packing.bytes, packing.offsets[i] + blocks[i].bytes);
    }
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

Packing pack(const std::vector<Block>& blocks, SearchLimits limits) {
  const int64_t bound = peak_bytes(blocks);
  Packing best = pack_in_time_order(blocks);
  for (const Priority priority : {largest, longest, last_to_die, first_born}) {
    if (best.bytes == bound || blocks.size() > max_blocks_for_quadratic_methods) break;
    Packing other = pack_by(blocks, priority);
    if (other.bytes < best.bytes) best = std::move(other);
  }
  for (const double slack : {limits.slack, limits.slack + 0.015}) {
    const int64_t capacity = bound + static_cast<int64_t>(slack * bound);
    if (best.bytes <= capacity) break;
    best = search_packing(blocks, capacity, limits.effort).value_or(best);
  }
  return best;
}

}  // namespace taut::memory
