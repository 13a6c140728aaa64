#include "api/teamwork.hpp"

#include <fmt/format.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdlib>

#include "taut/world.hpp"

namespace taut {
namespace {

/// Under the name of the machine, the cores that this process may use.
Statement describe_cores() {
  std::array<char, HOST_NAME_MAX + 1> host = {};
  ::gethostname(host.data(), HOST_NAME_MAX);
  cpu_set_t allowed{};
  ::sched_getaffinity(0, sizeof allowed, &allowed);
  Ints cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed)) cores.push_back(core);
  }
  return {.notes = {{host.data(), cores}}};
}

void share_cores(const std::vector<Statement>& all, int rank, TrainerOptions& options) {
  const auto& own = all[rank].notes;
  const int64_t cores = std::ssize(own.begin()->second);
  const int64_t neighbours = std::ranges::count_if(
      all, [&](const Statement& each) { return each.notes.contains(own.begin()->first); });
  const char* const variable = std::getenv("OMP_NUM_THREADS");
  const int64_t asked =
      options.threads == 0 && variable ? std::strtol(variable, nullptr, 10) : options.threads;
  const int64_t wanted = asked != 0 ? asked : ::sysconf(_SC_NPROCESSORS_ONLN) / neighbours;
  // A core may have two hardware threads.
  if (std::getenv("OMPI_MCA_orte_bound_at_launch") && cores <= 2 && cores < wanted) {
    const std::string message = fmt::format(
        "mpirun has bound rank {} to one core, too little for {} threads; pass it --bind-to none, "
        "or --map-by slot:PE={}",
        rank, wanted, wanted);
    warn(options.on_warning, message);
  }
  if (asked != 0 || cores == 0) return;
  const int64_t sharers = std::ranges::count(all, own, &Statement::notes);
  options.threads = static_cast<int>(std::max<int64_t>(cores / sharers, 1));
}

void require_layout(const Team& team, const TrainerOptions& options) {
  require<InputError>(options.pipeline_stages >= 1, "pipeline_stages must be at least 1, but is {}",
                      options.pipeline_stages);
  require<InputError>(options.pipeline_stages == 1 || options.pipeline_stages == team.stages,
                      "{} pipeline stages need {} cuts, but {} are named", options.pipeline_stages,
                      options.pipeline_stages - 1, team.cuts.size());
  require<InputError>(team.size % team.stages == 0,
                      "{0} pipeline stages need a multiple of {0} ranks, but the job has {1}\n  "
                      "hint: start it with mpirun -n {0}.",
                      team.stages, team.size);
  const bool has_histogram =
      options.loss_scale && std::holds_alternative<HistogramLossScale>(*options.loss_scale);
  require<UnsupportedError>(team.stages == 1 || (options.fetch.empty() && !has_histogram),
                            "a pipeline can neither fetch tensors nor have a histogram loss scale");
  require<UnsupportedError>(
      options.experimental.serialize.empty() || (team.stages == 1 && !team.shards_optimizer),
      "a serialized weight can neither be sharded nor be part of a pipeline");
}

}  // namespace

World world() {
  if (!Network::is_launched()) return {};
  const Network& network = join_network();
  return {network.rank(), network.size()};
}

Team form_team(TrainerOptions& options) {
  const auto& cuts = options.pipeline_cuts;
  Team team = {.stages = cuts.empty() ? options.pipeline_stages : static_cast<int>(cuts.size()) + 1,
               .cuts = cuts};
  if (options.distributed || options.shard_optimizer || team.stages > 1) {
    Network::require_support();
    const World ranks = world();
    team.rank = ranks.rank, team.size = ranks.size;
  }
  team.shards_optimizer = options.shard_optimizer && !team.is_alone();
  if (team.is_alone()) {
    require_layout(team, options);
    return team;
  }
  static std::atomic<int> teams = 0;
  team.number = ++teams;
  const std::vector<Statement> all = meet("open a trainer", [&] {
    require_layout(team, options);
    return describe_cores();
  });
  together(team, "open a trainer", [&] { share_cores(all, team.rank, options); });
  if (team.rank > 0) options.on_warning = [](const std::string&) {};
  return team;
}

std::vector<Statement> meet(const Team& team, std::string_view purpose,
                            const std::function<Statement()>& work) {
  return meet(purpose, [&] {
    Statement own = work();
    own.claims["which trainer is meant"] = fmt::format("number {}", team.number);
    return own;
  });
}

void together(const Team& team, std::string_view purpose, const std::function<void()>& work) {
  if (team.is_alone()) return work();
  meet(team, purpose, [&] {
    work();
    return Statement();
  });
}

}  // namespace taut
