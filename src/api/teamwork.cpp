#include "api/teamwork.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdlib>

#include "base/digest.hpp"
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
    options.on_warning ? options.on_warning(message) : fmt::print(stderr, "warning: {}\n", message);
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

/// Of all that a model computes, but not of its weights' values.
class ModelDigest {
 public:
  explicit ModelDigest(const Session& session) : weights_(session.weights().roles()) {
    add(session.source().model.graph);
    add(session.source().model.functions);
  }
  int64_t value() const { return digest_.value(); }

 private:
  template <class T>
  void add(const std::vector<T>& items) {
    add(items.size());
    for (const T& item : items) add(item);
  }
  template <class T>
  void add(const T& value) {
    if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>)
      digest_.add(fmt::format("{},", value));
  }
  void add(const onnx::Graph& graph) { add(graph.initializers), add(graph.nodes); }
  void add(const onnx::Function& function) {
    add(function.name), add(function.attribute_defaults), add(function.nodes);
  }
  void add(const onnx::Node& node) {
    add(node.domain), add(node.op_type), add(node.inputs), add(node.outputs), add(node.attributes);
  }
  void add(const onnx::Attribute& attribute) {
    add(attribute.name);
    std::visit([this](const auto& value) { this->add(value); }, attribute.value);
  }
  void add(const onnx::Initializer& initializer) {
    add(initializer.name);
    const auto* tensor = std::get_if<Tensor>(&initializer.content);
    if (tensor) add(fmt::format("{}", type_of(*tensor)));
    if (tensor && !weights_.contains(initializer.name)) digest_.add(bytes_of(*tensor));
  }

  const std::map<std::string, Role>& weights_;
  Digest digest_;
};

std::string describe_model(const Session& session) {
  const onnx::Graph& graph = session.source().model.graph;
  return fmt::format("{} nodes, {} initializers, {}", graph.nodes.size(), graph.initializers.size(),
                     fingerprint_of(ModelDigest(session).value()));
}

std::string describe_loss(const Loss& loss) {
  constexpr std::array kinds = {"the tensor", "cross-entropy",        "mse",
                                "l1",         "binary cross-entropy", "ctc"};
  static_assert(kinds.size() == std::variant_size_v<Loss>);
  std::string text =
      fmt::format("{} \"{}\" {}", kinds[loss.index()], prediction_name(loss), truth_names(loss));
  if (const auto* own = std::get_if<CrossEntropy>(&loss)) {
    text += fmt::format(", ignoring {}, axis {}, class weights {}, smoothing {}, shift {}",
                        own->ignore_index, own->axis, own->class_weights, own->label_smoothing,
                        own->shift);
  }
  if (const auto* own = std::get_if<BinaryCrossEntropy>(&loss)) {
    text += fmt::format(", class weights {}, smoothing {}, from logits {}", own->class_weights,
                        own->label_smoothing, own->from_logits);
  }
  if (const auto* own = std::get_if<CTC>(&loss)) {
    text +=
        fmt::format(", blank {}, sum {}, zero infinity {}, from logits {}, batch major {}",
                    own->blank, own->sum, own->zero_infinity, own->from_logits, own->batch_major);
  }
  return text;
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

Statement describe_job(const TrainerState& trainer, const TrainerOptions& options) {
  const auto text = [](const auto& value) { return fmt::format("{}", value); };
  const auto choice = [&](auto value, const std::vector<std::string>& names) {
    return names.at(static_cast<size_t>(value));
  };
  const UpdatePlan& plan = trainer.recipe.update;
  const Settings optimizer(options.optimizer);
  Digest trained;
  for (const auto& [name, how] : plan.weights)
    trained.add(fmt::format("{} {} {}", name, how.cohort, how.clip_group));
  return {{
      {"the model", describe_model(trainer.session)},
      {"the loss", describe_loss(options.loss)},
      {"the optimizer", fmt::format("{} {}", optimizer.name, optimizer.values)},
      {"the trained weights and their groups",
       fmt::format("{} weights, {}", plan.weights.size(), fingerprint_of(trained.value()))},
      {"the steps that are behind them", text(trainer.optimization.steps())},
      {"accumulate", text(options.accumulate)},
      {"accumulation", choice(options.accumulation, {"mean", "sum", "running mean"})},
      {"clipping", fmt::format("{}{}", plan.max_norms, plan.clips_as_popart ? " as PopART" : "")},
      {"fetch", text(options.fetch)},
      {"loss_scale", choice(options.loss_scale ? options.loss_scale->index() + 1 : 0,
                            {"none", "fixed", "auto", "histogram"})},
      {"mode", options.mode == Mode::as_exported ? "as exported"
               : options.mode == Mode::train     ? "train"
                                                 : "eval"},
      {"pipeline_cuts", text(options.pipeline_cuts)},
      {"pipeline_stages", text(trainer.recipe.team.stages)},
      {"precision", choice(options.precision, {"f32", "bf16", "f16"})},
      {"seed", text(trainer.seed)},
      {"shard_optimizer", text(options.shard_optimizer)},
      {"stop_gradient", text(trainer.step.stopped)},
  }};
}

std::string describe_arrays(const Tensors& arrays) {
  std::string text;
  Digest digest;
  for (const auto& [name, x] : arrays) {
    text += fmt::format("\"{}\" {}, ", name, type_of(x));
    digest.add(bytes_of(x));
  }
  return text + fingerprint_of(digest.value());
}

std::string fingerprint_of(int64_t digest) {
  return fmt::format("fingerprint {:016x}", static_cast<uint64_t>(digest));
}

}  // namespace taut
