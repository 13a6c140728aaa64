#include "cpu/threads.hpp"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>

#ifdef __SSE__
#include <xmmintrin.h>
#endif

#include "base/errors.hpp"

namespace taut::cpu {
namespace {

constexpr int max_threads = 4096;
// A few microseconds of work, which is what a parallel region costs.
constexpr int64_t least_cost_per_part = 8192;

}  // namespace

Threads::Threads(int count) : count_(count == 0 ? omp_get_max_threads() : count) {
  require<InputError>(0 <= count && count <= max_threads,
                      "threads must be from 1 to {}, or 0 for all cores, but is {}", max_threads,
                      count);
  // The child of a fork, such as a DataLoader's worker, would wait for ever for threads that only
  // its parent has. So the pool is ended first, and each process starts its own when it needs one.
  [[maybe_unused]] static const int hook =
      pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
}

int64_t Threads::parts(int64_t items, int64_t cost) const {
  return std::max<int64_t>(std::min({items * cost / least_cost_per_part, items, int64_t{count_}}),
                           1);
}

void Threads::run_parts(int64_t items, int64_t parts, const std::function<void(Part)>& body) const {
  if (parts == 1) return body({0, 0, items});
    // Always the whole team, because libgomp ends and restarts threads when its size changes.
#pragma omp parallel num_threads(count_)
  {
    const FlushDenormalsScope flush;
    for (int64_t i = omp_get_thread_num(); i < parts; i += omp_get_num_threads()) {
      body({i, items * i / parts, items * (i + 1) / parts});
    }
  }
}

void Threads::in_rounds(int64_t workers, int64_t rounds,
                        const std::function<void(int64_t, int64_t)>& body) const {
  if (workers == 1) {
    for (int64_t round = 0; round < rounds; ++round) body(0, round);
    return;
  }
#pragma omp parallel num_threads(count_)
  {
    const FlushDenormalsScope flush;
    for (int64_t round = 0; round < rounds; ++round) {
      for (int64_t i = omp_get_thread_num(); i < workers; i += omp_get_num_threads())
        body(i, round);
#pragma omp barrier
    }
  }
}

struct alignas(64) Threads::Queue::Share {
  int64_t next, end;
};

bool Threads::Queue::take(int64_t& item) {
  for (; passed_ < count_; ++passed_) {
    Share& share = shares_[(worker_ + passed_) % count_];
    item = std::atomic_ref(share.next).fetch_add(1, std::memory_order_relaxed);
    if (item < share.end) return true;
  }
  return false;
}

void Threads::run_queues(int64_t items, int64_t workers,
                         const std::function<void(Queue&)>& body) const {
  // Beyond that many, workers have a share in common.
  std::array<Queue::Share, 64> shares;
  const int64_t count = std::min(workers, std::ssize(shares));
  for (int64_t i = 0; i < count; ++i) shares[i] = {items * i / count, items * (i + 1) / count};
  each_alone(workers, [&](int64_t worker) {
    Queue queue(shares.data(), count, worker);
    body(queue);
  });
}

ThreadCountScope::ThreadCountScope(int count) : previous_(omp_get_max_threads()) {
  omp_set_num_threads(count);
}

ThreadCountScope::~ThreadCountScope() { omp_set_num_threads(previous_); }

#ifdef __SSE__
FlushDenormalsScope::FlushDenormalsScope() : previous_(_mm_getcsr()) {
  constexpr unsigned flush_results = 1 << 15, flush_operands = 1 << 6;
  _mm_setcsr(previous_ | flush_results | flush_operands);
}

FlushDenormalsScope::~FlushDenormalsScope() { _mm_setcsr(previous_); }
#else
FlushDenormalsScope::FlushDenormalsScope() = default;
FlushDenormalsScope::~FlushDenormalsScope() = default;
#endif

}  // namespace taut::cpu
