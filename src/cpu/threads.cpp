#include "cpu/threads.hpp"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <thread>
#include <vector>

#include "base/errors.hpp"
#include "base/machine.hpp"

namespace taut::cpu {
namespace {

constexpr int max_threads = 4096;
// This is a few microseconds of work, which is what a parallel region costs.
constexpr int64_t least_cost_per_part = 8192;

/// OpenMP's own default knows the affinity mask, but neither hyperthreads nor a container's quota.
int default_count() {
  const int count = omp_get_max_threads();
  const char* const asked = std::getenv("OMP_NUM_THREADS");
  if (count == 1 || (asked && std::strtol(asked, nullptr, 10) > 0)) return count;
  // With OMP_PROC_BIND or OMP_PLACES, OpenMP has narrowed this thread's mask to one place.
  std::vector<int64_t> cpus = omp_get_num_places() > 0 ? std::vector<int64_t>() : allowed_cpus();
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> own(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, own.data());
    cpus.insert(cpus.end(), own.begin(), own.end());
  }
  return std::clamp(std::min(count_cores(cpus), cpu_quota()), 1, count);
}

/// It always starts the whole team, because libgomp ends and restarts threads when its size
/// changes.
template <class Body>
void on_each_thread([[maybe_unused]] int count, const Body& body) {
  // A thread that starts here inherits the mode, and would keep it in other libraries' regions.
  const DenormalsScope inherited(Denormals::kept);
#pragma omp parallel num_threads(count)
  body();
}

}  // namespace

Threads::Threads(int count)
    : count_(std::min(count == 0 ? default_count() : count, omp_get_thread_limit())) {
  require<InputError>(0 <= count && count <= max_threads,
                      "threads must be from 1 to {}, or 0 for all cores, but is {}", max_threads,
                      count);
  // The child of a fork, such as a DataLoader's worker, would wait for ever for threads that only
  // its parent has. So the pool is ended first, and each process starts its own when it needs one.
  [[maybe_unused]] static const int hook =
      pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
}

Threads Threads::of_scope() { return Threads(omp_get_max_threads()); }

Threads Threads::halved() const {
  Threads fewer = *this;
  fewer.count_ -= count_ / 2;
  return fewer;
}

int64_t Threads::parts(int64_t items, int64_t cost) const {
  return std::max<int64_t>(std::min({items * cost / least_cost_per_part, items, int64_t{count_}}),
                           1);
}

void Threads::run_parts(int64_t items, int64_t parts, const std::function<void(Part)>& body) const {
  if (parts == 1) return body({0, 0, items});
  on_each_thread(team_, [&] {
    const FlushDenormalsScope flush;
    for (int64_t i = omp_get_thread_num(); i < parts; i += omp_get_num_threads()) {
      body({i, items * i / parts, items * (i + 1) / parts});
    }
  });
}

void Threads::in_rounds(int64_t workers, int64_t rounds,
                        const std::function<void(int64_t, int64_t)>& body) const {
  if (workers == 1) {
    for (int64_t round = 0; round < rounds; ++round) body(0, round);
    return;
  }
  on_each_thread(team_, [&] {
    const FlushDenormalsScope flush;
    for (int64_t round = 0; round < rounds; ++round) {
      for (int64_t i = omp_get_thread_num(); i < workers; i += omp_get_num_threads())
        body(i, round);
#pragma omp barrier
    }
  });
}

void Threads::lend(const std::function<void()>& call) const {
  const ThreadCountScope scope(count_);
  if (count_ == 1) return call();
  if (omp_in_parallel()) {
    // Inside the application's own parallel region oneDNN would get only one thread. A new thread
    // has a pool of its own.
    std::thread outside([&] { lend(call); });
    return outside.join();
  }
  static thread_local Denormals own_mode = Denormals::kept;
  on_each_thread(count_, [] { own_mode = set_denormals(Denormals::flushed); });
  call();
  on_each_thread(count_, [] { set_denormals(own_mode); });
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
  // With more workers than this, several of them use the same share.
  std::array<Queue::Share, 64> shares;
  const int64_t count = std::min(workers, std::ssize(shares));
  for (int64_t i = 0; i < count; ++i) shares[i] = {items * i / count, items * (i + 1) / count};
  each_alone(workers, [&](int64_t worker) {
    Queue queue(shares.data(), count, worker);
    body(queue);
  });
}

ThreadCountScope::ThreadCountScope(int count)
    : previous_count_(omp_get_max_threads()), was_dynamic_(omp_get_dynamic()) {
  omp_set_num_threads(count);
  omp_set_dynamic(0);
}

ThreadCountScope::~ThreadCountScope() {
  omp_set_num_threads(previous_count_);
  omp_set_dynamic(was_dynamic_);
}

}  // namespace taut::cpu
