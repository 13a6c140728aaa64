#pragma once

#include <string>
#include <vector>

#include "passes/rows/layout.hpp"
#include "passes/rows/sets.hpp"

namespace taut {

/// Some rows of a tensor.
struct Rows {
  RowLayout layout;
  int set = RowSet::all;

  bool is_whole() const { return set == RowSet::all; }
};

/// What all readers of a node need of it, and what it needs in turn.
struct Demand {
  enum class Method : uint8_t {
    /// The node stays as it is, on whole operands.
    whole,
    /// It computes its `rows` from the same rows of its operands, if it is packed.
    by_row,
    /// It computes its `rows` from other rows of the first operand.
    pick,
    /// Its queries are `rows`, and its keys and values another set.
    attend,
    /// It is whole, but a mask of zeros removes the rows that it does not need of its operands.
    mask,
  };

  Rows rows;
  Method method = Method::whole;
  /// What it needs of each operand. This is empty if it needs all of them whole.
  std::vector<Rows> needs;
  /// Whether the packed form runs. That starts where there is a product to gain from it.
  bool is_packed = false;
  /// This is set for the method `attend`.
  KeyMask mask;
};

/// Proves which rows of each value can reach an output, an update or a gate.
struct Demands {
  /// With `reads_data`, the sets may depend on the graph's data. Otherwise they are constant.
  ///
  /// Expects: no dead code, which would count as a reader.
  Demands(const Graph& graph, bool reads_data);

  /// Returns the sets whose rows packed nodes compute or read, ascending.
  std::vector<int> packed_sets() const;

  RowSets sets;
  /// The nodes' demands, by position.
  std::vector<Demand> nodes;
  /// The operations of the graph's products, and of those among them that stay whole.
  double work = 0, whole_work = 0;
  /// For each set, the operations that one packed row takes.
  std::vector<double> work_per_row;
  /// What needs the positions that the last attention's mask hides, or nothing.
  std::string kept_by;
};

/// Returns the floating-point operations of all products, convolutions and attention.
double product_work(const Graph& graph);

}  // namespace taut
