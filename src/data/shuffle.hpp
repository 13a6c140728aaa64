#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

#include "base/types.hpp"
#include "taut/scratch.hpp"

// Tables with an entry for each sample are sorted and shuffled here in a fixed amount of memory.

namespace taut {

/// Calls visit(index, value) for each integer of the table, in order.
template <class Visit>
void for_each_integer(const Scratch& table, const Visit& visit) {
  constexpr int64_t step = 4096;
  for (int64_t index = 0, count = table.size() / 8; index < count;) {
    for (const int64_t value : table.integers(index, std::min(step, count - index)))
      visit(index++, value);
  }
}

/// Queues of pairs of integers. All share 1 MiB of memory, and the rest lies on a disk.
class Queues {
 public:
  explicit Queues(int64_t count);

  void push(int64_t queue, int64_t first, int64_t second);
  /// Visits the pairs in the order in which they came. The queue cannot be used afterwards.
  void drain(int64_t queue, const std::function<void(int64_t, int64_t)>& visit);

 private:
  /// On the disk, a queue is a chain of chunks, each of which ends with the place of the next.
  struct Queue {
    Ints unwritten;
    int64_t next_place = 0;
  };

  std::vector<Queue> queues_;
  int64_t chunk_size_, places_;
  Scratch chunks_;
};

/// Returns a table of the values that `values` passes to its argument, which must be `count` in
/// number. Their order depends only on that number and on the key, on any platform.
Scratch shuffled(int64_t count, uint64_t key,
                 const std::function<void(const std::function<void(int64_t)>&)>& values);

/// Returns the shuffled indices up to `count`.
Scratch shuffled_order(int64_t count, uint64_t key);

}  // namespace taut
