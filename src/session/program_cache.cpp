#include "session/program_cache.hpp"

#include <algorithm>

#include "base/elements.hpp"
#include "base/mapped_file.hpp"

namespace taut {
namespace {

constexpr int64_t max_programs_of_a_job = 32;
// Cached programs may have this much of what a process takes beside its plan.
constexpr int64_t cache_bytes = 4 << 20;

int64_t heap_bytes_of(const Program::Constants& constants) {
  int64_t bytes = 0;
  for (const auto& [offset, value] : constants)
    bytes += is_mapped(bytes_of(value)) ? 0 : value.byte_size();
  return bytes;
}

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

}  // namespace

ProgramCache::Entry* ProgramCache::find(const Job& job, const Signature& signature,
                                        const ValueSource& values) {
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.job == &job && suits(entry, signature, values);
  });
  if (found == entries_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found);
  return &latest();
}

ProgramCache::Entry& ProgramCache::add(const Job& job, const Signature& signature,
                                       Compiled compiled) {
  entries_.push_front({&job, signature, std::move(compiled)});
  return latest();
}

void ProgramCache::forget(const Job& job) {
  entries_.remove_if([&](const Entry& entry) { return entry.job == &job; });
}

void ProgramCache::make_room(const PreparedWeights& prepared) {
  Entry& own = latest();
  // The probes that led here are needed again for the same data.
  const int64_t most =
      max_programs_of_a_job + (own.signature.probed ? std::ssize(*own.signature.probed) : 0);
  while (entries_.size() > 1) {
    int64_t largest = 0, folded = 0, count = 0;
    auto oldest_own = entries_.end(), oldest_other = entries_.end();
    for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
      largest = std::max(largest, entry->compiled.needed_bytes());
      folded += heap_bytes_of(*entry->compiled.program.constants);
      count += entry->job == own.job;
      (entry->job == own.job ? oldest_own : oldest_other) = entry;
    }
    const auto [shared, others] = prepared.partition(own.compiled.program);
    if (count <= most && largest + folded + others - cache_bytes <= own.job->budget.bytes) return;
    own.prepared = shared;
    entries_.erase(count > most || oldest_other == entries_.end() ? oldest_own : oldest_other);
  }
}

}  // namespace taut
