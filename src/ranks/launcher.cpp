#include "ranks/launcher.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/errors.hpp"

namespace taut {
namespace {

/// Returns -1 if it is not set.
int64_t number_in(const char* variable) {
  const char* const text = std::getenv(variable);
  return text ? std::strtoll(text, nullptr, 10) : -1;
}

/// SLURM_NTASKS is also set for a batch script and in salloc's shell, where it only says what was
/// allocated. Their process has the number 0, and either no step or one with a reserved number.
bool is_task_of_srun() {
  constexpr int64_t first_reserved_step = 0xfffffff0;
  const int64_t step = std::max(number_in("SLURM_STEP_ID"), number_in("SLURM_STEPID"));
  return step < first_reserved_step &&
         (step >= 0 || number_in("SLURM_STEP_NUM_TASKS") > 0 || number_in("SLURM_PROCID") > 0);
}

}  // namespace

std::optional<Launch> find_launch() {
  const auto launch = [](const char* variable, int64_t size, bool is_exact) {
    return Launch{size, is_exact, fmt::format("{}={}", variable, number_in(variable))};
  };
  // The innermost launcher comes first, since mpirun and torchrun may themselves run under srun.
  const struct {
    const char* variable;
    bool applies;
  } sizes[] = {{"WORLD_SIZE", std::getenv("TORCHELASTIC_RUN_ID") != nullptr},
               {"OMPI_COMM_WORLD_SIZE", true},
               {"PMI_SIZE", true},
               {"SLURM_STEP_NUM_TASKS", is_task_of_srun()},
               {"SLURM_NTASKS", is_task_of_srun()}};
  for (const auto& [variable, applies] : sizes) {
    const int64_t size = applies ? number_in(variable) : -1;
    if (size == 1) return std::nullopt;
    if (size > 1) return launch(variable, size, true);
  }
  // Other launchers tell a process only its own number.
  for (const char* variable : {"PMIX_RANK", "PMI_RANK", "PMI_ID"}) {
    if (const int64_t rank = number_in(variable); rank >= 0)
      return launch(variable, rank + 1, false);
  }
  return std::nullopt;
}

void require_all_joined(const Launch& launch, int ranks) {
  if (ranks == launch.size || (!launch.is_exact && ranks > launch.size)) return;
  fail<UnsupportedError>(
      "the launcher started {}{} processes ({}), but MPI has joined {} of them, so they would not "
      "train together\n  hint: use the mpirun of the MPI that Taut was built with, or "
      "srun --mpi=pmix. For separate jobs, launch one process at a time.",
      launch.is_exact ? "" : "at least ", launch.size, launch.evidence, ranks);
}

}  // namespace taut
