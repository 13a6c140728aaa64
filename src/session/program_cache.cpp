#include "session/program_cache.hpp"

#include <algorithm>
#include <utility>

#include "base/elements.hpp"
#include "base/heap.hpp"
#include "compile/overhead.hpp"

namespace taut {
namespace {

constexpr int64_t max_programs_of_a_job = 32;

bool suits(const ProgramCache::Entry& entry, const Signature& wanted, const ValueSource& values) {
  static const std::vector<Tensor> none;
  const Signature& own = entry.signature;
  const Compiled& compiled = entry.compiled;
  const bool uses_optimizer_state = entry.job->is_training() && !compiled.is_probe;
  const auto is_unchanged = [&](const auto& decisive) {
    const std::optional<Tensor> now = values(decisive.first);
    return now && identical(*now, decisive.second);
  };
  return own.shapes == wanted.shapes && own.micro_batches == wanted.micro_batches &&
         (uses_optimizer_state || own.idle_state_bytes == wanted.idle_state_bytes) &&
         (wanted.probed || !compiled.is_probe) &&
         std::ranges::equal(own.probed ? *own.probed : none, wanted.probed ? *wanted.probed : none,
                            identical) &&
         std::ranges::all_of(compiled.decisive, is_unchanged);
}

int64_t bytes_of(const Job& job, const Compiled& compiled) {
  if (job.budget.is_on_device) return 0;
  const int64_t rows = compiled.rows ? compiled.rows->bytes() : 0;
  return rows + (compiled.program.blocks.empty() ? 0 : cached_bytes(compiled.program));
}

}  // namespace

ProgramCache::Entry* ProgramCache::find(const Job& job, const Signature& signature,
                                        const ValueSource& values, bool needs_schedule,
                                        std::optional<LiveRows>& live) {
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    if (entry.job != &job || !suits(entry, signature, values)) return false;
    const Compiled& compiled = entry.compiled;
    if (!signature.packs_rows || !compiled.rows) return compiled.packed_sizes.empty();
    if (!live) live = compiled.rows->choose(values);
    return compiled.packed_sizes == live->sizes;
  });
  if (found == entries_.end()) return nullptr;
  if (needs_schedule && !found->compiled.program.plan.internals && !found->is_too_large()) {
    entries_.erase(found);
    return nullptr;
  }
  entries_.splice(entries_.begin(), entries_, found);
  return &latest();
}

ProgramCache::Entry& ProgramCache::add(const Job& job, const Signature& signature,
                                       Compiled compiled) {
  const int64_t bytes = bytes_of(job, compiled);
  entries_.push_front({&job, signature, std::move(compiled), bytes});
  return latest();
}

void ProgramCache::forget(const Job& job) {
  entries_.remove_if([&](const Entry& entry) { return entry.job == &job; });
}

int64_t ProgramCache::bytes() const {
  int64_t sum = 0;
  for (const Entry& entry : entries_) sum += entry.bytes;
  return sum;
}

void ProgramCache::shrink_to(int64_t most) {
  if (bytes() > most) drop_schedules();
  while (!entries_.empty() && bytes() > most) entries_.pop_back();
}

bool ProgramCache::drop_schedules() {
  bool has_dropped = false;
  for (Entry& entry : entries_) {
    Program& program = entry.compiled.program;
    if (&entry == &latest() || !std::exchange(program.plan.internals, nullptr)) continue;
    entry.bytes = bytes_of(*entry.job, entry.compiled), has_dropped = true;
  }
  return has_dropped;
}

void ProgramCache::drop_large_schedule() {
  constexpr int64_t most_kept_steps = 10'000;
  Entry& own = latest();
  Plan& plan = own.compiled.program.plan;
  if (plan.steps <= most_kept_steps || !std::exchange(plan.internals, nullptr)) return;
  own.bytes = bytes_of(*own.job, own.compiled);
  trim_heap();
}

void ProgramCache::unbind() {
  for (Entry& entry : entries_) entry.binding.reset(), entry.prepared.clear();
}

void ProgramCache::make_room(const PreparedWeights& prepared) {
  Entry& own = latest();
  // The probes that led here are needed again for the same data.
  const int64_t most =
      max_programs_of_a_job + (own.signature.probed ? std::ssize(*own.signature.probed) : 0);
  while (entries_.size() > 1) {
    int64_t largest = 0, cached = 0, count = 0;
    auto oldest_own = entries_.end(), oldest_other = entries_.end();
    for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
      // A program's own bytes are a part of those with which it runs.
      largest = std::max(largest, entry->compiled.running_bytes - entry->bytes);
      cached += entry->bytes;
      count += entry->job == own.job;
      (entry->job == own.job ? oldest_own : oldest_other) = entry;
    }
    const auto [shared, others] = prepared.partition(own.compiled.program);
    if (count <= most && largest + cached + others - least_cache_bytes <= own.job->budget.bytes)
      return;
    if (count <= most && drop_schedules()) continue;
    own.prepared = shared;
    entries_.erase(count > most || oldest_other == entries_.end() ? oldest_own : oldest_other);
  }
}

}  // namespace taut
