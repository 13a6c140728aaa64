#include "compile/job_import.hpp"

#include <algorithm>

#include "compile/fixed_batch.hpp"
#include "compile/kv_cache.hpp"
#include "data/inputs.hpp"
#include "import/body.hpp"
#include "import/sequence.hpp"
#include "ir/names.hpp"
#include "ir/rewrite.hpp"
#include "ops/markers.hpp"

namespace taut {
namespace {

// Preparing a weight holds it several times over.
constexpr int64_t largest_prepared_under_budget = 16 << 20;

/// Returns the tensors that must stay values of their own through the passes.
std::set<std::string> watched_tensors(const Job& job) {
  const Recipe& recipe = job.recipe;
  std::set<std::string> names(recipe.team.cuts.begin(), recipe.team.cuts.end());
  if (!job.is_training()) return names;
  names.insert(recipe.gradients.begin(), recipe.gradients.end());
  if (recipe.histogram)
    names.insert(recipe.histogram->track.begin(), recipe.histogram->track.end());
  return names;
}

std::set<std::string> wanted_by(const Job& job) {
  if (job.purpose == Purpose::infer) {
    std::set<std::string> names(job.outputs.begin(), job.outputs.end());
    const KvCache cache = job.cache.value_or(KvCache());
    for (const KvCache::Tensor& each : cache.tensors) names.insert(each.output);
    return names;
  }
  std::set<std::string> names = wanted_tensors(job.recipe.loss, job.recipe.values);
  names.merge(watched_tensors(job));
  return names;
}

void set_outputs(const Job& job, Graph& graph, const TensorSource& tensors) {
  if (job.purpose == Purpose::train) return choose_step_outputs(graph, tensors, job.recipe);
  if (job.purpose == Purpose::evaluate)
    return choose_evaluation_outputs(graph, tensors, job.recipe);
  graph.updates.clear();
  for (const std::string& name : job.outputs) tensors.add_output(name);
}

}  // namespace

JobImporter::JobImporter(const PreparedModel& model, const Job& job, const Signature& signature,
                         const ValueSource& values)
    : model_(model),
      job_(job),
      values_(values),
      given_(job.cache ? with_cache_shapes(*job.cache, signature.shapes) : signature.shapes),
      batches_{signature.micro_batches},
      options_{.probed = signature.probed,
               .wanted = wanted_by(job),
               .state = job.state,
               .mode = job.mode,
               .watched = watched_tensors(job),
               .stopped = job.stopped,
               .widens_halves = !job.fixes_weights && has_widened_weights(model.model),
               .is_for_training = job.is_training(),
               .max_trips = job.max_trips,
               .provisional_trips = signature.provisional_trips} {
  std::vector<TensorInfo> inputs = inputs_for(model, job, given_);
  resize_ = find_resize(inputs, given_, batches_.count);
  if (resize_) {
    inputs = with_open_batch(inputs).value_or(inputs);
    // A probe would run on the graph before it is resized.
    options_.probed.reset();
  }
  const Shapes shapes = resolve_shapes(inputs, cut_shapes(inputs, given_, batches_));
  for (const TensorInfo& input : inputs) {
    if (std::ranges::count(model.model.graph.inputs, input.name, &onnx::ValueInfo::name) == 0) {
      added_inputs_[input.name].dtype = input.dtype;
      if (shapes.contains(input.name)) added_inputs_[input.name].shape = shapes.at(input.name);
      continue;
    }
    require<InputError>(shapes.contains(input.name), "the shape of the input \"{}\" must be given",
                        input.name);
    Shape shape = shapes.at(input.name);
    if (resize_ && resize_->inputs.contains(input.name)) shape[0] = resize_->from;
    options_.inputs.emplace(input.name, TensorType{input.dtype, shape});
  }
}

Imported JobImporter::import_with_tensors(Compiled& compiled) {
  options_.read_value = [&](const std::string& name) {
    return compiled.decisive[name] = read_decisive(name);
  };
  options_.choose_outputs = [&](Body& body, DenseMap<std::string, Value>& tensors) {
    choose_outputs(body, tensors, compiled);
  };
  Imported imported = import_model(model_.model, options_);
  compiled.is_probe = imported.is_probe;
  for (const Value input : imported.graph.inputs()) {
    const Role role = input.defined_by<Input>()->role;
    if (!job_.fixes_weights || (role != Role::weight && role != Role::statistic)) continue;
    const bool is_large =
        job_.budget.is_named && input.type().byte_size() > largest_prepared_under_budget;
    input.node().op = Op(Input{input.type(), is_large ? Role::weight : Role::fixed});
  }
  return imported;
}

void JobImporter::choose_outputs(Body& body, DenseMap<std::string, Value>& tensors,
                                 Compiled& compiled) {
  const Obstacles obstacles = resize_ ? resize_imported(body, *resize_, tensors) : Obstacles();
  const auto with_spare_rows = [&](const std::string& name) {
    if (resize_ && obstacles.contains(name)) throw FixedBatchError(*resize_, obstacles.at(name));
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
        batches_.count == 1,
        "the length of \"{}\" may vary, so it cannot be fetched from micro-batches", name);
    const std::string key = prefixed(prefix::row_count, name);
    compiled.row_counts[key] = {name, body.extents.at(x).axis};
    body.graph.outputs.push_back({key, body.extents.at(x).count});
  };
  const auto existing_or_new = [&](const std::string& name, const Shape& shape) {
    if (!added_inputs_.contains(name)) return existing(name);
    const auto& [dtype, given] = added_inputs_.at(name);
    const TensorType type = {dtype, given.value_or(shape)};
    if (!given && batches_.count > 1 && type.rank() > 0) batches_.inputs.insert(name);
    const Value input = body.graph.add_input(name, type);
    return tensors[name] = options_.watched.contains(name) ? watch(input) : input;
  };
  set_outputs(job_, body.graph, {existing, existing_or_new, add_output, job_.is_training()});
  if (!job_.stored.empty()) feed_stored(body.graph, tensors);
  if (job_.cache) hold_cache(body.graph, *job_.cache, given_, tensors);
}

