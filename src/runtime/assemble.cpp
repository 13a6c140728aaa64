#include "runtime/assemble.hpp"

#include <algorithm>

#include "memory/dead_ops.hpp"
#include "memory/plan.hpp"
#include "runtime/emit.hpp"
#include "runtime/lower.hpp"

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
      if (!op.callees.empty()) continue;
      const auto& [kernel, bytes] = kernels.entry(kernels.invocation(op.code).kernel);
      ++plan.kernels;
      plan.steps += runs[*graph];
      plan.flops += runs[*graph] * kernel->flops;
      if (!kernel->is_reference) continue;
      plan.reference_steps += runs[*graph];
      plan.largest_reference_bytes = std::max(plan.largest_reference_bytes, bytes);
    }
  }
}

void mark_needed_state(const memory::Procedure& main, std::vector<Program::State>& state) {
  for (Program::State& each : state) each.is_needed = each.input.role != Role::fixed;
  const auto mark = [&](const std::vector<int>& tensors) {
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
    if (each.is_needed && !(is_weight && each.input.part))
      (is_weight ? plan.weight_bytes : plan.state_bytes) += each.bytes();
  }
  plan.total_bytes = plan.weight_bytes + plan.state_bytes + plan.constant_bytes + plan.arena_bytes;
  count_work(planned->module, kernels, plan);
  plan.internals = std::move(planned);
  return plan;
}

}  // namespace

Program assemble(const Graph& graph, Backend& backend,
                 const experimental::CompilerOptions& options) {
  KernelTable kernels(backend, options.outline);
  Lowered lowered = lower(graph, kernels);
  memory::remove_dead_ops(lowered.module);
  mark_needed_state(lowered.module.graphs[0], lowered.state);
  const auto planned =
      std::make_shared<memory::PlannedModule>(memory::plan(std::move(lowered.module), options));

  Program program = {.state = std::move(lowered.state), .constants = kernels.upload_constants()};
  for (const Value input : graph.inputs()) {
    if (input.defined_by<Input>()->role == Role::data)
      program.inputs.push_back({input.name(), input.type()});
  }
  const std::vector<Location> at = emit_blocks(*planned, kernels, lowered.trip_limits, program);

  const memory::Procedure& main = planned->module.graphs[0];
  for (size_t i = 0; i < main.inputs.size(); ++i) program.inputs[i].location = at[main.inputs[i]];
  for (size_t i = 0; i < main.outputs.size(); ++i) {
    const auto& [name, value] = graph.outputs[i];
    const Location start = at[main.outputs[i]];
    program.outputs.push_back(
        {name, value.type(), {start.slot, start.offset + lowered.output_offsets[i]}});
  }
  program.plan = summarize(planned, kernels, program.state);
  return program;
}

}  // namespace taut
