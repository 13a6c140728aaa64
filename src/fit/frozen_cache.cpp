#include "fit/frozen_cache.hpp"

#include <algorithm>
#include <functional>

#include "base/elements.hpp"
#include "base/private_copy.hpp"
#include "data/inputs.hpp"
#include "ops/random.hpp"
#include "ops/shape.hpp"
#include "runtime/interruption.hpp"

namespace taut {
namespace {

/// A shuffled batch of ragged data may have a few samples that must be computed anew, and those
/// take up a whole group. Smaller groups than this would slow the products down.
int64_t choose_group_size(const Batches& data, bool shuffles) {
  constexpr int64_t least = 8;
  const int64_t micro = data.sizes().micro;
  if (!shuffles || data.bucket_count() == 1 || data.has_fixed_size()) return micro;
  return std::min(micro, std::max(least, micro / 4));
}

SampleShapes shapes_of(const Batches& data, const Feed::Batch& batch) {
  return {shapes_of(batch.tensors), data.sample_arrays(), std::ssize(batch.rows)};
}

std::span<char> row_of(Tensor& x, int64_t row, int64_t bytes) {
  return {static_cast<char*>(x.mutable_data()) + row * bytes, static_cast<size_t>(bytes)};
}

}  // namespace

std::unique_ptr<FrozenCache> FrozenCache::open(Stepper& trainer, Purpose purpose, const Feed* feed,
                                               std::optional<uint64_t> key) {
  const auto* data = dynamic_cast<const Batches*>(feed);
  if (!data) return nullptr;
  const int64_t size = std::min(choose_group_size(*data, key.has_value()),
                                data->has_fixed_size() ? INT64_MAX : data->sample_count());
  const int64_t groups = ceil_div(data->sample_count(), size);
  const SampleShapes largest = shapes_of(*data, data->example(0)).with_count(size);
  // Each bucket has programs of its own to pay for.
  const int64_t bytes =
      trainer.split(purpose, largest, ceil_div(groups, data->bucket_count()), data->sizes().batch);
  // Checkpoints and exports need room on the disk too.
  const std::unique_ptr<File> file =
      bytes == 0 ? nullptr : file_on_disk(2 * bytes * (groups + data->bucket_count()));
  if (!file) return nullptr;
  auto cache = std::make_unique<FrozenCache>(trainer, purpose, *data, size, std::move(*file));
  cache->form_groups(key);
  return cache;
}

FrozenCache::FrozenCache(Stepper& trainer, Purpose purpose, const Batches& data, int64_t group_size,
                         File file)
    : trainer_(trainer),
      purpose_(purpose),
      data_(data),
      group_size_(group_size),
      file_(std::move(file)),
      changes_(trainer.frozen_changes()) {}

/// The groups follow the first epoch's order, so that its steps take about equally long.
void FrozenCache::form_groups(std::optional<uint64_t> key) {
  std::vector<Ints> waiting(data_.bucket_count());
  const auto close_group = [&](int64_t bucket) {
    Ints samples = std::exchange(waiting[bucket], {});
    const int64_t first = samples_.size() / 8;
    for (int64_t place = first; const int64_t sample : samples)
      places_.write_integers(sample, Ints{place++});
    samples.resize(group_size_, int64_t{samples[0]});
    samples_.write_integers(first, samples);
    buckets_.append_integer(bucket);
    offsets_.append_integer(not_computed);
  };
  data_.visit_samples(key, [&](int64_t sample, int64_t bucket) {
    waiting[bucket].push_back(sample);
    if (std::ssize(waiting[bucket]) == group_size_) close_group(bucket);
  });
  for (int64_t bucket = 0; bucket < data_.bucket_count(); ++bucket) {
    if (!waiting[bucket].empty()) close_group(bucket);
  }
}

void FrozenCache::start_epoch() {
  const int64_t now = trainer_.frozen_changes();
  if (std::exchange(changes_, now) == now) return;
  file_end_ = 0;
  for (int64_t group = 0; group < offsets_.size() / 8; ++group)
    offsets_.write_integers(group, {&not_computed, 1});
}

const std::optional<ResultTypes>& FrozenCache::types_for(const Feed::Batch& batch) {
  const auto [entry, is_new] = types_.try_emplace({std::ssize(batch.rows), batch.bucket});
  if (is_new) {
    const SampleShapes shapes = shapes_of(data_, batch);
    entry->second =
        trainer_.try_split(purpose_, shapes.with_count(group_size_), shapes, batch.micro_batches);
  }
  return entry->second;
}

Ints FrozenCache::prints_of(const Tensors& arrays, int64_t samples) const {
  const std::vector<std::string> of_samples = data_.sample_arrays();
  Ints prints(samples);
  for (const auto& [name, x] : arrays) {
    const bool is_cut = std::ranges::count(of_samples, name) > 0;
    const int64_t bytes = x.byte_size() / (is_cut ? samples : 1);
    uint64_t own = 0;
    for (int64_t i = 0; i < samples; ++i) {
      if (is_cut || i == 0)
        own = std::hash<std::string_view>()(bytes_of(x).substr(i * bytes, bytes));
      prints[i] = static_cast<int64_t>(mix_key(prints[i], own));
    }
  }
  return prints;
}

std::optional<Tensors> FrozenCache::compute(Ints samples, int64_t bucket, Ints* prints) {
  check_interruption();
  samples.resize(group_size_, int64_t{samples[0]});
  try {
    const Tensors arrays = data_.arrays_of(samples, bucket);
    if (prints) *prints = prints_of(arrays, group_size_);
    return trainer_.run_frozen_part(purpose_, arrays);
  } catch (const Error&) {
    // The bad sample may belong to a later batch, whose own step will report it.
    return std::nullopt;
  }
}

std::optional<int64_t> FrozenCache::print_if_padding_is_idle(int64_t sample, int64_t own,
                                                             int64_t wanted) try {
  const auto group_like = [&](const Tensors& one) {
    return SampleShapes{shapes_of(one), data_.sample_arrays(), 1}.with_count(group_size_);
  };
  if (own > wanted || data_.has_fixed_size()) return std::nullopt;
  Tensors shorter = data_.arrays_of({&sample, 1}, own);
  const int64_t print = prints_of(shorter, 1)[0];
  for (int64_t bucket = own; bucket < wanted; ++bucket) {
    Tensors longer = data_.arrays_of({&sample, 1}, bucket + 1);
    const auto [proof, is_new] = proofs_.try_emplace(bucket);
    if (is_new)
      proof->second = trainer_.prove_padding(purpose_, group_like(shorter), group_like(longer));
    if (!proof->second || !proof->second->holds_for(shorter, longer)) return std::nullopt;
    shorter = std::move(longer);
  }
  return print;
} catch (const InputError&) {
  return std::nullopt;  // The sample is bad, which its step will report.
}

int64_t FrozenCache::offset_of(int64_t group) {
  int64_t offset = offsets_.integers(group, 1)[0];
  if (offset != not_computed) return offset;
  Ints prints;
  const std::optional<Tensors> results = compute(
      samples_.integers(group * group_size_, group_size_), buckets_.integers(group, 1)[0], &prints);
  offset = results ? file_end_ : refused;
  try {
    prints_.write_integers(group * group_size_, prints);
    for (const auto& [name, x] : results.value_or(Tensors())) {
      file_.write(file_end_, bytes_of(x));
      file_end_ += x.byte_size();
    }
  } catch (const Error&) {
    // The disk has filled up since it was chosen. Trying again would compute every group in vain.
    is_full_ = true;
    offset = refused;
  }
  offsets_.write_integers(group, {&offset, 1});
  return offset;
}

std::optional<StoredResults> FrozenCache::results_for(const Feed::Batch& batch) {
  if (is_full_ || trainer_.frozen_changes() != changes_) return std::nullopt;
  const std::optional<ResultTypes>& types = types_for(batch);
  if (!types) return std::nullopt;
  StoredResults stored = {.changes = changes_};
  for (const auto& [name, type] : *types) {
    const int64_t rows = type.shape[0] * std::ssize(batch.rows);
    stored.values.emplace(name, Tensor(type.dtype, with_size(type.shape, 0, rows)));
  }

  const Ints prints = prints_of(batch.tensors, std::ssize(batch.rows));
  Ints missing;
  for (int64_t row = 0; row < std::ssize(batch.rows); ++row) {
    const int64_t place = places_.integers(batch.rows[row], 1)[0], group = place / group_size_;
    const int64_t bucket = buckets_.integers(group, 1)[0];
    const std::optional<int64_t> print =
        bucket == batch.bucket ? prints[row]
                               : print_if_padding_is_idle(batch.rows[row], bucket, batch.bucket);
    int64_t offset = print ? offset_of(group) : not_computed;
    if (offset == refused) return std::nullopt;
    // A callback may have changed the arrays in place, as to augment them.
    if (!print || prints_.integers(place, 1)[0] != *print) {
      missing.push_back(row);
      continue;
    }
    for (const auto& [name, type] : *types) {
      const int64_t bytes = type.byte_size();
      file_.read(offset + place % group_size_ * bytes, row_of(stored.values.at(name), row, bytes));
      offset += group_size_ * bytes;
    }
  }

  for (int64_t first = 0; first < std::ssize(missing); first += group_size_) {
    const Ints rows = part_of(missing, first, std::min(first + group_size_, std::ssize(missing)));
    Ints samples;
    for (const int64_t row : rows) samples.push_back(batch.rows[row]);
    const std::optional<Tensors> results = compute(samples, batch.bucket);
    if (!results) return std::nullopt;
    for (const auto& [name, type] : *types) {
      const int64_t bytes = type.byte_size();
      for (int64_t i = 0; i < std::ssize(rows); ++i) {
        char* const to = row_of(stored.values.at(name), rows[i], bytes).data();
        bytes_of(results->at(name)).copy(to, bytes, i * bytes);
      }
    }
  }
  return stored;
}

}  // namespace taut