/// This follows the whole import, since later shapes and the loss may look behind these tensors.
void JobImporter::feed_stored(Graph& graph, const DenseMap<std::string, Value>& tensors) {
  Replacements inputs;
  for (const std::string& tensor : job_.stored) {
    const std::string name = stored_name(tensor);
    model_.require_free(name, "a stored result");
    inputs[tensors.at(tensor)] = graph.add_input(name, tensors.at(tensor).type());
    if (batches_.count > 1) batches_.inputs.insert(name);
  }
  replace_values(graph, inputs);
}

Tensor JobImporter::read_decisive(const std::string& name) const {
  if (resize_ && resize_->inputs.contains(name))
    throw FixedBatchError(*resize_, "their values decide a shape");
  require<UnsupportedError>(
      !batches_.inputs.contains(name),
      "the values of \"{}\" decide a shape, so its batch cannot be cut up to accumulate", name);
  require<UnsupportedError>(
      name != prefix::random_seed || batches_.count == 1,
      "random numbers decide a shape, so a batch cannot be cut up to accumulate");
  // A stage's copies of the other stages' weights are out of date.
  const auto role = job_.state.find(name);
  const bool changes =
      job_.trains(name) || (role != job_.state.end() && role->second == Role::statistic);
  require<UnsupportedError>(
      !job_.is_stage() || !changes,
      "the weight \"{}\" decides a shape, so the model cannot be cut into stages", name);
  std::optional<Tensor> value = values_(name);
  if (!value)
    fail<InputError>("the values of \"{}\" decide a shape, so a plan needs a batch", name);
  value->mutable_data();  // This makes a copy, since the caller's array may change.
  return *value;
}

}  // namespace taut
