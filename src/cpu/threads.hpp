#pragma once

#include <cstdint>
#include <functional>

#include "cpu/denormals.hpp"

namespace taut::cpu {

/// One thread's share of a loop.
struct Part {
  int64_t index;
  int64_t begin;
  int64_t end;
};

/// A number of threads from the OpenMP pool, which oneDNN shares. The division of a loop depends
/// only on its size and that number, so results repeat bit for bit.
class Threads {
 public:
  /// 0 takes OMP_NUM_THREADS, or else one for each physical core that the affinity mask and the CPU
  /// quota allow. No more are taken than OMP_THREAD_LIMIT allows.
  explicit Threads(int count);

  /// Returns as many as the innermost ThreadCountScope names.
  static Threads of_scope();
  /// Returns half as many threads of the same pool, rounded up.
  Threads halved() const;

  int count() const { return count_; }

  /// Returns into how many parts `split` cuts a loop, where `cost` is about the number of elements
  /// that one item touches. Small loops get one, since waking a thread would take longer.
  int64_t parts(int64_t items, int64_t cost) const;

  /// Calls body(Part) for each part, in parallel. It must not throw.
  template <class Body>
  void split(int64_t items, int64_t cost, const Body& body) const {
    run_parts(items, parts(items, cost), std::cref(body));
  }

  /// Calls body(i) for each item, in parallel. It must not throw.
  template <class Body>
  void for_each(int64_t items, int64_t cost, const Body& body) const {
    split(items, cost, [&](Part part) {
      for (int64_t i = part.begin; i < part.end; ++i) body(i);
    });
  }

  /// Calls body(i) for each item on a thread of its own, as far as there are enough.
  template <class Body>
  void each_alone(int64_t items, const Body& body) const {
    const auto for_part = [&](Part part) { body(part.index); };
    run_parts(items, items, std::cref(for_part));
  }

  /// Calls body(worker, round) for each worker, on a thread of its own as far as there are enough.
  /// A round starts when all have finished the one before.
  void in_rounds(int64_t workers, int64_t rounds,
                 const std::function<void(int64_t, int64_t)>& body) const;

  /// The items that a worker has yet to do: its own share first, and then what others have left.
  class Queue {
   public:
    /// Returns false when there are none.
    bool take(int64_t& item);
    int64_t worker() const { return worker_; }

   private:
    friend class Threads;
    struct Share;
    Queue(Share* shares, int64_t count, int64_t worker)
        : shares_(shares), count_(count), worker_(worker) {}

    Share* shares_;
    int64_t count_, worker_, passed_ = 0;
  };

  /// Calls body(Queue&) on each of `workers` threads. A core that is slowed down does fewer items,
  /// so no result may depend on who computes it.
  template <class Body>
  void deal(int64_t items, int64_t workers, const Body& body) const {
    run_queues(items, workers, std::cref(body));
  }

  /// Runs a call into oneDNN, which opens its own parallel regions and relies on getting all the
  /// threads that it was prepared for. They flush denormals meanwhile. `call` must not throw.
  void lend(const std::function<void()>& call) const;

 private:
  void run_queues(int64_t items, int64_t workers, const std::function<void(Queue&)>& body) const;
  void run_parts(int64_t items, int64_t parts, const std::function<void(Part)>& body) const;

  int count_;
  /// A parallel region starts this many, also if fewer have work.
  int team_ = count_;
};

/// Until the end of the scope, oneDNN makes and runs its primitives for this many threads.
class ThreadCountScope {
 public:
  explicit ThreadCountScope(int count);
  ThreadCountScope(const ThreadCountScope&) = delete;
  ThreadCountScope& operator=(const ThreadCountScope&) = delete;
  ~ThreadCountScope();

 private:
  int previous_count_, was_dynamic_;
};

}  // namespace taut::cpu
