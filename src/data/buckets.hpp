#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/types.hpp"
#include "formats/manifest.hpp"
#include "taut/data.hpp"
#include "taut/scratch.hpp"
#include "taut/trainer.hpp"

namespace taut {

/// Sorts samples of different lengths into a few classes, each with one padded shape, which also
/// has room for the samples of every class before it. Other data has just one class.
class Buckets {
 public:
  using Paddings = std::map<std::string, Dataset::Padding>;

  Buckets(const Dataset& data, const std::vector<TensorInfo>& inputs, const Loss& loss,
          const FitOptions& options);

  int64_t count() const { return std::ssize(paddings_); }
  int64_t of(int64_t sample) const;
  /// Returns the longest length of each class, ascending; none if all samples have one length.
  const Ints& lengths() const { return limits_; }
  /// Returns a fingerprint of the class that each sample would have with these `lengths`.
  std::string fingerprint(const Ints& lengths) const;
  const Paddings& padding(int64_t bucket) const { return paddings_[bucket]; }

  /// Returns a table of the `count` samples in shuffled order. Each run of `how.batch` of them is
  /// mostly of one class, and the classes take turns at random.
  Scratch shuffle(int64_t count, const SampleOrder& how) const;

 private:
  /// The length of each sample in the array that decides its class.
  Scratch sample_lengths_;
  Ints limits_;
  std::vector<Paddings> paddings_;
};

}  // namespace taut
