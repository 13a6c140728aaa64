#include "train/split.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/names.hpp"
#include "ir/rewrite.hpp"
#include "ir/search.hpp"
#include "ops/checks.hpp"
#include "ops/constant.hpp"
#include "ops/indexing.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

using enum Split::Source::Kind;

/// Returns for each node whether the backward graph gets a copy of it, rather than its results.
std::vector<bool> copied_nodes(const Graph& joint, const Values& inputs,
                               std::optional<size_t> first_captured, bool checkpoints_loops) {
  const std::vector<bool> is_forward = needed_nodes(joint);
  std::vector<bool> invariant(joint.nodes().size()), copied(joint.nodes().size());
  const auto is_invariant = [&](Value value) -> bool { return invariant[value.node().position]; };
  for (size_t i = first_captured.value_or(inputs.size()); i < inputs.size(); ++i) {
    invariant[inputs[i].node().position] = true;
  }

  for (const auto& node : joint.nodes()) {
    const Op& op = node->op;
    if (op.as<Input>()) continue;
    const size_t i = node->position;
    // A check in the backward pass would hold up the gate, and with it every update.
    invariant[i] = first_captured && std::ranges::all_of(node->operands, is_invariant) &&
                   !checks_its_operands(op);
    copied[i] = !is_forward[i] || op.as<Constant>() || is_view(op) || invariant[i] ||
                (op.as<Gather>() && is_invariant(node->operands[0])) ||
                (first_captured && checkpoints_loops && !checks_its_operands(op));
  }
  return copied;
}

/// The values that `results` are made from by copied nodes alone, in the graph's order.
Values frontier(const Graph& joint, const Values& results, const std::vector<bool>& copied) {
  std::unordered_set<Value> read(results.begin(), results.end());
  Values values;
  for (size_t i = joint.nodes().size(); i-- > 0;) {
    Node& node = *joint.nodes()[i];
    for (size_t result = node.types.size(); result-- > 0;) {
      if (!read.contains(node.result(result))) continue;
      if (copied[i]) {
        read.insert(node.operands.begin(), node.operands.end());
        break;
      }
      values.push_back(node.result(result));
    }
  }
  std::ranges::reverse(values);
  return values;
}

}  // namespace

Split cut_in_two(const Graph& joint, const Values& seeds, const Gradients& gradients,
                 std::optional<size_t> first_captured, bool checkpoints_loops) {
  const Values inputs(joint.inputs().begin(), joint.inputs().begin() + std::ssize(gradients));
  Values outputs = joint.output_values();
  Split split;
  Values results;
  std::unordered_map<Value, Split::Source> sources;
  for (size_t i = 0; i < inputs.size(); ++i) {
    sources.insert({inputs[i], {input, i}});
    if (!gradients[i]) continue;
    split.targets.push_back(i);
    results.push_back(gradients[i]);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    sources.insert({outputs[i], {output, i}});
    if (seeds[i]) sources.insert({seeds[i], {seed, i}});
  }

  const Values read =
      frontier(joint, results, copied_nodes(joint, inputs, first_captured, checkpoints_loops));
  for (const Value value : read) {
    const auto [source, is_residual] = sources.insert({value, {output, outputs.size()}});
    if (is_residual) outputs.push_back(value);
    split.sources.push_back(source->second);
  }

  Graph backward = extract(joint, read, results);
  backward.name = backward_graph_name(joint.name);
  for (size_t i = 0; i < results.size(); ++i) {
    backward.outputs[i].name = gradient_name(inputs[split.targets[i]].name());
  }
  split.forward = std::make_shared<const Graph>(extract(joint, inputs, outputs));
  split.backward = std::make_shared<const Graph>(std::move(backward));
  return split;
}

}  // namespace taut
