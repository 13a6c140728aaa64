#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "ir/graph.hpp"
#include "passes/cuts.hpp"

// A proof that a sample's part of a value depends on nothing but that sample.
//
// A value's *formula* is the expression that would compute it for a batch of one sample. There is
// one only if each op on the way keeps the samples apart, and treats them all alike. Equal formulas
// get equal numbers, also in graphs for different batch sizes, so a comparison of two numbers shows
// whether the batch size matters.

namespace taut {

/// What an input of a graph holds.
enum class Source : uint8_t {
  /// The samples lie along its axis 0.
  samples,
  /// It is the same in each run, as a frozen weight is.
  unchanging,
  changing,
};

/// Numbers the formulas of any number of graphs.
class FormulaTable {
 public:
  int64_t number_of(const Op& op, Ints details, const std::string& input = "");

 private:
  std::unordered_map<Op, std::map<std::pair<Ints, std::string>, int64_t>> numbers_;
  int64_t count_ = 0;
};

class SampleFormulas {
 public:
  using Formula = std::optional<int64_t>;

  /// It serves one graph, which takes `count` samples and must not change meanwhile.
  SampleFormulas(int64_t count, std::function<Source(Value input)> source_of, FormulaTable& table);

  /// Returns the formula of a value, if each sample has an equal run of the entries along its axis
  /// 0.
  Formula of(Value wanted);

 private:
  using Key = std::tuple<size_t, int, int, int64_t>;
  static Key key_of(Value x, Cut cut) { return {x.node().position, x.index(), cut.axis, cut.run}; }

  Formula of_leaf(Value x, Cut cut);
  Formula of_op(Value y, Cut cut, const std::vector<Formula>& operands);
  Formula of_constant(const Tensor& x, Cut cut);
  std::optional<Cuts> cuts_for(Value y, Cut cut) const;
  Shape shape_for_one(Value x, Cut cut) const;

  int64_t count_;
  std::function<Source(Value)> source_of_;
  FormulaTable& table_;
  /// A cut of `whole` stands for a value that all samples share.
  std::map<Key, Formula> known_;
};

}  // namespace taut
