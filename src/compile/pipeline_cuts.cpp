// The choice of where a pipeline is cut. compile.hpp declares it.

#include <algorithm>
#include <cmath>
#include <map>

#include "compile/compile.hpp"
#include "compile/costs.hpp"
#include "compile/job_import.hpp"
#include "train/stages.hpp"

namespace taut {

std::vector<std::string> choose_cuts(const PreparedModel& model, const Job& job,
                                     const Signature& signature, const ValueSource& values,
                                     Backend& backend) {
  using Cuts = std::vector<std::string>;
  constexpr size_t most_rounds = 24, most_compiled = 6;
  const int stages = job.recipe.team.stages;
  Compiled unused;
  Graph graph = JobImporter(model, job, signature, values).import(unused);
  remove_dead_code(graph);
  Costs costs(backend);
  int64_t overhead = INT64_MAX;
  const auto needs_of = [&](const Cuts& cuts, int stage, int64_t budget) {
    Job own = job;
    own.recipe.team.cuts = cuts, own.recipe.team.rank = stage, own.budget.bytes = budget;
    const Compiled compiled = compile(model, own, signature, values, backend);
    // Only the smallest programs count, since those do not depend on the budget.
    if (compiled.needed_bytes() > budget)
      overhead = std::min(overhead, compiled.program.plan.overhead_bytes);
    return compiled.needed_bytes();
  };

  // Equal shares are fastest. While a stage does not fit, work moves from the stages with larger
  // minima to the others. The minima do not depend on the budget, so any budget leads to the same
  // series of cuts, and the one that a refusal names leads to the cuts that it was named for.
  std::vector<double> shares(stages, 1);
  std::map<Cuts, Ints> minima;
  for (size_t round = 0; round < most_rounds && minima.size() < most_compiled; ++round) {
    const Cuts cuts = choose_cuts(graph, shares, model.tensor_names,
                                  [&](const Node& node) { return costs.of(node); });
    if (!job.budget.is_named) return cuts;
    Ints& bytes = minima[cuts];
    if (bytes.empty()) {
      for (int stage = 0; stage < stages; ++stage)
        bytes.push_back(needs_of(cuts, stage, job.budget.bytes));
      if (std::ranges::max(bytes) <= job.budget.bytes) return cuts;
      for (int stage = 0; stage < stages; ++stage) {
        if (bytes[stage] <= job.budget.bytes) bytes[stage] = needs_of(cuts, stage, 0);
      }
    }
    // Memory is seldom proportional to work, so whole steps would overshoot. The overhead that all
    // stages have does not move with the work.
    for (int stage = 0; stage < stages; ++stage)
      shares[stage] *=
          std::sqrt(static_cast<double>(bytes[0] - overhead) / (bytes[stage] - overhead));
  }
  const auto largest = [](const auto& entry) { return std::ranges::max(entry.second); };
  return std::ranges::min_element(minima, {}, largest)->first;
}

}  // namespace taut
