#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "taut/model.hpp"
#include "taut/scratch.hpp"

namespace taut::cli {

/// The order in which samples are run.
struct RunOrder {
  /// Returns the samples' indices in the data.
  std::vector<int64_t> samples(int64_t first, int64_t count) const;

  /// Without a table, the order is the data's.
  std::optional<Scratch> table;
};

/// One output of all batches so far.
struct StoredOutput {
  DType dtype = DType::f32;
  Scratch bytes;
  /// For each batch, this has its samples, its rows, and the output's rank and shape.
  Scratch batches;
};

/// Keeps the outputs of batches on a disk, and joins each over all samples, in the data's order.
///
/// An output "y" whose length differs between samples holds them end to end, and "y.lengths" has
/// the length of each. If they differ along another axis than their first, they are flattened, and
/// "y.shapes" has the shape of each.
class JoinedOutputs {
 public:
  /// Adds the outputs for the next `samples`. The model's `rows` include any that fill the batch.
  void add(const Tensors& outputs, int64_t samples, int64_t rows);
  /// Returns tensors of which the large ones are views of files.
  Tensors join(const RunOrder& order, const Model& model) &&;

 private:
  std::map<std::string, StoredOutput> outputs_;
  int64_t samples_ = 0;
};

}  // namespace taut::cli
