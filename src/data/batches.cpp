#include "data/batches.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "data/fingerprint.hpp"
#include "data/inputs.hpp"
#include "data/shuffle.hpp"
#include "options/warnings.hpp"

namespace taut {
namespace {

Feeding only_inputs(const BatchConsumer& consumer, const Dataset& data, std::string_view role) {
  Feeding chosen = choose_arrays(data, consumer.inputs, consumer.optional_inputs);
  require<InputError>(chosen.samples.size() > 0, "the {} data has no samples", role);
  return chosen;
}

}  // namespace

Batches::Batches(const BatchConsumer& consumer, const Dataset& data, Sizes sizes,
                 const FitOptions& options, std::string_view role)
    : team_(consumer.team),
      data_(only_inputs(consumer, data, role)),
      samples_(data_.samples.size()),
      sizes_(sizes),
      is_fixed_(fixed_batch(consumer.inputs).has_value()),
      fills_(is_fixed_ && role == "validation"),
      buckets_(data_.samples, consumer.inputs_for(data.shapes()), consumer.loss, options) {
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
  if (last > 0) shapes_.emplace_back(fills_ ? sizes.batch : last, buckets_.count() - 1);

  if (usable_from(0) == samples_) return;
  const std::string why =
      is_fixed_ ? fmt::format("the model was exported for batches of exactly {}", fixed)
                : "the last batch must make equal micro-batches";
  warn(consumer.on_warning, fmt::format("{}, so {} of the {} {} samples are left out of each epoch",
                                        why, samples_ - usable_from(0), samples_, role));
}

int64_t Batches::usable_from(int64_t first) const {
  const int64_t left = samples_ - first, last = left % sizes_.batch;
  if (is_fixed_) return fills_ ? left : left - left % sizes_.micro;
  // What the last batch left out makes no further one.
  if (first > 0 && first >= usable_from(0)) return 0;
  return sizes_.may_cut_finer || last == 0 ? left : left - last % ceil_div(last, sizes_.micro);
}

int64_t Batches::size_at(int64_t first) const { return std::min(sizes_.batch, usable_from(first)); }

std::optional<std::string> Batches::mismatch(const FitPosition& at, int64_t steps) const {
  if (at.batches_done > 0) return "the unfinished epoch read a stream of batches, not a data set";
  if (at.samples != samples_) {
    return fmt::format("the data has {} samples, not the {} of the unfinished epoch", samples_,
                       at.samples);
  }
  if (at.order && at.order->buckets != buckets_.fingerprint(at.order->bucket_lengths))
    return "the samples do not have the lengths that they had in the unfinished epoch";
  if (at.order || buckets_.count() == 1 || at.samples_done == samples_) return std::nullopt;
  // The order of samples in buckets follows from the batch size, and so does the count of steps.
  const int64_t earlier = steps - at.samples_done / sizes_.batch, each = *count_from({});
  if (at.samples_done % sizes_.batch != 0 || earlier % each != 0 || earlier / each != at.epochs)
    return "the checkpoint does not say in which order its unfinished epoch took the samples";
  return std::nullopt;
}

SampleOrder Batches::new_order(std::optional<uint64_t> key) const {
  const Ints lengths = key ? buckets_.lengths() : Ints();
  return {key.has_value(), key.value_or(0), sizes_.batch, lengths, buckets_.fingerprint(lengths)};
}

int64_t Batches::bucket_for(std::span<const int64_t> samples) const {
  // A short batch always takes the largest, so that it needs only one program.
  int64_t bucket = std::ssize(samples) < sizes_.batch ? buckets_.count() - 1 : 0;
  for (const int64_t sample : samples) bucket = std::max(bucket, buckets_.of(sample));
  return bucket;
}

void Batches::visit_samples(std::optional<uint64_t> key,
                            const std::function<void(int64_t, int64_t)>& visit) const {
  if (key) {
    for_each_integer(
        buckets_.shuffle(samples_, new_order(key)),
        [&](int64_t /*place*/, int64_t sample) { visit(sample, buckets_.of(sample)); });
    return;
  }
  for (int64_t first = 0; first < samples_; first += sizes_.batch) {
    Ints samples(std::min(sizes_.batch, samples_ - first));
    std::iota(samples.begin(), samples.end(), first);
    const int64_t bucket = bucket_for(samples);
    for (const int64_t sample : samples) visit(sample, bucket);
  }
}

int64_t Batches::start(FitPosition& at, std::optional<uint64_t> key) {
  if (!at.order || at.samples_done == 0) at.order = new_order(key);
  order_.reset();
  if (at.order->is_shuffled) order_ = buckets_.shuffle(samples_, *at.order);
  return ceil_div(at.samples_done, sizes_.batch);
}

std::optional<Feed::Batch> Batches::next(FitPosition& at) {
  const int64_t size = size_at(at.samples_done);
  if (size == 0) return std::nullopt;
  Ints samples = order_ ? order_->integers(at.samples_done, size) : Ints(size);
  if (!order_) std::iota(samples.begin(), samples.end(), at.samples_done);
  const int64_t bucket = bucket_for(samples);
  at.samples = samples_;
  at.samples_done += size;
  if (!fills_ || size == sizes_.batch) return read(samples, bucket);

  samples.resize(sizes_.batch, int64_t{samples[0]});
  Batch batch = read(samples, bucket);
  batch.size = size;
  batch.copies = sizes_.batch - size;
  batch.only_copies = repeated(std::span(samples).first(1), batch).tensors;
  return batch;
}

Feed::Batch Batches::repeated(std::span<const int64_t> samples, const Batch& like) const {
  Ints all;
  for (size_t i = 0; i < like.samples.size(); ++i) all.push_back(samples[i % samples.size()]);
  return read(all, like.bucket);
}

DataFingerprint Batches::fingerprint() const {
  // Of a large array only the start of each part is read. Labels are small, and so are read whole.
  constexpr int64_t parts = 16, most_elements = 1 << 17;
  std::vector<Fingerprint> hashes(std::min(parts, samples_));
  for (const auto& [name, array] : data_.shared) hashes[0].add(name).add(array);
  for (const auto& [name, shape] : data_.samples.shapes()) {
    const Dataset array = data_.samples.selected({name});
    const int64_t row = std::max<int64_t>(element_count(shape) / samples_, 1);
    for (int64_t part = 0, count = std::ssize(hashes); part < count; ++part) {
      const int64_t first = samples_ * part / count, end = samples_ * (part + 1) / count;
      Ints samples(std::clamp<int64_t>(most_elements / row, 1, end - first));
      std::iota(samples.begin(), samples.end(), first);
      hashes[part].add(name).add(array.rows(samples).at(name));
    }
  }
  DataFingerprint print = {samples_};
  for (const Fingerprint& hash : hashes) print.parts.push_back(hash.text());
  return print;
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

std::string Batches::description() const { return fmt::format("{}", data_.samples.shapes()); }

Feed::Batch Batches::read(std::span<const int64_t> samples, int64_t bucket) const {
  const int64_t size = std::ssize(samples), micro_batches = count_micro_batches(size, sizes_.micro);
  const int64_t micro = size / micro_batches;
  const auto start_of = [&](int64_t replica) {
    return ceil_div(micro * replica, team_.replicas());
  };
  const int64_t count = start_of(team_.replica() + 1) - start_of(team_.replica());
  Batch batch = {.size = size,
                 .micro_batches = micro_batches,
                 .is_filler = count == 0,
                 .samples = {samples.begin(), samples.end()},
                 .bucket = bucket};
  for (int64_t at = 0; at < size; at += micro) {
    const auto own = count == 0 ? samples.subspan(at, 1)
                                : samples.subspan(at + start_of(team_.replica()), count);
    batch.rows.insert(batch.rows.end(), own.begin(), own.end());
  }
  batch.tensors = arrays_of(batch.rows, bucket);
  return batch;
}

std::vector<std::string> Batches::sample_arrays() const { return keys_of(data_.samples.shapes()); }

Tensors Batches::arrays_of(std::span<const int64_t> samples, int64_t bucket) const {
  Tensors arrays = data_.samples.rows(samples, buckets_.padding(bucket));
  arrays.insert(data_.shared.begin(), data_.shared.end());
  return arrays;
}

}  // namespace taut
