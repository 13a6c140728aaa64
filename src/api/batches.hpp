#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "api/session.hpp"
#include "taut/data.hpp"
#include "train/team.hpp"

namespace taut {

/// A data set cut into batches, of which the last may be short. A batch is known by the number of
/// samples before it.
class Batches {
 public:
  struct Sizes {
    int64_t batch;
    int64_t micro;
    /// Whether a short batch may be cut into more and smaller parts than it needs, to make them
    /// equal. That would change a sum, or what a BatchNormalization sees.
    bool may_cut_finer = true;
    /// They divide each micro-batch.
    int replicas = 1;
  };

  /// `role` is "training" or "validation". It warns if samples must be left out.
  Batches(const Session& session, const std::vector<TensorInfo>& inputs, const Dataset& data,
          Sizes sizes, std::string_view role);

  int64_t samples() const { return samples_; }
  /// The batches from this one on.
  int64_t count_from(int64_t first) const;
  int64_t size_at(int64_t first) const;
  int64_t micro_batches_at(int64_t first) const;
  /// A replica's part of a batch: its share of each micro-batch.
  struct Share {
    Tensors batch;
    /// The numbers of its samples in the data.
    Ints rows;
    /// There were too few samples to go round, and these count for nothing.
    bool is_filler = false;
  };
  Share read(int64_t first, std::span<const int64_t> order, const Team& team) const;
  Shapes shapes() const { return data_.shapes(); }

 private:
  /// How many of the samples from `first` on can be used.
  int64_t usable_from(int64_t first) const;

  Dataset data_;
  int64_t samples_;
  Sizes sizes_;
  bool is_fixed_;
};

/// A permutation that depends on nothing but its arguments, on any platform.
std::vector<int64_t> shuffled_order(int64_t count, uint64_t key);

}  // namespace taut
