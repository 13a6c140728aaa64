#include "api/batches.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "api/inputs.hpp"

namespace taut {
namespace {

Dataset only_inputs(const std::vector<TensorInfo>& inputs, const Dataset& data,
                    std::string_view role) {
  require_all_given(inputs, keys_of(data.shapes()));
  std::vector<std::string> names;
  names.reserve(inputs.size());
  for (const TensorInfo& input : inputs) names.push_back(input.name);
  Dataset selected = data.selected(names);
  require<InputError>(selected.size() > 0, "the {} data has no samples", role);
  return selected;
}

}  // namespace

Batches::Batches(const TrainerState& trainer, const Dataset& data, Sizes sizes,
                 const FitOptions& options, std::string_view role)
    : team_(trainer.recipe.team),
      data_(only_inputs(trainer.step.inputs, data, role)),
      samples_(data_.size()),
      sizes_(sizes),
      is_fixed_(fixed_batch(trainer.step.inputs).has_value()),
      buckets_(data_, trainer.step.inputs, trainer.recipe.loss, options) {
  const int replicas = team_.replicas();
  const std::string fixed =
      replicas == 1 ? std::to_string(sizes.micro)
                    : fmt::format("{} on each of {} replicas", sizes.micro / replicas, replicas);
  require<InputError>(usable_from(0) > 0,
                      "the {} data has {} samples, but the model was exported for batches of {}",
                      role, samples_, fixed);
  const int64_t last = usable_from(0) % sizes.batch;
  for (int64_t bucket = buckets_.count() - 1; bucket >= 0 && samples_ >= sizes.batch; --bucket)
    shapes_.emplace_back(sizes.batch, bucket);
  if (last > 0) shapes_.emplace_back(last, buckets_.count() - 1);

  if (usable_from(0) == samples_) return;
  const std::string why =
      is_fixed_ ? fmt::format("the model was exported for batches of exactly {}", fixed)
                : "the last batch must make equal micro-batches";
  trainer.session.warn(fmt::format("{}, so {} of the {} {} samples are left out of each epoch", why,
                                   samples_ - usable_from(0), samples_, role));
}

int64_t Batches::usable_from(int64_t first) const {
  const int64_t left = samples_ - first, last = left % sizes_.batch;
  if (is_fixed_) return left - left % sizes_.micro;
  // What the last batch left out makes no further one.
  if (first > 0 && first >= usable_from(0)) return 0;
  return sizes_.may_cut_finer || last == 0 ? left : left - last % ceil_div(last, sizes_.micro);
}

int64_t Batches::size_at(int64_t first) const { return std::min(sizes_.batch, usable_from(first)); }

std::optional<std::string> Batches::mismatch(const FitPosition& at) const {
  if (at.batches_done > 0) return "the unfinished epoch read a stream of batches, not a data set";
  if (at.samples == samples_) return std::nullopt;
  return fmt::format("the data has {} samples, not the {} of the unfinished epoch", samples_,
                     at.samples);
}

int64_t Batches::start(const FitPosition& at, std::optional<uint64_t> key) {
  order_ = key ? shuffled_order(samples_, *key) : indices_up_to(samples_);
  if (key) buckets_.group(order_, sizes_.batch, *key);
  return ceil_div(at.samples_done, sizes_.batch);
}

std::optional<Feed::Batch> Batches::next(FitPosition& at) {
  const int64_t size = size_at(at.samples_done);
  if (size == 0) return std::nullopt;
  const auto samples = std::span(order_).subspan(at.samples_done, size);
  // A short batch always takes the largest, so that it needs only one program.
  int64_t bucket = size < sizes_.batch ? buckets_.count() - 1 : 0;
  for (const int64_t sample : samples) bucket = std::max(bucket, buckets_.of(sample));
  at.samples = samples_;
  at.samples_done += size;
  return read(samples, bucket);
}

std::optional<int64_t> Batches::count_from(const FitPosition& at) const {
  const int64_t usable = usable_from(at.samples_done);
  return usable == 0 ? 0 : (usable - 1) / sizes_.batch + 1;
}

Feed::Batch Batches::example(int64_t index) const {
  const auto [size, bucket] = shapes_[index];
  Ints samples;
  for (int64_t i = 0; std::ssize(samples) < size; i = (i + 1) % samples_) {
    if (buckets_.of(i) <= bucket) samples.push_back(i);
  }
  return read(samples, bucket);
}

std::string Batches::description() const { return fmt::format("{}", data_.shapes()); }

Feed::Batch Batches::read(std::span<const int64_t> samples, int64_t bucket) const {
  const int64_t size = std::ssize(samples), micro_batches = count_micro_batches(size, sizes_.micro);
  const int64_t micro = size / micro_batches;
  const auto start_of = [&](int64_t replica) {
    return ceil_div(micro * replica, team_.replicas());
  };
  const int64_t count = start_of(team_.replica() + 1) - start_of(team_.replica());
  Batch batch = {.size = size, .micro_batches = micro_batches, .is_filler = count == 0};
  for (int64_t at = 0; at < size; at += micro) {
    const auto own = count == 0 ? samples.subspan(at, 1)
                                : samples.subspan(at + start_of(team_.replica()), count);
    batch.rows.insert(batch.rows.end(), own.begin(), own.end());
  }
  batch.tensors = data_.rows(batch.rows, buckets_.padding(bucket));
  return batch;
}

}  // namespace taut
