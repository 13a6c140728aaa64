#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/rows/row.hpp"
#include "data/rows/spelling.hpp"
#include "taut/samples.hpp"
#include "taut/scratch.hpp"

namespace taut {

/// Gathers columns of numbers as the one input of a model.
class Features {
 public:
  /// If the format has no columns yet, it gets those of the first row, but for the label's.
  Features(const std::vector<TensorInfo>& inputs, ReadOptions::Use use, SampleFormat& format);

  void add(const Row& row, NumberReader& numbers);
  Tensors arrays() &&;

 private:
  void choose_columns(const Row& first);

  TensorInfo input_;
  ReadOptions::Use use_;
  SampleFormat& format_;
  /// The shape of one sample.
  Shape shape_;
  /// Where each column was in the last row, which spares a search among thousands of names.
  std::vector<size_t> places_;
  Scratch values_;
  int64_t count_ = 0;
};

}  // namespace taut
