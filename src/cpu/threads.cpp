#include "cpu/threads.hpp"

#include <omp.h>

#include <algorithm>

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
