// If, Loop, Scan and ai.graphcore's Call. Each becomes a node with regions where its types allow
// that. Where they do not, its decisions are taken now and its graphs are spelled out in place.

#include "ops/control_flow.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "import/calls.hpp"
#include "import/loops.hpp"
#include "import/lowerings/common.hpp"
#include "import/sequence.hpp"

namespace taut {
namespace {

Values import_into(Body& body, const OnnxNode& node, const onnx::Graph& graph,
                   const Values& inputs = {}) {
  return Scope(body, node.scope()).import_graph(graph, inputs);
}

Value condition_of(Value x, std::string_view what) {
  require(x.dtype() == DType::boolean && x.size() == 1, "{} must be one bool, but is {}", what,
          x.type());
  return reshape(x, {});
}

/// Imports the If as one node. Returns nothing if the branches give different types or sequences,
/// update running statistics, or fail for these shapes, which the condition may guard against.
std::optional<Values> if_with_regions(const OnnxNode& node, Value condition,
                                      const std::array<const onnx::Graph*, 2>& graphs) try {
  Body &outer = node.body(), then(outer, graphs[0]->name, outer.opset);
  const Values first = import_into(then, node, *graphs[0]);
  // Both branches take all that either captures, in the same order.
  Body otherwise(outer, graphs[1]->name, outer.opset);
  for (const Value argument : then.arguments()) otherwise.capture(argument);
  const Values second = import_into(otherwise, node, *graphs[1]);
  if (types_of(first) != types_of(second) || !all_tensors(first) || !all_tensors(second))
    return std::nullopt;
  if (!then.observations.empty() || !otherwise.observations.empty()) return std::nullopt;

  Values operands = otherwise.arguments();
  for (size_t i = then.arguments().size(); i < operands.size(); ++i) {
    then.add_argument("", operands[i]);
  }
  operands.insert(operands.begin(), condition);
  return emit_all(If{then.finish(first), otherwise.finish(second)}, operands);
} catch (const ModelError&) {
  return std::nullopt;
}

Values lower_if(const OnnxNode& node) {
  const Value condition = condition_of(node.input(0), "the condition");
  const std::array graphs = {&node.attribute<onnx::Graph>("then_branch"),
                             &node.attribute<onnx::Graph>("else_branch")};
  require(graphs[0]->outputs.size() == graphs[1]->outputs.size(),
          "one branch has {} outputs, but the other has {}", graphs[0]->outputs.size(),
          graphs[1]->outputs.size());
  if (!node.body().is_constant(condition)) {
    if (std::optional<Values> results = if_with_regions(node, condition, graphs)) return *results;
  }
  return import_into(node.body(), node, *graphs[node.body().holds(condition) ? 0 : 1]);
}

/// A scalar in the shape that a body declares for it, which may be [1].
Value as_declared(Value scalar, const onnx::ValueInfo& input) {
  const std::optional<TensorInfo> declared = onnx::find_tensor_info(input);
  return declared && declared->shape ? reshape(scalar, Shape(declared->shape->size(), 1)) : scalar;
}

Values lower_loop(const OnnxNode& node) {
  const auto& graph = node.attribute<onnx::Graph>("body");
  const Value trips = node.optional_scalar(0), condition = node.optional_input(1);
  require(!trips || trips.dtype() == DType::i64, "the trip count must be an int64");
  LoopDescription loop = {
      graph.name, trips ? trips : index_constant(node.graph(), INT64_MAX),
      condition ? condition_of(condition, "the condition") : true_constant(node.graph()),
      node.values_from(2)};
  const auto carried = std::ssize(loop.initial);
  require(std::ssize(graph.inputs) >= 2 + carried && std::ssize(graph.outputs) >= 1 + carried,
          "with {} carried values, the body needs {} inputs and at least {} outputs, but has {} "
          "and {}",
          carried, 2 + carried, 1 + carried, graph.inputs.size(), graph.outputs.size());
  loop.rows = std::span(graph.outputs).subspan(1 + carried);

  loop.import_trip = [&](Body& body, Value number, Value goes_on, Values inputs) {
    inputs.insert(inputs.begin(),
                  {as_declared(number, graph.inputs[0]), as_declared(goes_on, graph.inputs[1])});
    const Values outputs = import_into(body, node, graph, inputs);
    const auto first_row = outputs.begin() + 1 + carried;
    return Trip{condition_of(outputs[0], "the body's first output"),
                {outputs.begin() + 1, first_row},
                {first_row, outputs.end()}};
  };
  return iterate(node.body(), loop);
}

/// Runs a Scan's body along axis 0 of the sequences, some of them backwards.
Values scan_body(const OnnxNode& node, const Values& states, const Values& sequences,
                 const Ints& are_reversed) {
  const auto& graph = node.attribute<onnx::Graph>("body");
  require(graph.outputs.size() >= states.size(),
          "with {} states, the body needs as many outputs, but has {}", states.size(),
          graph.outputs.size());
  const auto import_step = [&](Body& body, const Values& inputs) {
    return import_into(body, node, graph, inputs);
  };
  return scan(node.body(), {graph.name,
                            states,
                            sequences,
                            are_reversed,
                            import_step,
                            {graph.outputs.begin() + std::ssize(states), graph.outputs.end()}});
}

/// A Scan's inputs from `first` on, as its states and its sequences.
std::pair<Values, Values> scan_inputs(const OnnxNode& node, size_t first) {
  const Values all = node.inputs_from(first);
  const int64_t scanned = node.attribute<int64_t>("num_scan_inputs");
  require(0 < scanned && scanned <= std::ssize(all), "num_scan_inputs must be from 1 to {}, not {}",
          all.size(), scanned);
  return {{all.begin(), all.end() - scanned}, {all.end() - scanned, all.end()}};
}

/// An attribute with a number for each of `size` tensors, which by default is 0.
Ints one_each(const OnnxNode& node, std::string_view name, size_t size) {
  Ints values = node.attribute(name, Ints(size));
  require(values.size() == size, "{} must have {} values, but has {}", name, size, values.size());
  return values;
}

Values lower_scan(const OnnxNode& node) {
  auto [states, sequences] = scan_inputs(node, 0);
  const Ints input_axes = one_each(node, "scan_input_axes", sequences.size());
  for (size_t i = 0; i < sequences.size(); ++i) {
    sequences[i] = move_axis(sequences[i], resolve_axis(input_axes[i], sequences[i].rank()), 0);
  }
  Values results =
      scan_body(node, states, sequences, one_each(node, "scan_input_directions", sequences.size()));

  const std::span<Value> stacks = std::span(results).subspan(states.size());
  const Ints axes = one_each(node, "scan_output_axes", stacks.size());
  const Ints are_reversed = one_each(node, "scan_output_directions", stacks.size());
  for (size_t i = 0; i < stacks.size(); ++i) {
    Value& y = stacks[i];
    if (are_reversed[i]) y = flip(y, 0);
    y = move_axis(y, 0, resolve_axis(axes[i], y.rank()));
  }
  return results;
}

/// In opset 8 every tensor has a batch axis first, and each sample may have its own length.
Values lower_batched_scan(const OnnxNode& node) {
  const auto [states, sequences] = scan_inputs(node, 1);
  const Ints are_reversed = one_each(node, "directions", sequences.size());
  const Shape& whole = node.input(1 + states.size(), {.least_rank = 2}).shape();
  part_count(whole[0]);
  const Ints lengths = node.optional_input(0) ? node.ints(0) : Ints(whole[0], whole[1]);
  require(whole[0] > 0 && std::ssize(lengths) == whole[0], "there are {} lengths for {} samples",
          lengths.size(), whole[0]);

  std::vector<Values> samples;
  for (int64_t b = 0; b < whole[0]; ++b) {
    const auto of_sample = [&](Values tensors) {
      for (Value& x : tensors) {
        require(x.rank() > 0 && x.shape()[0] == whole[0], "{} lacks the batch axis", x.type());
        x = pick(x, 0, b);
      }
      return tensors;
    };
    Values cut = of_sample(sequences);
    for (Value& x : cut) x = slice_axis(x, resolve_axis(0, x.rank()), 0, lengths[b]);
    Values results = scan_body(node, of_sample(states), cut, are_reversed);
    samples.resize(results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      samples[i].push_back(i < states.size() ? results[i] : fit_axis(results[i], 0, whole[1]));
    }
  }
  Values results;
  for (const Values& each : samples) results.push_back(stack(each));
  return results;
}

Values lower_call(const OnnxNode& node) {
  const auto& graph = node.attribute<onnx::Graph>("callee");
  Body body(node.body(), graph.name, node.opset());
  Values inputs = node.values_from(0);
  for (Value& input : inputs) input = pass_to(body, input);
  return finish_call(node.body(), body, import_into(body, node, graph, inputs));
}

constexpr Lowering rows[] = {
    {.op = "If", .since_opset = 1, .lower = lower_if},
    {.op = "Loop", .since_opset = 1, .lower = lower_loop},
    {.op = "Scan", .since_opset = 8, .lower = lower_batched_scan},
    {.op = "Scan", .since_opset = 9, .lower = lower_scan},
    {.op = "ai.graphcore.Call", .since_opset = 0, .lower = lower_call},
};

}  // namespace

constinit const Lowerings control_flow_ops = rows;

}  // namespace taut
