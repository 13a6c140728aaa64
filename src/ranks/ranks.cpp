#include "ranks/ranks.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <climits>
#include <cstdlib>

#include "base/machine.hpp"
#include "options/warnings.hpp"
#include "taut/world.hpp"

namespace taut {
namespace {

/// Reports the cores that this process may use, under the name of its machine.
RankReport describe_cores() {
  std::array<char, HOST_NAME_MAX + 1> host = {};
  ::gethostname(host.data(), HOST_NAME_MAX);
  return {.notes = {{host.data(), allowed_cpus()}}};
}

void share_cores(const std::vector<RankReport>& all, int rank, TrainerOptions& options) {
  const auto& own = all[rank].notes;
  const int64_t cores = std::ssize(own.begin()->second);
  const int64_t neighbours = std::ranges::count_if(
      all, [&](const RankReport& each) { return each.notes.contains(own.begin()->first); });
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
  const int64_t sharers = std::ranges::count(all, own, &RankReport::notes);
  const int64_t share =
      std::min(count_cores(own.begin()->second) / sharers, cpu_quota() / neighbours);
  options.threads = static_cast<int>(std::max<int64_t>(share, 1));
}

void require_layout(const RankLayout& team, const TrainerOptions& options) {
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

class Solo final : public Ranks {
 public:
  using Ranks::Ranks;

  std::vector<RankReport> agree(std::string_view /*purpose*/,
                                const std::function<RankReport()>& work) const override {
    return {work()};
  }
  void run_program(const std::function<void()>& work) const override { work(); }
  void broadcast(std::span<char> /*bytes*/, int /*root*/) const override {}
  void send(int /*peer*/, std::string_view /*bytes*/) const override {
    fail_internally("a process that trains alone has no peer");
  }
  void receive(int peer, std::span<char> /*bytes*/) const override { send(peer, {}); }
};

class Mpi final : public Ranks {
 public:
  explicit Mpi(RankLayout team) : Ranks(std::move(team)) {
    static std::atomic<int> trainers = 0;
    number_ = ++trainers;
  }

  std::vector<RankReport> agree(std::string_view purpose,
                                const std::function<RankReport()>& work) const override {
    return taut::agree(purpose, [&] {
      RankReport own = work();
      own.claims["which trainer is meant"] = fmt::format("number {}", number_);
      return own;
    });
  }
  void run_program(const std::function<void()>& work) const override {
    run_on_all_ranks(team().neighbours(), work);
  }
  void broadcast(std::span<char> bytes, int root) const override {
    Network::get().broadcast(bytes, root);
  }
  void send(int peer, std::string_view bytes) const override {
    Network::get().exchange(peer, {bytes}, {});
  }
  void receive(int peer, std::span<char> bytes) const override {
    Network::get().exchange(peer, {}, {bytes});
  }

 private:
  /// Counts the trainers of this process, from 1.
  int number_;
};

}  // namespace

World world() {
  if (!Network::is_launched()) return {};
  const Network& network = join_network();
  return {network.rank(), network.size()};
}

std::unique_ptr<Ranks> join_ranks(TrainerOptions& options) {
  const auto& cuts = options.pipeline_cuts;
  RankLayout team = {
      .stages = cuts.empty() ? options.pipeline_stages : static_cast<int>(cuts.size()) + 1,
      .cuts = cuts};
  if (options.distributed || options.shard_optimizer || team.stages > 1) {
    Network::require_support();
    const World ranks = world();
    team.rank = ranks.rank, team.size = ranks.size;
  }
  team.shards_optimizer = options.shard_optimizer && !team.is_alone();
  if (team.is_alone()) {
    require_layout(team, options);
    return std::make_unique<Solo>(team);
  }
  auto ranks = std::make_unique<Mpi>(team);
  const std::vector<RankReport> all = ranks->agree("open a trainer", [&] {
    require_layout(team, options);
    return describe_cores();
  });
  ranks->together("open a trainer", [&] { share_cores(all, team.rank, options); });
  if (team.rank > 0) options.on_warning = [](const std::string&) {};
  return ranks;
}

void Ranks::together(std::string_view purpose, const std::function<void()>& work) const {
  any(purpose, [&] { return work(), false; });
}

bool Ranks::any(std::string_view purpose, const std::function<bool()>& ask) const {
  // This is asked after every step, and a small step would notice the reports.
  if (team_.is_alone()) return ask();
  const std::vector<RankReport> all = agree(purpose, [&] {
    return ask() ? RankReport{.notes = {{"yes", {}}}} : RankReport();
  });
  return std::ranges::any_of(all, [](const RankReport& each) { return !each.notes.empty(); });
}

}  // namespace taut
