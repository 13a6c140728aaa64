#pragma once

#include "base/bump_allocator.hpp"
#include "cpu/attention_problem.hpp"

namespace taut::cpu::attention {

/// Some neighbouring rows of an operand, which are queries or keys of one sample.
struct Segment {
  int64_t first = 0, count = 0;
  /// The operand's list of rows, or null if it is dense.
  const int64_t* list = nullptr;
  /// What the list calls the sample's position 0.
  int64_t origin = 0;

  /// Returns the place in the dense sample of one of the `count` rows.
  int64_t position(int64_t row) const { return list ? list[first + row] - origin : first + row; }
  /// Returns the positions from the first row's to the last row's.
  Range hull() const { return count > 0 ? Range{position(0), position(count - 1) + 1} : Range(); }
  Segment part(int64_t from, int64_t rows) const { return {first + from, rows, list, origin}; }

  /// Calls visit(the operand's row, position, count) for each run of positions without a hole.
  template <class Visit>
  void for_each_run(const Visit& visit) const {
    if (hull().size() == count) return visit(first, hull().first, count);
    for (int64_t row = 0, end = 1; row < count; row = end++) {
      while (end < count && position(end) == position(end - 1) + 1) ++end;
      visit(first + row, position(row), end - row);
    }
  }
};

struct Sample {
  Segment queries, keys;
};

/// Divides the work of one call among the workers. A task is one part of the blocks of one head.
/// Each worker gets a run of tasks, which depends on nothing but the problem and the lists of rows,
/// so that sums repeat bit for bit.
class Schedule {
 public:
  /// Takes memory for the tables, which `make` fills.
  Schedule(const Problem& problem, BumpAllocator& allocator);
  void make(const Addresses& at);

  /// Some of the problem's workers may be left without a task, and do not count.
  int64_t workers() const { return workers_; }
  Range tasks_of(int64_t worker) const { return {first_tasks_[worker], first_tasks_[worker + 1]}; }
  const Sample& sample_of(int64_t head) const {
    return samples_[head / (problem_.heads / problem_.samples)];
  }

  /// The rows of the packed operands that are fillers.
  Range query_fillers, key_fillers;

 private:
  /// Finds each sample's segment in a list of rows, and returns the fillers.
  Range find_segments(const int64_t* list, int64_t count, int64_t length, Segment Sample::*side);
  int64_t cost_of(int64_t task) const;

  const Problem& problem_;
  Sample* samples_;
  int64_t* first_tasks_;
  int64_t workers_ = 0;
};

}  // namespace taut::cpu::attention
