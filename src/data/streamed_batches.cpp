#include "data/streamed_batches.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "data/inputs.hpp"
#include "options/warnings.hpp"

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

/// Returns the first `kept` samples of the batch, and then copies of its first, `count` in all.
Tensors filled_up(const Feed::Batch& batch, int64_t kept, int64_t count) {
  Tensors filled = batch.tensors;
  for (auto& [name, x] : filled) {
    Shape shape = x.shape();
    if (shape.empty() || std::exchange(shape[0], count) != batch.size) continue;
    Tensor whole(x.dtype(), shape);
    const int64_t bytes = x.byte_size() / batch.size;
    for (int64_t i = 0; i < count && bytes > 0; ++i) {
      std::memcpy(static_cast<char*>(whole.mutable_data()) + i * bytes,
                  static_cast<const char*>(x.data()) + (i < kept ? i : 0) * bytes, bytes);
    }
    x = std::move(whole);
  }
  return filled;
}

}  // namespace

StreamedBatches::StreamedBatches(const BatchConsumer& consumer, const BatchStream& stream,
                                 bool may_cut_finer, std::string_view role)
    : consumer_(consumer), stream_(stream), may_cut_finer_(may_cut_finer), role_(role) {
  require<InputError>(stream.start != nullptr, "the stream of {} batches has no `start`", role);
  require<InputError>(stream.count.value_or(1) > 0, "the {} data has no batches", role);
}

std::optional<std::string> StreamedBatches::mismatch(const FitPosition& at,
                                                     int64_t /*steps*/) const {
  if (at.batches_done == 0) return "the unfinished epoch read a data set, not a stream of batches";
  if (at.batches == stream_.count.value_or(0)) return std::nullopt;
  return "the data does not have as many batches as the unfinished epoch";
}

int64_t StreamedBatches::start(FitPosition& at, std::optional<uint64_t> /*key*/) {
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

void StreamedBatches::fill(Batch& batch) const {
  const auto fixed = fixed_batch(consumer_.inputs);
  if (role_ != "validation" || !fixed || batch.size % fixed->second == 0) return;
  // The replicas' results are added up, so the copies of one could not be taken off again.
  require<InputError>(
      consumer_.team.replicas() == 1,
      "a validation batch has {} samples, but the model was exported for batches of "
      "{}\n  hint: give the validation data as a data set, which is filled up.",
      batch.size, fixed->second);
  const int64_t count = round_up(batch.size, fixed->second);
  batch.copies = count - batch.size;
  batch.only_copies = filled_up(batch, 0, count);
  batch.tensors = filled_up(batch, batch.size, count);
}

int64_t StreamedBatches::usable_of(const Batch& batch) const {
  if (const auto fixed = fixed_batch(consumer_.inputs))
    return batch.copies > 0 ? batch.size : batch.size - batch.size % fixed->second;
  return may_cut_finer_ || batch.size < consumer_.accumulate
             ? batch.size
             : batch.size - batch.size % consumer_.accumulate;
}

int64_t StreamedBatches::micro_batches_of(const Batch& batch, bool is_first) const {
  const std::vector<TensorInfo>& inputs = consumer_.inputs;
  const int64_t wanted = consumer_.accumulate;
  if (const auto fixed = fixed_batch(inputs); fixed && !is_first)
    return (batch.size + batch.copies) / fixed->second;
  if (may_cut_finer_) return micro_batches_in(inputs, batch.tensors, wanted);
  return is_first || batch.size >= wanted ? wanted : 1;
}

std::optional<Feed::Batch> StreamedBatches::next(FitPosition& at) {
  const std::vector<TensorInfo>& inputs = consumer_.inputs;
  while (const std::optional<Tensors> given = next_()) {
    const auto fed = consumer_.inputs_for(shapes_of(*given));
    Batch batch = {select_inputs(fed, *given)};
    const bool is_first = at.batches_done++ == 0;
    at.batches = stream_.count.value_or(0);
    batch.size = count_samples(inputs, batch.tensors);
    fill(batch);
    // A loader's last batch is often short. If the first does not fit, the step says why.
    const int64_t usable = is_first ? batch.size : usable_of(batch);
    if (usable < batch.size && !std::exchange(has_warned_, true)) {
      warn(consumer_.on_warning,
           fmt::format("{}, so {} samples of a {} batch of {} are left out",
                       fixed_batch(inputs) ? "the model was exported for one batch size"
                                           : "a batch must make equal micro-batches",
                       batch.size - usable, role_, batch.size));
    }
    if (usable == 0 && !is_first) continue;
    if (usable < batch.size) keep_first(usable, batch);
    batch.micro_batches = micro_batches_of(batch, is_first);
    // Each replica knows only the size of its own, and all must report the same mean.
    if (consumer_.team.replicas() > 1) batch.size = 1;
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

Feed::Batch StreamedBatches::repeated(std::span<const int64_t> /*samples*/,
                                      const Batch& /*like*/) const {
  fail_internally("the samples of a stream have no numbers");
}

std::string StreamedBatches::description() const {
  return stream_.count ? fmt::format("a stream of {} batches", *stream_.count) : "a stream";
}

}  // namespace taut
