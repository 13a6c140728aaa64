#include "api/streamed_batches.hpp"

#include <algorithm>
#include <utility>

#include "api/inputs.hpp"

namespace taut {
namespace {

void keep_first(int64_t count, Feed::Batch& batch) {
  for (auto& [name, x] : batch.tensors) {
    Shape shape = x.shape();
    if (shape.empty() || std::exchange(shape[0], count) != batch.size) continue;
    x = Tensor::borrow(x.dtype(), shape, x.data(), std::make_shared<Tensor>(x));
  }
  batch.size = count;
}

}  // namespace

StreamedBatches::StreamedBatches(const TrainerState& trainer, const BatchStream& stream,
                                 bool may_cut_finer, std::string_view role)
    : trainer_(trainer), stream_(stream), may_cut_finer_(may_cut_finer), role_(role) {
  require<InputError>(stream.start != nullptr, "the stream of {} batches has no `start`", role);
  require<InputError>(stream.count.value_or(1) > 0, "the {} data has no batches", role);
}

std::optional<std::string> StreamedBatches::mismatch(const FitPosition& at) const {
  if (at.batches_done == 0) return "the unfinished epoch read a data set, not a stream of batches";
  if (at.batches == stream_.count.value_or(0)) return std::nullopt;
  return "the data does not have as many batches as the unfinished epoch";
}

int64_t StreamedBatches::start(const FitPosition& at, std::optional<uint64_t> /*key*/) {
  next_ = stream_.start();
  for (int64_t skipped = 0; skipped < at.batches_done && !stream_.continues; ++skipped) {
    require<InputError>(
        next_().has_value(),
        "the unfinished epoch had taken {} batches, but the data has only {}\n  hint: to train on "
        "other data, save a checkpoint and open it with resume=False.",
        at.batches_done, skipped);
  }
  return at.batches_done;
}

int64_t StreamedBatches::usable_of(const Batch& batch) const {
  if (const auto fixed = fixed_batch(trainer_.step.inputs))
    return batch.size - batch.size % fixed->second;
  return may_cut_finer_ || batch.size < trainer_.accumulate
             ? batch.size
             : batch.size - batch.size % trainer_.accumulate;
}

int64_t StreamedBatches::micro_batches_of(const Batch& batch, bool is_first) const {
  const std::vector<TensorInfo>& inputs = trainer_.step.inputs;
  const int64_t wanted = trainer_.accumulate;
  if (const auto fixed = fixed_batch(inputs); fixed && !is_first) return batch.size / fixed->second;
  if (may_cut_finer_) return micro_batches_in(inputs, batch.tensors, wanted);
  return is_first || batch.size >= wanted ? wanted : 1;
}

std::optional<Feed::Batch> StreamedBatches::next(FitPosition& at) {
  const std::vector<TensorInfo>& inputs = trainer_.step.inputs;
  while (const std::optional<Tensors> given = next_()) {
    Batch batch = {select_inputs(inputs, *given)};
    const bool is_first = at.batches_done++ == 0;
    at.batches = stream_.count.value_or(0);
    batch.size = count_samples(inputs, batch.tensors);
    // A loader's last batch is often short. If the first does not fit, the step says why.
    const int64_t usable = is_first ? batch.size : usable_of(batch);
    if (usable < batch.size && !std::exchange(has_warned_, true)) {
      trainer_.session.warn(fmt::format("{}, so {} samples of a {} batch of {} are left out",
                                        fixed_batch(inputs)
                                            ? "the model was exported for one batch size"
                                            : "a batch must make equal micro-batches",
                                        batch.size - usable, role_, batch.size));
    }
    if (usable == 0 && !is_first) continue;
    if (usable < batch.size) keep_first(usable, batch);
    batch.micro_batches = micro_batches_of(batch, is_first);
    // Each replica knows only the size of its own, and all must report the same mean.
    if (trainer_.recipe.team.replicas() > 1) batch.size = 1;
    at.samples = at.samples_done += batch.size;
    return batch;
  }
  require<InputError>(
      at.batches_done > 0,
      "the {} data gave no batches\n  hint: an iterator is used up after one epoch.", role_);
  return std::nullopt;
}

std::optional<int64_t> StreamedBatches::count_from(const FitPosition& at) const {
  if (!stream_.count) return std::nullopt;
  return std::max<int64_t>(*stream_.count - at.batches_done, 0);
}

Feed::Batch StreamedBatches::example(int64_t /*index*/) const {
  fail_internally("a stream has no examples");
}

std::string StreamedBatches::description() const {
  return stream_.count ? fmt::format("a stream of {} batches", *stream_.count) : "a stream";
}

}  // namespace taut
