#include "memory/planner.hpp"

#include <algorithm>

#include "base/types.hpp"
#include "memory/order.hpp"
#include "memory/pack.hpp"

namespace taut::memory {
namespace {

/// One block for each buffer. Time t is the task order[t]; -1 is before all and size() after.
std::vector<Block> lifetimes(const Problem& problem, const std::vector<int>& order) {
  std::vector<Block> lives;
  for (const Buffer& buffer : problem.buffers) {
    const int last = buffer.is_output ? static_cast<int>(order.size()) : -1;
    lives.push_back({round_up(buffer.bytes, alignment), -1, last});
  }
  for (int time = 0; time < std::ssize(order); ++time) {
    const Task& task = problem.tasks[order[time]];
    for (const int buffer : task.writes) lives[buffer].first = time;
    for (const auto* buffers : {&task.reads, &task.writes}) {
      for (const int buffer : *buffers) lives[buffer].last = std::max(lives[buffer].last, time);
    }
  }
  return lives;
}

struct Sharing {
  std::vector<Block> blocks;
  /// By buffer.
  std::vector<int> block_of;
};

/// Chains each result onto the block of an operand that its task reads for the last time.
Sharing share_in_place(const Problem& problem, const std::vector<int>& order,
                       const std::vector<Block>& lives) {
  Sharing sharing = {{}, std::vector<int>(lives.size(), -1)};
  const auto own_block = [&](int buffer) {
    sharing.block_of[buffer] = static_cast<int>(sharing.blocks.size());
    sharing.blocks.push_back(lives[buffer]);
  };
  for (int buffer = 0; buffer < std::ssize(lives); ++buffer) {
    if (lives[buffer].first < 0) own_block(buffer);
  }

  std::vector<bool> overwritten(lives.size());
  for (int time = 0; time < std::ssize(order); ++time) {
    const Task& task = problem.tasks[order[time]];
    for (const auto [write, read] : task.reuses) {
      if (lives[read].last != time || overwritten[read] || sharing.block_of[write] >= 0) continue;
      overwritten[read] = true;
      sharing.block_of[write] = sharing.block_of[read];
      sharing.blocks[sharing.block_of[read]].last = lives[write].last;
    }
    for (const int buffer : task.writes) {
      if (sharing.block_of[buffer] < 0) own_block(buffer);
    }
  }
  return sharing;
}

}  // namespace

Solution solve(const Problem& problem) {
  Solution solution = {choose_order(problem)};
  const Sharing sharing =
      share_in_place(problem, solution.order, lifetimes(problem, solution.order));
  const Packing packing = pack(sharing.blocks);
  for (const int block : sharing.block_of) solution.offsets.push_back(packing.offsets[block]);
  solution.arena_bytes = packing.bytes;
  solution.lower_bound_bytes = peak_bytes(sharing.blocks);
  return solution;
}

}  // namespace taut::memory
