#include "memory/order.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "base/errors.hpp"

namespace taut::memory {
namespace {

// Scalars, such as an optimizer's bias corrections, must not hold up the tasks that read them.
constexpr int64_t negligible_bytes = alignment;

/// A set of tasks that can name its member when it has only one.
struct ReaderSet {
  int count = 0;
  int exclusive_or = 0;

  void add(int task) { ++count, exclusive_or ^= task; }
  void remove(int task) { --count, exclusive_or ^= task; }
};

class Scheduler {
 public:
  explicit Scheduler(const Problem& problem)
      : problem_(problem),
        readers_(problem.buffers.size()),
        reads_(problem.tasks.size()),
        successors_(problem.tasks.size()),
        waiting_for_(problem.tasks.size()),
        growth_(problem.tasks.size()) {
    std::vector<int> writer(problem.buffers.size(), -1), latest_reader = writer;
    for (int task = 0; task < std::ssize(problem.tasks); ++task) {
      for (const int buffer : problem.tasks[task].writes) writer[buffer] = task;
      for (const int buffer : problem.tasks[task].reads) {
        if (std::exchange(latest_reader[buffer], task) == task) continue;
        readers_[buffer].add(task);
        reads_[task].push_back(buffer);
      }
    }
    for (int task = 0; task < std::ssize(problem.tasks); ++task) {
      for (const int earlier : problem.tasks[task].after) depend(task, earlier);
      for (const int buffer : reads_[task]) {
        if (writer[buffer] >= 0) depend(task, writer[buffer]);
      }
      for (const int buffer : problem.tasks[task].writes) {
        const bool outlives_task = readers_[buffer].count > 0 || problem.buffers[buffer].is_output;
        if (outlives_task) growth_[task] += problem.buffers[buffer].bytes;
      }
    }
  }

  std::vector<int> run() && {
    for (int task = 0; task < std::ssize(problem_.tasks); ++task) offer(task);
    for (int buffer = 0; buffer < std::ssize(problem_.buffers); ++buffer)
      credit_last_reader(buffer);

    std::vector<int> order;
    while (!ready_.empty()) {
      const int task = ready_.extract(ready_.begin()).value().second;
      order.push_back(task);
      for (const int buffer : reads_[task]) {
        readers_[buffer].remove(task);
        credit_last_reader(buffer);
      }
      for (const int successor : successors_[task]) {
        --waiting_for_[successor];
        offer(successor);
      }
    }
    ensure(order.size() == problem_.tasks.size(), "the tasks wait for each other");
    return order;
  }

 private:
  void depend(int task, int earlier) {
    successors_[earlier].push_back(task);
    ++waiting_for_[task];
  }

  void offer(int task) {
    if (waiting_for_[task] > 0) return;
    ready_.erase({true, task});
    const Task& own = problem_.tasks[task];
    ready_.emplace((growth_[task] > negligible_bytes || own.is_patient) && !own.is_urgent, task);
  }

  void credit_last_reader(int buffer) {
    if (readers_[buffer].count != 1 || problem_.buffers[buffer].is_output) return;
    const int task = readers_[buffer].exclusive_or;
    growth_[task] -= problem_.buffers[buffer].bytes;
    offer(task);
  }

  const Problem& problem_;
  /// By buffer: the tasks that have yet to read it.
  std::vector<ReaderSet> readers_;
  std::vector<SmallVector<int, 4>> reads_;
  std::vector<SmallVector<int, 4>> successors_;
  std::vector<int> waiting_for_;
  /// By task: the change in live bytes if it ran now.
  std::vector<int64_t> growth_;
  /// (whether it waits for its turn, task)
  std::set<std::pair<bool, int>> ready_;
};

}  // namespace

std::vector<int> choose_order(const Problem& problem) { return Scheduler(problem).run(); }

}  // namespace taut::memory
