#include "memory/check.hpp"

#include <algorithm>
#include <map>

#include "base/errors.hpp"

namespace taut::memory {
namespace {

class Arena {
 public:
  Arena(const Problem& problem, const Solution& solution)
      : buffers_(problem.buffers), solution_(solution), fate_(buffers_.size(), unwritten) {}

  /// Returns the buffers that it destroys.
  std::vector<int> write(int buffer) {
    const int64_t begin = solution_.offsets[buffer], end = begin + buffers_[buffer].bytes;
    ensure(begin >= 0 && begin % alignment == 0 && end <= solution_.arena_bytes,
           "{} is misaligned or outside the arena", name(buffer));
    fate_[buffer] = whole;
    if (begin == end) return {};

    std::vector<int> destroyed;
    auto other = whole_by_end_.upper_bound(begin);
    while (other != whole_by_end_.end() && solution_.offsets[other->second] < end) {
      destroyed.push_back(other->second);
      fate_[other->second] = buffer;
      other = whole_by_end_.erase(other);
    }
    whole_by_end_.emplace(end, buffer);
    return destroyed;
  }

  void read(int buffer) const {
    ensure(fate_[buffer] != unwritten, "{} is read before it is written", name(buffer));
    if (fate_[buffer] != whole) overlap(fate_[buffer], buffer);
  }

  [[noreturn]] void overlap(int writer, int victim) const {
    fail_internally(
        fmt::format("{} overwrites {}, which is still live", name(writer), name(victim)));
  }

 private:
  static constexpr int unwritten = -2, whole = -1;

  std::string name(int buffer) const {
    return fmt::format("buffer {} \"{}\"", buffer, buffers_[buffer].name);
  }

  const std::vector<Buffer>& buffers_;
  const Solution& solution_;
  /// By buffer: one of the two above, or the buffer that destroyed it.
  std::vector<int> fate_;
  std::map<int64_t, int> whole_by_end_;
};

bool contains(const std::vector<int>& list, int item) {
  return std::find(list.begin(), list.end(), item) != list.end();
}

void play(const Task& task, const Solution& solution, Arena& arena) {
  for (const int buffer : task.reads) arena.read(buffer);
  for (const int buffer : task.writes) {
    for (const int victim : arena.write(buffer)) {
      const auto allows = [&](Reuse reuse) {
        return reuse.write == buffer && reuse.read == victim;
      };
      const bool in_place = solution.offsets[buffer] == solution.offsets[victim] &&
                            std::any_of(task.reuses.begin(), task.reuses.end(), allows);
      const bool in_use = contains(task.reads, victim) || contains(task.writes, victim);
      if (in_use && !in_place) arena.overlap(buffer, victim);
    }
  }
}

}  // namespace

void check(const Problem& problem, const Solution& solution) {
  ensure(solution.order.size() == problem.tasks.size() &&
             solution.offsets.size() == problem.buffers.size(),
         "the memory plan leaves out a task or a buffer");
  Arena arena(problem, solution);

  std::vector<bool> has_writer(problem.buffers.size());
  for (const Task& task : problem.tasks) {
    for (const int buffer : task.writes) has_writer[buffer] = true;
  }
  Task staging;
  for (int buffer = 0; buffer < std::ssize(problem.buffers); ++buffer) {
    if (!has_writer[buffer]) staging.writes.push_back(buffer);
  }
  play(staging, solution, arena);

  std::vector<bool> done(problem.tasks.size());
  for (const int task : solution.order) {
    ensure(!done[task], "task {} runs twice", task);
    for (const int earlier : problem.tasks[task].after) {
      ensure(done[earlier], "task {} runs before task {}, which it waits for", task, earlier);
    }
    play(problem.tasks[task], solution, arena);
    done[task] = true;
  }
  for (int buffer = 0; buffer < std::ssize(problem.buffers); ++buffer) {
    if (problem.buffers[buffer].is_output) arena.read(buffer);
  }
}

}  // namespace taut::memory
