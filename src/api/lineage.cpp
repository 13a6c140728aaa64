#include "ir/lineage.hpp"

#include <algorithm>

#include "compile/prepared_model.hpp"
#include "data/inputs.hpp"
#include "import/import.hpp"
#include "ir/names.hpp"
#include "ops/indexing.hpp"
#include "ops/matmul.hpp"

namespace taut::experimental {
namespace {

Imported import_for_any_shapes(const Model& model, const PreparedModel& prepared, Shapes shapes) {
  const std::vector<TensorInfo> inputs = model.inputs();
  for (const TensorInfo& input : inputs) {
    Shape shape;
    for (const Dim& dim : input.shape.value_or(std::vector<Dim>()))
      shape.push_back(fixed_size(dim) ? *fixed_size(dim) : 1);
    shapes.emplace(input.name, shape);
  }
  shapes = resolve_shapes(inputs, shapes);
  std::map<std::string, TensorType> types;
  for (const TensorInfo& input : inputs) types[input.name] = {input.dtype, shapes.at(input.name)};
  try {
    return import_to_examine(prepared.model, prepared.initializers, types);
  } catch (Error& error) {
    add_context(
        error,
        "cannot follow the tensor with these shapes, in which sizes that were not given are 1");
    throw;
  }
}

/// Returns the initializer whose value x is, or nothing.
const InitializerInfo* initializer_of(Value x, const PreparedModel& prepared,
                                      const Imported& imported) {
  const auto found = std::ranges::find_if(prepared.initializers, [&](const InitializerInfo& info) {
    return imported.tensors.contains(info.name) && imported.tensors.at(info.name) == x;
  });
  return found == prepared.initializers.end() ? nullptr : &*found;
}

std::vector<std::string> readers_of(Value x, const Consumers& consumers) {
  std::vector<std::string> readers;
  for (const Use use : consumers.all(
           x, [](Use each) { return each.node->origin && !is_rearranged(each.node->result()); })) {
    if (std::ranges::count(readers, *use.node->origin) == 0)
      readers.emplace_back(*use.node->origin);
  }
  return readers;
}

}  // namespace

Lineage lineage(const Model& model, const std::string& tensor, const Shapes& shapes) {
  const PreparedModel prepared(model, {});
  const Imported imported = import_for_any_shapes(model, prepared, shapes);
  const auto& aliases = prepared.module.aliases;
  const Value* found =
      imported.tensors.find(aliases.contains(tensor) ? aliases.at(tensor) : tensor);
  require<InputError>(found != nullptr, "the model has no tensor \"{}\"", tensor);

  const Value x = *found;
  const Consumers consumers(imported.graph);
  const InitializerInfo* root = initializer_of(root_weight(x), prepared, imported);
  if (!root) {
    const auto source = [&](Role role) {
      const auto has_role = [&](Value y) {
        return y.defined_by<Input>() && y.defined_by<Input>()->role == role;
      };
      return first_producer(x, has_role, [](Value) { return true; });
    };
    const Value weight = source(Role::data) ? Value() : source(Role::weight);
    return {.tensor = tensor,
            .computed_from = weight ? weight.name() : "",
            .readers = readers_of(x, consumers),
            .gradient = is_float(x.dtype()) ? gradient_name(tensor) : ""};
  }

  Lineage result = {
      .tensor = tensor, .root = root->name, .readers = readers_of(root_weight(x), consumers)};
  for (const auto& [name, value] : imported.tensors) {
    if (name != tensor && root_weight(value) == root_weight(x)) result.views.push_back(name);
  }
  std::ranges::sort(result.views);
  result.is_tied_embedding = consumers.of_weight(x, [](Use use) {
    return use.node->op.as<Gather>() && use.operand == 0;
  }) && consumers.of_weight(x, [](Use use) { return use.node->op.as<MatMul>() != nullptr; });
  if (is_float(x.dtype())) result.gradient = gradient_name(root->name);
  for (const std::string_view kind : prefix::optimizer_state) {
    const std::string name = prefixed(kind, root->name);
    if (prepared.checkpoint.optimizer_state.contains(name)) result.state.push_back(name);
  }
  return result;
}

}  // namespace taut::experimental
