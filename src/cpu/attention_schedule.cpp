#include "cpu/attention_schedule.hpp"

#include <algorithm>

namespace taut::cpu::attention {

Schedule::Schedule(const Problem& problem, BumpAllocator& allocator)
    : problem_(problem),
      samples_(allocator.take<Sample>({problem.samples})),
      first_tasks_(allocator.take<int64_t>({problem.workers + 1})) {}

void Schedule::make(const Addresses& at) {
  if (problem_.is_packed()) {
    const size_t lists = problem_.query_rows_operand();
    query_fillers = find_segments(at.in<int64_t>(lists), problem_.packed_queries, problem_.queries,
                                  &Sample::queries);
    key_fillers = find_segments(at.in<int64_t>(lists + 1), problem_.packed_keys, problem_.keys,
                                &Sample::keys);
  } else {
    samples_[0] = {{0, problem_.queries}, {0, problem_.keys}};
  }

  const int64_t tasks = problem_.heads * problem_.parts;
  first_tasks_[0] = 0;
  workers_ = 1;
  int64_t left = 0;
  for (int64_t task = 0; problem_.workers > 1 && task < tasks; ++task) left += cost_of(task);
  // A worker takes tasks while that brings it nearer to an even share of what was left for it.
  for (int64_t task = 0, own = 0; task < tasks && workers_ < problem_.workers; ++task) {
    const int64_t cost = cost_of(task), share = left / (problem_.workers - workers_ + 1);
    if (own > 0 && own + cost / 2 >= share) {
      first_tasks_[workers_++] = task;
      left -= own;
      own = 0;
    }
    own += cost;
  }
  first_tasks_[workers_] = tasks;
}

Range Schedule::find_segments(const int64_t* list, int64_t count, int64_t length,
                              Segment Sample::*side) {
  const int64_t* const end = std::lower_bound(list, list + count, list[count - 1]) + 1;
  const int64_t* first = list;
  for (int64_t sample = 0; sample < problem_.samples; ++sample) {
    const int64_t* const next = std::lower_bound(first, end, (sample + 1) * length);
    samples_[sample].*side = {first - list, next - first, list, sample * length};
    first = next;
  }
  return {end - list, count};
}

int64_t Schedule::cost_of(int64_t task) const {
  // In units of one score: loading a key takes about as long as several, and so does a bare row.
  constexpr int64_t per_key = 8, per_row = 16;
  const auto& [queries, keys] = sample_of(problem_.head_of(task));
  const int64_t columns = keys.hull().size(), step = problem_.parts * block_rows;
  int64_t cost = task % problem_.tasks_per_key_head() == 0 ? per_key * columns : 0;
  for (int64_t row = task % problem_.parts * block_rows; row < queries.count; row += step)
    cost += std::min(block_rows, queries.count - row) * (columns + per_row);
  return cost;
}

}  // namespace taut::cpu::attention
