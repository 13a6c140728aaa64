#include "compile/assemble.hpp"

#include <algorithm>

#include "base/heap.hpp"
#include "compile/emit.hpp"
#include "compile/lower.hpp"
#include "memory/dead_ops.hpp"
#include "memory/peak.hpp"
#include "memory/plan.hpp"
#include "ops/constant.hpp"
#include "ops/control_flow.hpp"

namespace taut {
namespace {

/// Fills in what the plan says about kernels.
void count_work(const memory::Module& module, const KernelTable& kernels, Plan& plan) {
  const std::vector<int> order = callees_first(module);
  std::vector<int64_t> runs(module.graphs.size());
  runs[0] = 1;
  for (auto graph = order.rbegin(); graph != order.rend(); ++graph) {
    for (const memory::Operation& op : module.graphs[*graph].ops) {
      for (const int callee : op.callees) runs[callee] += runs[*graph];
      if (!op.callees.empty() || op.transfer != memory::Operation::Phase::none) continue;
      const auto& kernel = kernels.kernel(kernels.invocation(op.code).kernel);
      ++plan.kernels;
      plan.steps += runs[*graph];
      plan.flops += runs[*graph] * kernel->flops;
      if (!kernel->is_reference) continue;
      plan.reference_steps += runs[*graph];
      for (const Types* types : {&kernel->operand_types, &kernel->result_types}) {
        for (const TensorType& type : *types)
          plan.largest_reference_bytes = std::max(plan.largest_reference_bytes, type.byte_size());
      }
    }
  }
}

void mark_needed_state(const memory::Procedure& main, std::vector<Program::State>& state) {
  for (Program::State& each : state) each.is_needed = each.input.role != Role::fixed;
  const auto mark = [&](std::span<const int> tensors) {
    for (const int tensor : tensors) {
      if (main.tensors[tensor].external >= 0) state[main.tensors[tensor].external].is_needed = true;
    }
  };
  for (const memory::Operation& op : main.ops) mark(op.operands);
  mark(main.outputs);
}

Plan summarize(std::shared_ptr<const memory::PlannedModule> planned, const KernelTable& kernels,
               const std::vector<Program::State>& state) {
  Plan plan = {.constant_bytes = kernels.constant_bytes(),
               .arena_bytes = planned->layout.arena_bytes(),
               .lower_bound_bytes = planned->layout.lower_bound_bytes};
  for (const Program::State& each : state) {
    const bool is_weight = each.input.role == Role::weight || each.input.role == Role::fixed;
    // A weight that is cut is listed whole as well.
    if (!each.is_needed || (is_weight && each.input.part)) continue;
    int64_t& total = is_weight ? plan.weight_bytes : plan.state_bytes;
    (each.is_offloaded ? plan.offloaded_bytes : total) += each.bytes();
  }
  HostBytes host = kernels.host_bytes();
  for (const Program::State& each : state) {
    // Packing copies a weight first, and a formula runs as a program with an arena of its own.
    const int64_t copies = !each.is_needed ? 0 : each.input.formula ? 4 : each.packing ? 1 : 0;
    host.temporary = std::max(host.temporary, copies * each.input.whole_type().byte_size());
  }
  plan.overhead_bytes = host.tables + host.temporary + host.library;
  plan.total_bytes = plan.weight_bytes + plan.state_bytes + plan.constant_bytes + plan.arena_bytes +
                     plan.overhead_bytes;
  count_work(planned->module, kernels, plan);
  plan.internals = std::move(planned);
  return plan;
}

int64_t micro_batches_of(const Graph& graph) {
  for (const auto& node : graph.nodes()) {
    if (graph.accumulates && node->op.as<Loop>())
      return static_cast<int64_t>(uniform_value(node->operands[0]).value_or(1));
  }
  return 0;
}

/// Returns a program with the graph's inputs and outputs, which have no places yet.
Program with_ports_of(const Graph& graph) {
  Program program;
  for (const Value input : graph.inputs()) {
    if (input.defined_by<Input>()->role == Role::data)
      program.inputs.push_back({input.name(), input.type()});
  }
  for (const auto& [name, value] : graph.outputs) program.outputs.push_back({name, value.type()});
  return program;
}

}  // namespace

Program assemble(Graph graph, Backend& backend, experimental::CompilerOptions options,
                 const std::optional<Offload>& offload, int64_t scratch_limit) {
  KernelTable kernels(backend, options.outline, scratch_limit);
  Program program = with_ports_of(graph);
  memory::SpillRequest request;
  if (offload) request = {.limit = offload->live_bytes, .micro_batches = micro_batches_of(graph)};
  const bool trims = is_large(graph);
  Lowered lowered =
      lower(std::move(graph), kernels, offload ? offload->state : std::set<std::string>());
  if (trims) trim_heap();
  memory::remove_dead_ops(lowered.module);
  mark_needed_state(lowered.module.graphs[0], lowered.state);
  if (offload) {
    for (const Program::State& state : lowered.state)
      request.is_offloaded.push_back(state.is_offloaded);
    program.spills = memory::spill(lowered.module, request);
    // No two layers make the same transfers. They still share their kernels.
    options.outline = false;
  }
  memory::Peak peak = memory::find_peaks(lowered.module)[0];
  const auto planned =
      std::make_shared<memory::PlannedModule>(memory::plan(std::move(lowered.module), options));

  if (trims) trim_heap();

  program.state = std::move(lowered.state);
  program.constants = std::make_shared<Program::Constants>(kernels.constants());
  program.table_bytes = kernels.host_bytes().tables;
  program.largest_scratch = kernels.largest_scratch();
  const std::vector<Location> at = emit_blocks(*planned, kernels, lowered.trip_counts, program);

  const memory::Procedure& main = planned->module.graphs[0];
  for (size_t i = 0; i < main.inputs.size(); ++i) program.inputs[i].location = at[main.inputs[i]];
  for (size_t i = 0; i < main.outputs.size(); ++i) {
    const Location start = at[main.outputs[i]];
    program.outputs[i].location = {start.slot, start.offset + lowered.output_offsets[i]};
  }
  program.plan = summarize(planned, kernels, program.state);
  program.plan.offloaded_bytes += program.spills.file_bytes;
  program.plan.largest_at_peak = std::move(peak.holders);
  return program;
}

}  // namespace taut
