#include "compile/fixed_batch.hpp"

#include "compile/job_import.hpp"
#include "data/inputs.hpp"
#include "import/census.hpp"
#include "import/onnx_node.hpp"
#include "tune/trial_imports.hpp"

namespace taut {
namespace {

/// An axis of size 1 that a node reduces. The import has left no op for that.
struct IdleReduction {
  const onnx::Node* node;
  int axis;
};

Ints reduced_axes(const onnx::Node& node, int rank, Body& body,
                  const DenseMap<std::string, Value>& tensors) {
  const Value* given = node.inputs.size() > 1 ? tensors.find(node.inputs[1]) : nullptr;
  Ints axes = given && *given ? to_ints(body.evaluate(*given)) : node.attribute_or("axes", Ints());
  const bool is_all = axes.empty() && node.attribute_or<int64_t>("noop_with_empty_axes", 0) == 0;
  return is_all ? indices_up_to(rank) : axes;
}

std::vector<IdleReduction> find_idle_reductions(Body& body,
                                                const DenseMap<std::string, Value>& tensors) {
  const onnx::Graph& graph = body.model.graph;
  const std::vector<bool> is_needed = body.options.wanted.empty()
                                          ? std::vector(graph.nodes.size(), true)
                                          : nodes_needed_for(graph, body.options.wanted);
  std::vector<IdleReduction> found;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const onnx::Node& node = graph.nodes[i];
    if (!is_needed[i] || !node.op_type.starts_with("Reduce") || node.inputs.empty()) continue;
    const Value* x = tensors.find(node.inputs[0]);
    if (!x || !*x || x->rank() == 0) continue;
    for (const int64_t given : reduced_axes(node, x->rank(), body, tensors)) {
      const auto axis = static_cast<int>(given < 0 ? given + x->rank() : given);
      if (x->shape()[axis] == 1) found.push_back({&node, axis});
    }
  }
  return found;
}

}  // namespace

FixedBatchError::FixedBatchError(const BatchResize& resize, std::string why)
    : InputError(
          fmt::format("the input \"{}\" has {} samples at a time, but the model was exported for "
                      "batches of {}, "
                      "and {}\n  hint: export it with a dynamic batch axis to use other sizes.",
                      *resize.inputs.begin(), resize.to, resize.from, why)),
      obstacle(std::move(why)) {}

std::optional<BatchResize> find_resize(const std::vector<TensorInfo>& inputs, const Shapes& given,
                                       int64_t micro_batches) {
  if (!with_open_batch(inputs)) return std::nullopt;
  BatchResize resize;
  for (const TensorInfo& input : inputs) {
    const std::optional<int64_t> declared = fixed_rows(input);
    if (!declared) continue;
    if (!given.contains(input.name) || given.at(input.name).empty()) return std::nullopt;
    const int64_t samples = given.at(input.name)[0], own = samples / micro_batches;
    if (own <= 0 || samples % micro_batches != 0 || (resize.to > 0 && own != resize.to))
      return std::nullopt;
    resize.inputs.insert(input.name);
    resize.from = *declared, resize.to = own;
  }
  return resize.from == resize.to ? std::nullopt : std::optional(resize);
}

Obstacles resize_imported(Body& body, const BatchResize& resize,
                          DenseMap<std::string, Value>& tensors) {
  if (!body.extents.empty()) throw FixedBatchError(resize, "the data decides a tensor's length");
  const std::vector<IdleReduction> idle = find_idle_reductions(body, tensors);
  Obstacles obstacles = resize_batch(body.graph, resize, tensors);
  // A mean over a batch of one changes nothing, but was written to mix the samples.
  for (const auto& [node, axis] : idle) {
    const Value x = tensors.at(node->inputs[0]);
    if (x && x.shape()[axis] != 1)
      throw FixedBatchError(resize, describe(*node) + " may mix the samples");
  }
  if (body.options.is_for_training && obstacles.contains(""))
    throw FixedBatchError(resize, obstacles.at(""));
  return obstacles;
}

std::optional<std::string> find_batch_obstacle(const PreparedModel& model, Job job) {
  const auto fixed = fixed_batch(job.inputs);
  if (!fixed || !with_open_batch(job.inputs)) return "the inputs differ along axis 0";
  // All ranks must come to the same answer.
  job.recipe.team = {};
  const ValueSource no_values = [](const std::string&) { return std::nullopt; };
  Shapes tried;
  for (const int64_t open : trial_sizes) {
    Shapes shapes;
    for (auto& [name, type] : trial_types(model.model, open)) {
      if (type.rank() > 0) type.shape[0] = fixed->second == 2 ? 3 : 2;
      shapes[name] = type.shape;
    }
    // A model with no other open size would only fail in the same way again.
    if (std::exchange(tried, shapes) == shapes) break;
    try {
      Compiled unused;
      JobImporter(model, job, {shapes}, no_values).import(unused);
      return std::nullopt;
    } catch (const FixedBatchError& error) {
      return error.obstacle;
    } catch (const Error&) {
      continue;  // The made-up size may not suit the model.
    }
  }
  return "the graph does not show that the samples stay apart";
}

}  // namespace taut
