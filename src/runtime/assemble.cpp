#include "runtime/assemble.hpp"

#include <algorithm>

#include "memory/check.hpp"
#include "memory/planner.hpp"
#include "runtime/lower.hpp"

namespace taut {
namespace {

Plan summarize(const Lowered& lowered, const memory::Solution& solution, int64_t constant_bytes) {
  Plan plan = {.constant_bytes = constant_bytes,
               .arena_bytes = solution.arena_bytes,
               .lower_bound_bytes = solution.lower_bound_bytes,
               .steps = std::ssize(lowered.calls)};
  for (const Program::State& state : lowered.state) {
    (state.role == Role::weight ? plan.weight_bytes : plan.state_bytes) += state.type.byte_size();
  }
  plan.total_bytes = plan.weight_bytes + plan.state_bytes + plan.constant_bytes + plan.arena_bytes;
  for (const Lowered::Call& call : lowered.calls) {
    plan.flops += call.kernel.flops;
    if (!call.kernel.is_reference) continue;
    ++plan.reference_steps;
    plan.largest_reference_bytes =
        std::max(plan.largest_reference_bytes, call.largest_tensor_bytes);
  }
  return plan;
}

}  // namespace

Program assemble(const Graph& graph, Backend& backend) {
  Lowered lowered = lower(graph, backend);
  const memory::Solution solution = memory::solve(lowered.problem);
  memory::check(lowered.problem, solution);

  Ints constant_offsets = {0};
  for (const Tensor& constant : lowered.constants) {
    constant_offsets.push_back(constant_offsets.back() +
                               round_up(constant.byte_size(), memory::alignment));
  }
  Program program = {.state = lowered.state,
                     .constants = backend.allocate(constant_offsets.back()),
                     .plan = summarize(lowered, solution, constant_offsets.back())};
  for (size_t i = 0; i < lowered.constants.size(); ++i) {
    backend.upload(lowered.constants[i].data(), program.constants.get() + constant_offsets[i],
                   lowered.constants[i].byte_size());
  }

  const auto locate = [&](const Place& place) {
    const Ints& starts = place.memory == Location::arena ? solution.offsets : constant_offsets;
    const int64_t start = place.index < 0 ? 0 : starts[place.index];
    return Location{place.memory, start + place.view.offset * size_of(place.dtype)};
  };
  for (const auto& [input, place] : lowered.inputs) {
    program.inputs.push_back({input.name(), input.type(), locate(place)});
  }
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const auto& [name, value] = graph.outputs[i];
    program.outputs.push_back({name, value.type(), locate(lowered.outputs[i])});
  }
  for (const int task : solution.order) {
    Lowered::Call& call = lowered.calls[task];
    std::vector<Location> locations;
    for (const Place& place : call.places) locations.push_back(locate(place));
    program.steps.push_back({std::move(call.kernel.run), std::move(locations),
                             call.kernel.operand_strides.size(), call.op, call.origin});
  }
  return program;
}

}  // namespace taut
