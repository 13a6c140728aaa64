#include "api/streamed_batches.hpp"

#include <algorithm>
#include <utility>

#include "api/inputs.hpp"

namespace taut {

StreamedBatches::StreamedBatches(const TrainerState& trainer, const BatchStream& stream,
                                 bool may_cut_finer, std::string_view role)
    : trainer_(trainer), stream_(stream), may_cut_finer_(may_cut_finer), role_(role) {
  require<InputError>(stream.start != nullptr, "the stream of {} batches has no `start`", role);
  require<InputError>(stream.count.value_or(1) > 0, "the {} data has no batches", role);
}

std::optional<std::string> StreamedBatches::mismatch(const FitPosition& at) const {
  if (at.batches_done > 0) return std::nullopt;
  return "the unfinished epoch read a data set, not a stream of batches";
}

int64_t StreamedBatches::start(const FitPosition& at, std::optional<uint64_t> /*key*/) {
  next_ = stream_.start();
  for (int64_t skipped = 0; skipped < at.batches_done && next_();) ++skipped;
  return at.batches_done;
}

std::optional<Feed::Batch> StreamedBatches::next(FitPosition& at) {
  const std::vector<TensorInfo>& inputs = trainer_.step.inputs;
  while (const std::optional<Tensors> given = next_()) {
    Batch batch = {select_inputs(inputs, *given)};
    batch.size = count_samples(inputs, batch.tensors);
    batch.micro_batches = may_cut_finer_
                              ? micro_batches_in(inputs, batch.tensors, trainer_.accumulate)
                              : trainer_.accumulate;
    // A loader's last batch is often short. If the first does not fit, the step says why.
    const auto fixed = fixed_batch(inputs);
    const Shape& shape = fixed ? batch.tensors.at(fixed->first.name).shape() : Shape();
    if (at.batches_done++ > 0 && !shape.empty() && shape[0] != fixed->second &&
        shape[0] != fixed->second * batch.micro_batches) {
      if (std::exchange(has_warned_, true)) continue;
      trainer_.session.warn(fmt::format(
          "the model was exported for batches of exactly {}, so a {} batch of {} is left out",
          fixed->second, role_, shape[0]));
      continue;
    }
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
