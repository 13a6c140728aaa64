// The methods with which a Stepper runs a model's frozen part apart from the rest.

#include <algorithm>

#include "session/stepper.hpp"

namespace taut {
namespace {

int64_t bytes_of(const std::vector<TensorInfo>& inputs, const Shapes& shapes) {
  int64_t bytes = 0;
  for (const TensorInfo& input : inputs)
    bytes += TensorType{input.dtype, shapes.at(input.name)}.byte_size();
  return bytes;
}

}  // namespace

int64_t Stepper::split(Purpose purpose, const SampleShapes& largest, int64_t groups,
                       int64_t batch) try {
  const std::scoped_lock lock(mutex_);
  SplitJob& split = splits_[purpose];
  session_.forget(split.frozen), session_.forget(split.rest);
  const Job& job = job_for(purpose);
  // An import takes less than the compiler does, but needs its room.
  session_.make_room();
  split.updated = updated_statistics(source(), training_, largest);
  const FrozenPart part =
      choose_frozen_part(source(), job, split.updated, largest, groups, session_.backend());

  split.rest = job;
  split.rest.stored = part.results;
  split.rest.budget.programs *= 2;
  split.frozen = {.inputs = job.inputs,
                  .state = job.state,
                  .mode = job.mode,
                  .precision = job.precision,
                  .budget = split.rest.budget,
                  .max_trips = job.max_trips,
                  .compiler = job.compiler,
                  .outputs = part.results};
  split.frozen.compiler.serialize.clear();
  // The batch that waits for the results is held meanwhile, with those that it already has.
  const Shapes whole = largest.with_count(batch).shapes;
  split.frozen.budget.session_bytes +=
      bytes_of(inputs_for(source(), job, whole), whole) + part.bytes / largest.count * batch;
  return part.bytes;
} catch (const Error&) {
  return 0;
}

std::optional<ResultTypes> Stepper::try_split(Purpose purpose, const SampleShapes& group,
                                              const SampleShapes& batch,
                                              int64_t micro_batches) try {
  const std::scoped_lock lock(mutex_);
  const auto& [frozen, rest, updated] = splits_.at(purpose);
  session_.make_room();
  std::optional<ResultTypes> types =
      prove_frozen_part(source(), job_for(purpose), rest.stored, updated, group,
                        batch.with_count(batch.count / micro_batches));
  if (!types) return types;
  session_.plan(rest, batch.shapes, {.micro_batches = micro_batches});
  session_.plan(frozen, group.shapes, {});
  return types;
} catch (const Error&) {
  return std::nullopt;
}

std::optional<PaddingProof> Stepper::prove_padding(Purpose purpose, const SampleShapes& shorter,
                                                   const SampleShapes& longer) try {
  const std::scoped_lock lock(mutex_);
  const SplitJob& split = splits_.at(purpose);
  session_.make_room();
  return prove_padding_idle(source(), job_for(purpose), split.rest.stored, split.updated, shorter,
                            longer);
} catch (const Error&) {
  return std::nullopt;
}

Tensors Stepper::run_frozen_part(Purpose purpose, const Tensors& group) {
  const std::scoped_lock lock(mutex_);
  const Job& job = splits_.at(purpose).frozen;
  Profiler* const profiler = purpose == Purpose::train ? profiler_.get() : nullptr;
  Tensors results;
  for (auto& [name, x] : session_.run(job, session_.values_for(job, group), {.profiler = profiler}))
    results.emplace(stored_name(name), std::move(x));
  return results;
}

int64_t Stepper::frozen_changes() const {
  const std::scoped_lock lock(mutex_);
  return frozen_changes_;
}

void Stepper::note_changes(const std::vector<std::string>& weights) {
  const auto is_trained = [&](const std::string& name) {
    return training_.trains(session_.weights().own_name(name));
  };
  frozen_changes_ += !std::ranges::all_of(weights, is_trained);
}

}  // namespace taut
