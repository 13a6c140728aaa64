#pragma once

#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "base/file.hpp"
#include "data/batches.hpp"
#include "session/stepper.hpp"

namespace taut {

/// Keeps the results of a model's frozen part for each sample of a data set, in a file.
///
/// The last bits of a result may depend on the batch in which it is computed. So each sample
/// belongs to one *group*, which is computed whole when one of its samples is first needed. The
/// groups follow from the data and the seed alone, and a resumed run computes the same ones.
///
/// A group has the padding that its samples usually get. A batch that pads one of them further has
/// that computed anew, unless it is proved that the padding changes nothing.
class FrozenCache {
 public:
  /// Returns null unless the feed is a data set, storing pays, and a disk has the room. `key` is
  /// that of the first epoch's shuffle, if there is one.
  static std::unique_ptr<FrozenCache> open(Stepper& trainer, Purpose purpose, const Feed* feed,
                                           std::optional<uint64_t> key);
  FrozenCache(Stepper& trainer, Purpose purpose, const Batches& data, int64_t group_size,
              File file);

  /// Forgets all results if a frozen weight has been set. Until then there are none to be had,
  /// since a callback that set one at each step would make each step compute many groups.
  void start_epoch();
  /// Returns nothing if the batch must go through the whole model.
  std::optional<StoredResults> results_for(const Feed::Batch& batch);

 private:
  /// A group's offset in the file, or else one of these.
  static constexpr int64_t not_computed = -1, refused = -2;

  void form_groups(std::optional<uint64_t> key);
  const std::optional<ResultTypes>& types_for(const Feed::Batch& batch);
  std::optional<Tensors> compute(Ints samples, int64_t bucket, Ints* prints = nullptr);
  /// Returns a fingerprint of each sample's data.
  Ints prints_of(const Tensors& arrays, int64_t samples) const;
  /// Returns the fingerprint of a sample's data with its group's padding, if its results there also
  /// serve a batch in the `wanted` bucket.
  std::optional<int64_t> print_if_padding_is_idle(int64_t sample, int64_t own, int64_t wanted);
  int64_t offset_of(int64_t group);

  Stepper& trainer_;
  Purpose purpose_;
  const Batches& data_;
  int64_t group_size_;
  /// A group's tensors follow each other in the order of their names.
  File file_;
  int64_t file_end_ = 0, changes_;
  bool is_full_ = false;
  /// Group g has the places from g * group_size_ on. These tables have the place of each sample,
  /// the sample in each place and the fingerprint of its data, and the bucket and the offset of
  /// each group.
  Scratch places_, samples_, prints_, buckets_, offsets_;
  /// What Stepper::try_split has said of each size and bucket of batch.
  std::map<std::pair<int64_t, int64_t>, std::optional<ResultTypes>> types_;
  /// Each leads from a bucket to the next.
  std::map<int64_t, std::optional<PaddingProof>> proofs_;
};

}  // namespace taut
