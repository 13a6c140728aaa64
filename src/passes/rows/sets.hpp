#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ir/graph.hpp"

namespace taut {

/// What the host knows of the keys that an attention's queries may see.
struct KeyMask {
  /// The attention's leading axes, whose entries are dealt to the samples in equal runs.
  Shape heads;
  int64_t samples = 1, queries = 0, keys = 0;
  /// Whether a row's number is position * samples + sample, and not sample * length + position.
  bool is_time_major = false;
  /// These are broadcast to Attention's operands of the same names, or are null.
  Value bias, spans, fill;
  /// The weights of which a learnt term is made. If one is huge, the term may hide keys too.
  std::vector<Value> term_weights;

  bool operator==(const KeyMask&) const = default;
};

/// Whether all numbers are so small that no term made of a few of them can hide a key.
bool is_moderate(const Tensor& values);

/// A set of rows, as a formula over the data and over earlier sets. It is never empty.
struct RowSet {
  enum class Kind : uint8_t {
    /// The rows of `from` at which `value` is, or is not, zero.
    zero,
    nonzero,
    /// The rows that the gather or the slice `value` takes for the rows of `from`.
    picked,
    /// The keys that the queries of `from` see.
    seen,
    /// The rows of `from`, the keys that they see, the keys that those see, and so on. All layers
    /// of self-attention thus share one set.
    reached,
    /// The rows of `from` and those of `other`.
    either,
  };
  /// As an operand, this stands for all rows.
  static constexpr int all = -1;

  Kind kind;
  /// The number of rows, in the set or not.
  int64_t rows = 0;
  int from = all, other = all;
  Value value;
  std::vector<KeyMask> masks;

  bool operator==(const RowSet&) const = default;
};

/// The sets of one graph, which are known by their indices.
class RowSets {
 public:
  /// Returns the index of an equal set if there is one. Data decides the set if it decides an
  /// operand, or if `reads_data`.
  int add(const RowSet& set, bool reads_data);
  int unite(int a, int b);
  /// Returns true only if that holds for every batch.
  bool contains(int a, int b) const;

  const RowSet& operator[](int set) const { return entries_[set].set; }
  int count() const { return static_cast<int>(entries_.size()); }
  bool reads_data(int set) const { return set != RowSet::all && entries_[set].reads_data; }
  /// Returns a bound on the size of the set.
  int64_t most(int set) const { return entries_[set].most; }

  /// Attention needs the rows of each sample together, so this has the set listed in that order.
  /// Returns false if another attention has asked for another order.
  bool order_for(int set, const KeyMask& mask);
  /// Returns how many samples take turns in the rows' numbers, or else 1.
  int64_t interleaved(int set) const { return entries_[set].interleaved.value_or(1); }

 private:
  struct Entry {
    RowSet set;
    bool reads_data = false;
    int64_t most = 0;
    std::optional<int64_t> interleaved;
  };

  std::vector<Entry> entries_;
};

/// If y takes entries along an axis but the last, returns how many leading axes make the rows of
/// its first operand, and of y itself.
std::optional<std::pair<int, int>> picking_axes(Value y);

/// Returns for each row of such a y the row of the first operand that it takes, as a vector.
Value picked_rows(Value y);

}  // namespace taut
