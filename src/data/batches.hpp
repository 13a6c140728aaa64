#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "data/buckets.hpp"
#include "data/feed.hpp"
#include "taut/feeding.hpp"

namespace taut {

/// A data set cut into batches, of which the last may be short. A batch is known by the number of
/// samples before it.
class Batches final : public Feed {
 public:
  struct Sizes {
    int64_t batch;
    int64_t micro;
    /// See BatchConsumer.
    bool may_cut_finer = true;
  };

  /// `role` is "training" or "validation". It warns if training samples must be left out.
  Batches(const BatchConsumer& consumer, const Dataset& data, Sizes sizes,
          const FitOptions& options, std::string_view role);

  std::optional<std::string> mismatch(const FitPosition& at, int64_t steps) const override;
  int64_t start(FitPosition& at, std::optional<uint64_t> key) override;
  std::optional<Batch> next(FitPosition& at) override;
  std::optional<int64_t> count_from(const FitPosition& at) const override;
  int64_t example_count() const override { return std::ssize(shapes_); }
  Batch example(int64_t index) const override;
  Batch repeated(std::span<const int64_t> samples, const Batch& like) const override;
  DataFingerprint fingerprint() const override;
  bool pads() const override { return !buckets_.padding(0).empty(); }
  std::string description() const override;

  int64_t sample_count() const { return samples_; }
  const Sizes& sizes() const { return sizes_; }
  bool has_fixed_size() const { return is_fixed_; }
  int64_t bucket_count() const { return buckets_.count(); }
  /// Returns the names of the arrays that are cut into batches.
  std::vector<std::string> sample_arrays() const;
  /// Returns what a batch of these samples holds, with the padding of the bucket.
  Tensors arrays_of(std::span<const int64_t> samples, int64_t bucket) const;
  /// Visits each sample in the order that `start` would give a new epoch, with the bucket to which
  /// most epochs pad it. With a key that is its own bucket, and otherwise its batch's.
  void visit_samples(std::optional<uint64_t> key,
                     const std::function<void(int64_t sample, int64_t bucket)>& visit) const;

 private:
  SampleOrder new_order(std::optional<uint64_t> key) const;
  /// Returns the bucket to which a batch of these samples is padded.
  int64_t bucket_for(std::span<const int64_t> samples) const;
  /// Returns how many of the samples from `first` on can be used.
  int64_t usable_from(int64_t first) const;
  int64_t size_at(int64_t first) const;
  /// Returns this replica's share of each micro-batch.
  Batch read(std::span<const int64_t> samples, int64_t bucket) const;

  const RankLayout& team_;
  Feeding data_;
  int64_t samples_;
  Sizes sizes_;
  /// If the model fixes its batch size, a short batch is dropped in training and filled in
  /// validation.
  bool is_fixed_, fills_;
  Buckets buckets_;
  /// The size and the bucket of each kind of batch.
  std::vector<std::pair<int64_t, int64_t>> shapes_;
  /// The samples of this epoch, if they are shuffled.
  std::optional<Scratch> order_;
};

}  // namespace taut
