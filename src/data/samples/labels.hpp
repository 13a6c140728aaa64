#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "data/rows/row.hpp"
#include "data/rows/spelling.hpp"
#include "taut/scratch.hpp"

namespace taut {

constexpr size_t max_classes = 10'000;
constexpr size_t max_label_bytes = 256;

/// The labels of all rows. Only after the last is it known whether they name classes or are values.
class Labels {
 public:
  void add(const Cell& cell, const Row& row, const std::string& path, NumberReader& numbers);

  /// Whether most of them are numbers, and some of those have fractions or are neither 0 nor 1.
  bool has_fractions() const { return is_mostly_numbers() && has_fraction_; }
  bool has_other_numbers_than_bits() const { return is_mostly_numbers() && has_other_number_; }

  /// Returns each different label. Numbers are sorted by their values and come before names.
  std::vector<std::string> names() const;
  /// Returns the number of classes that they need as indices, if all are whole numbers from 0 on.
  std::optional<int64_t> index_range() const;
  /// Whether each is one of `classes`. Letter case counts only where it tells two classes apart.
  bool are_among(const std::vector<std::string>& classes) const;

  /// Returns each row's index among `classes`. A label that is none of them is an InputError, with
  /// its file and line and with the `hint`.
  Tensor indices(const std::vector<std::string>& classes, DType dtype, std::string_view hint) const;
  /// Returns each row's number as f32, or throws an InputError for the first that has none.
  Tensor values() &&;

 private:
  struct Entry {
    /// Entries are numbered in the order in which they first occur.
    int64_t number;
    std::optional<double> value;
    std::string first_line;
  };

  bool is_mostly_numbers() const { return 2 * number_count_ > count_; }
  void require_few() const;
  /// Returns each entry's index among `classes`, or -1.
  std::vector<int64_t> match(const std::vector<std::string>& classes) const;

  std::map<std::string, Entry> entries_;
  /// These have each row's entry and each row's value.
  Scratch row_entries_, row_values_;
  int64_t count_ = 0, number_count_ = 0;
  bool has_fraction_ = false, has_other_number_ = false, has_too_many_ = false;
  /// The complaint about the first label that is no number, if there is one.
  std::string first_word_;
};

}  // namespace taut
