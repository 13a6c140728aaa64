#include "compile/compile.hpp"

#include <algorithm>
#include <utility>

#include "compile/budget.hpp"
#include "compile/job_import.hpp"
#include "compile/overhead.hpp"
#include "data/inputs.hpp"
#include "ops/elementwise.hpp"
#include "passes/rows/pack_rows.hpp"

namespace taut {
namespace {

/// A loss that is a sum over the batch stays that sum when its micro-batches are averaged.
void keep_sum(Graph& graph, const Recipe& recipe, const MicroBatches& batches) {
  const auto* ctc = std::get_if<CTC>(&recipe.loss);
  if (!ctc || ctc->reduction != CTC::Reduction::sum || recipe.accumulation == Accumulation::sum ||
      batches.are_slices || batches.count == 1)
    return;
  const OriginScope scope(graph, "the loss");
  Value& loss = graph.outputs[0].value;
  loss = loss * static_cast<double>(batches.count);
}

/// Turns the optimised graph of one micro-batch into that of a whole step or evaluation.
Shards finish(Graph& graph, const Job& job, const MicroBatches& batches, bool checkpoints_loops) {
  keep_sum(graph, job.recipe, batches);
  if (job.is_training()) return finish_step(graph, job.recipe, batches, checkpoints_loops);
  finish_evaluation(graph, job.recipe, batches);
  return {};
}

/// Whether all that the job returns is a sum over the batch.
bool returns_only_sums(const Job& job) {
  const Recipe& recipe = job.recipe;
  return job.purpose != Purpose::infer && recipe.values.empty() &&
         (!job.is_training() || (recipe.gradients.empty() && !recipe.histogram));
}

/// The first attempt at a program chooses the packed sizes, and the others keep to them.
bool pack_live_rows(Graph& graph, const Job& job, const Signature& signature,
                    const ValueSource& values, MicroBatches& batches, Compiled& compiled) {
  if (!compiled.rows) {
    compiled.rows = std::make_shared<const RowChooser>(graph, job, batches);
    const LiveRows live = signature.packs_rows ? compiled.rows->choose(values) : LiveRows();
    compiled.packed_sizes = live.sizes;
    for (const auto& [name, feed] : live.feeds) batches.inputs.insert(name);
    remove_dead_code(graph);
  }
  return !compiled.packed_sizes.empty() &&
         pack_rows(graph, Demands(graph, true), compiled.packed_sizes);
}

/// Makes the program, with savings if it needs them, and adds the overhead to its plan.
void make_fitting_program(const Compilation& compilation, const Budget& budget, Overhead overhead,
                          Backend& backend, Compiled& compiled) {
  Program program = plain_program(compilation, backend);
  overhead.count(program);
  const RowChooser* const rows = budget.is_on_device ? nullptr : compiled.rows.get();
  int64_t beside = overhead.beside_run() + (rows ? rows->bytes() + rows->working_bytes() : 0);
  const int64_t unconstrained =
      std::max(program.plan.total_bytes + beside, overhead.compiling_peak(false));
  // Without room in the cache, each change of shape would compile again.
  const int64_t others = budget.is_on_device ? 0 : budget.programs - 1;
  const int64_t cache = std::min(others * cached_bytes(program), budget.bytes / 8);
  const int64_t target =
      std::max(budget.bytes - compiled.other_bytes - cache, overhead.compiling_peak(true));
  const bool searches = unconstrained > target;
  const int64_t pinned = searches ? overhead.pinned_by_search() : 0;
  // The dense program takes the place of a packed one whose search alone would pass the budget.
  if (searches && (compiled.packed_sizes.empty() || overhead.compiling_peak(true) <= budget.bytes))
    program = fit_to_budget(compilation, std::move(program), target - beside - pinned,
                            budget.may_offload, backend);

  Plan& plan = program.plan;
  // A refusal must not name more than the job needs without a search.
  beside += std::clamp<int64_t>(unconstrained - plan.total_bytes - beside, 0, pinned);
  compiled.running_bytes = plan.total_bytes + beside + compiled.other_bytes;
  compiled.compiler_bytes = overhead.compiler_bytes(searches);
  const int64_t total = std::max(plan.total_bytes + beside, overhead.compiling_peak(searches));
  plan.overhead_bytes += total - plan.total_bytes;
  plan.total_bytes = total;
  plan.unconstrained_bytes = unconstrained;
  compiled.program = std::move(program);
}

}  // namespace

Compiled compile(const PreparedModel& model, const Job& job, const Signature& signature,
                 const ValueSource& values, Backend& backend) {
  Compiled compiled;
  JobImporter importer(model, job, signature, values);
  // Only the import shows whether this is a probe.
  std::optional<Graph> first = importer.import(compiled);
  MicroBatches batches = importer.micro_batches();
  Overhead overhead(job.budget, *first);
  Compilation compilation = {
      .import = [&] { return first ? *std::exchange(first, {}) : importer.import(compiled); },
      .options = job.compiler,
      .precision = job.precision};
  if (compiled.is_probe) {
    compilation.options.serialize.clear();  // It may not read those weights.
  } else {
    const bool is_distributed = !job.recipe.team.is_alone();
    compilation.finish = [&](Graph& graph, const Savings& savings) {
      const MicroBatches slices = {.count = savings.batch_slices, .are_slices = true};
      compiled.shards =
          finish(graph, job, slices.count > 1 ? slices : batches, savings.checkpoints_loops);
    };
    compilation.needs_finish = job.is_training() || is_distributed || batches.count > 1;
    compilation.may_slice_batch = returns_only_sums(job) && !job.is_stage() && batches.count == 1;
    compilation.may_slice_weights = !is_distributed;
    compilation.stashes = job.is_stage() && job.is_training();
    compilation.marks = job.marks;
    // The stages of a pipeline exchange whole tensors.
    if (!job.is_stage() && job.compiler.pack_rows != experimental::RowPacking::never) {
      compilation.pack_rows = [&](Graph& graph) {
        return pack_live_rows(graph, job, signature, values, batches, compiled);
      };
    }
  }
  if (!job.is_training() || compiled.is_probe) compiled.other_bytes = signature.idle_state_bytes;
  make_fitting_program(compilation, job.budget, overhead, backend, compiled);
  return compiled;
}

std::vector<TensorInfo> inputs_for(const PreparedModel& model, const Job& job,
                                   const Shapes& given) {
  std::vector<TensorInfo> inputs = without_filled_in(job.inputs, given);
  for (const TensorInfo& input : model.optional_inputs) {
    const std::string& name = input.name;
    if (!given.contains(name)) continue;
    require<InputError>(
        !job.trains(name),
        "the data has an array for the input \"{}\", but that is a weight which is trained\n  "
        "hint: freeze it to feed it, or else leave the array out.",
        name);
    const auto info = std::ranges::find(model.initializers, name, &InitializerInfo::name);
    require<InputError>(
        info != model.initializers.end(),
        "the data has an array for the input \"{}\", but a repair or LoRA's narrow storage has "
        "replaced its default\n  hint: switch that off to feed it, or else leave the array out.",
        name);
    require<InputError>(!job.is_training() || info->role != InitializerInfo::Role::statistic,
                        "the data has an array for the input \"{}\", but that is a running "
                        "statistic\n  hint: set it as a weight, and leave the array out.",
                        name);
    // A repair may have widened the default, and its readers with it.
    inputs.push_back({name, info->dtype, input.shape});
  }
  return inputs;
}

}  // namespace taut
