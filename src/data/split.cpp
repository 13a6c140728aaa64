#include "data/split.hpp"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "base/errors.hpp"
#include "data/inputs.hpp"
#include "taut/feeding.hpp"
#include "taut/scratch.hpp"

namespace taut {
namespace {

using Lengths = std::map<std::string, int64_t>;

/// Gathers samples of a data set in files.
class Part {
 public:
  /// `lengths` has the sample's length in each ragged array.
  void add(const Dataset& data, int64_t sample, const Lengths& lengths) {
    std::map<std::string, Dataset::Padding> unpadded;
    for (const auto& [name, length] : lengths) {
      unpadded[name] = {length, 0};
      append(name + ".lengths", Tensor({1}, Ints{length}));
    }
    for (const auto& [name, row] : data.rows({&sample, 1}, unpadded)) {
      const Shape& shape = row.shape();
      append(name, lengths.contains(name) ? row.reshaped({shape.begin() + 1, shape.end()}) : row);
    }
  }

  /// Returns the samples beside the arrays that all batches share.
  Dataset with(Tensors shared) && {
    for (auto& [name, array] : arrays_)
      shared[name] = std::move(array.bytes).to_tensor(array.dtype, array.shape);
    return shared;
  }

 private:
  struct Array {
    DType dtype = DType::f32;
    Shape shape;
    Scratch bytes;
  };

  void append(const std::string& name, const Tensor& rows) {
    Array& array = arrays_[name];
    const int64_t before = array.shape.empty() ? 0 : array.shape[0];
    array.dtype = rows.dtype();
    array.shape = rows.shape();
    array.shape[0] += before;
    array.bytes.append(rows);
  }

  std::map<std::string, Array> arrays_;
};

}  // namespace

DataSplit split_data(const BatchConsumer& consumer, const Dataset& data, double share,
                     uint64_t key) {
  require<InputError>(0 < share && share < 1,
                      "validation_split must be at least 0 and below 1, but is {}", share);
  const Feeding chosen = choose_arrays(data, consumer.inputs, consumer.optional_inputs);
  const int64_t count = chosen.samples.size();
  int64_t wanted = std::max<int64_t>(std::llround(share * static_cast<double>(count)), 1);
  require<InputError>(wanted < count, "holding out {} of {} sample(s) leaves none to train on",
                      wanted, count);

  // Each sample is held out with the chance that leaves all choices equally likely, so one pass
  // needs no table. The engine's numbers are the same on any platform; a distribution's are not.
  std::mt19937_64 random(key);
  Part training, validation;
  int64_t sample = 0;
  const auto place = [&](const Lengths& lengths) {
    const bool is_held_out =
        std::cmp_less(random() % static_cast<uint64_t>(count - sample), wanted);
    wanted -= is_held_out;
    (is_held_out ? validation : training).add(chosen.samples, sample++, lengths);
  };
  chosen.samples.visit_lengths(place);
  // Without a ragged array, that has visited no sample.
  while (sample < count) place({});
  return {std::move(training).with(chosen.shared), std::move(validation).with(chosen.shared)};
}

}  // namespace taut
