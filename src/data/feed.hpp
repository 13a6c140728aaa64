#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "formats/manifest.hpp"
#include "taut/error.hpp"
#include "taut/loss.hpp"
#include "train/rank_layout.hpp"

namespace taut {

/// What a feed must know of the trainer that takes its batches.
struct BatchConsumer {
  std::vector<TensorInfo> inputs, optional_inputs;
  /// Returns `inputs`, and then the optional ones that are given.
  std::function<std::vector<TensorInfo>(const Shapes& given)> inputs_for;
  Loss loss;
  RankLayout team;
  int64_t accumulate = 1;
  /// Whether a short batch may be cut into more and smaller parts than it needs, to make them
  /// equal.
  bool may_cut_finer = true;
  WarningHandler on_warning;
  /// Why a batch size that the inputs declare cannot be left open, if that has been examined.
  std::optional<std::string> batch_obstacle;
};

/// Where `fit` gets its batches, one epoch after another.
class Feed {
 public:
  struct Batch {
    /// This replica's part of the batch.
    Tensors tensors;
    /// The number of samples by which the batch advances the epoch.
    int64_t size = 0;
    int64_t micro_batches = 1;
    /// The indices of this replica's samples in the data, if the data has indices.
    std::vector<int64_t> rows;
    /// True if there were too few samples for all replicas, so that these count for nothing.
    bool is_filler = false;
    /// The indices of all replicas' samples, and the bucket whose padding they have.
    std::vector<int64_t> samples;
    int64_t bucket = 0;
    /// A short validation batch is filled up to the size that the model fixes, with so many copies
    /// of one sample. `only_copies` is then a batch of the same shapes with nothing but that
    /// sample.
    int64_t copies = 0;
    Tensors only_copies;
  };

  virtual ~Feed() = default;

  /// Returns why an unfinished epoch cannot go on with this data, if it cannot. `steps` is the
  /// trainer's count.
  virtual std::optional<std::string> mismatch(const FitPosition& at, int64_t steps) const = 0;
  /// Starts an epoch, or goes on with one, and returns the steps that are behind it. With a key,
  /// the samples of a new epoch are shuffled if they can be. It notes their order in `at`.
  virtual int64_t start(FitPosition& at, std::optional<uint64_t> key) = 0;
  /// Returns the next batch, and advances `at` past it.
  virtual std::optional<Batch> next(FitPosition& at) = 0;
  /// Returns the number of batches from `at` to the end of the epoch, if that is known.
  virtual std::optional<int64_t> count_from(const FitPosition& at) const = 0;

  /// The examples are one batch for each shape that the batches are known to have, the largest
  /// first.
  virtual int64_t example_count() const = 0;
  virtual Batch example(int64_t index) const = 0;
  /// Returns a batch with the shapes of `like`, in which these of its `samples` take turns.
  virtual Batch repeated(std::span<const int64_t> samples, const Batch& like) const = 0;
  /// Whether its samples differ in length.
  virtual bool pads() const { return false; }
  virtual DataFingerprint fingerprint() const = 0;
  /// Returns a text on which the ranks must agree.
  virtual std::string description() const = 0;
};

}  // namespace taut
