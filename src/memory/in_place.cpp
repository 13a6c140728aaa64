#include "memory/in_place.hpp"

#include <numeric>

namespace taut::memory {

std::vector<int> share_in_place(const Problem& problem, const std::vector<int>& order) {
  // An entry becomes -1 once nobody may overwrite the buffer.
  std::vector<int> last_reader(problem.buffers.size(), -1);
  for (const int task : order) {
    for (const int buffer : problem.tasks[task].reads) {
      if (!problem.buffers[buffer].is_output) last_reader[buffer] = task;
    }
  }

  std::vector<int> roots(problem.buffers.size());
  std::iota(roots.begin(), roots.end(), 0);
  for (const int task : order) {
    for (const auto [write, read] : problem.tasks[task].reuses) {
      if (last_reader[read] != task || roots[write] != write) continue;
      roots[write] = roots[read];
      last_reader[read] = -1;
    }
  }
  return roots;
}

}  // namespace taut::memory
