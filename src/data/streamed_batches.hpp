#pragma once

#include <string_view>

#include "data/feed.hpp"
#include "taut/data.hpp"

namespace taut {

/// The application's own batches. To go on with an epoch, it skips those that have been taken.
class StreamedBatches final : public Feed {
 public:
  /// `role` is "training" or "validation". For `may_cut_finer`, see BatchConsumer.
  StreamedBatches(const BatchConsumer& consumer, const BatchStream& stream, bool may_cut_finer,
                  std::string_view role);

  std::optional<std::string> mismatch(const FitPosition& at, int64_t steps) const override;
  int64_t start(FitPosition& at, std::optional<uint64_t> key) override;
  std::optional<Batch> next(FitPosition& at) override;
  std::optional<int64_t> count_from(const FitPosition& at) const override;
  int64_t example_count() const override { return 0; }
  Batch example(int64_t index) const override;
  Batch repeated(std::span<const int64_t> samples, const Batch& like) const override;
  DataFingerprint fingerprint() const override { return {stream_.count.value_or(0)}; }
  std::string description() const override;

 private:
  /// Fills a validation batch up to a multiple of the size that the model fixes, if it fixes one.
  void fill(Batch& batch) const;
  int64_t usable_of(const Batch& batch) const;
  /// The first batch is cut as asked, so that a size which does not suit is an error.
  int64_t micro_batches_of(const Batch& batch, bool is_first) const;

  const BatchConsumer& consumer_;
  const BatchStream& stream_;
  bool may_cut_finer_;
  std::string_view role_;
  BatchStream::Next next_;
  bool has_warned_ = false;
};

}  // namespace taut
