// From a session's model to the graph of one routine, for one request.

#include <algorithm>

#include "api/session.hpp"
#include "import/body.hpp"
#include "import/sequence.hpp"
#include "ir/names.hpp"
#include "ops/markers.hpp"

namespace taut {
namespace {

// Preparing a weight holds it several times over.
constexpr int64_t largest_prepared_under_budget = 16 << 20;

/// One that the model lacks, such as the labels. The loss gives it a shape unless the batch does.
struct AddedInput {
  DType dtype = DType::f32;
  std::optional<Shape> shape;
};
using AddedInputs = std::map<std::string, AddedInput>;

void choose_outputs(const Routine& routine, Body& body, DenseMap<std::string, Value>& tensors,
                    const AddedInputs& added_inputs, MicroBatches& batches,
                    Routine::Compiled& compiled) {
  const auto with_spare_rows = [&](const std::string& name) {
    require(tensors.contains(name), "nothing in the model computes \"{}\"", name);
    const Value x = tensors.at(name);
    require<UnsupportedError>(is_tensor(x), "\"{}\" is {}, but only a tensor can leave the model",
                              name, describe(x));
    return x;
  };
  const auto existing = [&](const std::string& name) {
    return body.capture(with_spare_rows(name));
  };
  const auto add_output = [&](const std::string& name) {
    const Value x = with_spare_rows(name);
    body.graph.outputs.push_back({name, x});
    if (!body.extents.contains(x)) return;
    require<UnsupportedError>(
        batches.count == 1,
        "the length of \"{}\" may vary, so it cannot be fetched from micro-batches", name);
    const std::string key = prefixed(prefix::row_count, name);
    compiled.row_counts[key] = {name, body.extents.at(x).axis};
    body.graph.outputs.push_back({key, body.extents.at(x).count});
  };
  const auto existing_or_new = [&](const std::string& name, const Shape& shape) {
    if (!added_inputs.contains(name)) return existing(name);
    const auto& [dtype, given] = added_inputs.at(name);
    const TensorType type = {dtype, given.value_or(shape)};
    if (!given && batches.count > 1 && type.rank() > 0) batches.inputs.insert(name);
    const Value input = body.graph.add_input(name, type);
    return tensors[name] = routine.watched.contains(name) ? watch(input) : input;
  };
  routine.choose_outputs(body.graph, {existing, existing_or_new, add_output, routine.is_training});
}

}  // namespace

std::optional<Tensor> Session::value_of(const std::string& name, const Tensors& values) const {
  if (values.contains(name)) return values.at(name);
  if (weights_.roles().contains(name)) return weights_.read(name);
  return std::nullopt;
}

Tensor Session::read_decisive(const std::string& name, const Routine& routine,
                              const Request& request, const MicroBatches& batches) const {
  require<UnsupportedError>(
      !batches.inputs.contains(name),
      "the values of \"{}\" decide a shape, so its batch cannot be cut up to accumulate", name);
  require<UnsupportedError>(
      name != prefix::random_seed || batches.count == 1,
      "random numbers decide a shape, so a batch cannot be cut up to accumulate");
  // A stage's copies of the other stages' weights are out of date.
  const auto role = weights_.roles().find(name);
  const bool changes = routine.trained.contains(name) ||
                       (role != weights_.roles().end() && role->second == Role::statistic);
  require<UnsupportedError>(
      !routine.is_stage || !changes,
      "the weight \"{}\" decides a shape, so the model cannot be cut into stages", name);
  std::optional<Tensor> value = value_of(name, request.values);
  if (!value)
    fail<InputError>("the values of \"{}\" decide a shape, so a plan needs a batch", name);
  value->mutable_data();  // A copy, since the caller's array may change.
  return *value;
}

Graph Session::import_for(const Routine& routine, const Request& request, const Shapes& shapes,
                          MicroBatches& batches, Routine::Compiled& compiled) const {
  ImportOptions options = {.probed = request.probed,
                           .state = weights_.roles(),
                           .mode = routine.mode,
                           .watched = routine.watched,
                           .stopped = routine.stopped,
                           .widens_halves = routine.widens_halves,
                           .is_for_training = routine.is_training,
                           .max_trips = options_.max_trips,
                           .provisional_trips = routine.provisional_trips};
  AddedInputs added_inputs;
  for (const TensorInfo& input : inputs_for(routine, shapes)) {
    if (std::ranges::count(source_.model.graph.inputs, input.name, &onnx::ValueInfo::name) == 0) {
      added_inputs[input.name].dtype = input.dtype;
      if (shapes.contains(input.name)) added_inputs[input.name].shape = shapes.at(input.name);
      continue;
    }
    require<InputError>(shapes.contains(input.name), "the shape of the input \"{}\" must be given",
                        input.name);
    options.inputs.emplace(input.name, TensorType{input.dtype, shapes.at(input.name)});
  }
  options.read_value = [&](const std::string& name) {
    return compiled.decisive[name] = read_decisive(name, routine, request, batches);
  };
  options.choose_outputs = [&](Body& body, DenseMap<std::string, Value>& tensors) {
    choose_outputs(routine, body, tensors, added_inputs, batches, compiled);
  };

  Imported imported = import_model(source_.model, options);
  compiled.is_probe = imported.is_probe;
  for (const Value input : imported.graph.inputs()) {
    if (!routine.fixes_weights || input.defined_by<Input>()->role == Role::data) continue;
    const bool is_large = has_budget() && input.type().byte_size() > largest_prepared_under_budget;
    input.node().op = Op(Input{input.type(), is_large ? Role::weight : Role::fixed});
  }
  return std::move(imported.graph);
}

}  // namespace taut
