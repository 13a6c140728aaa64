#pragma once

#include "passes/mask_reader.hpp"

namespace taut {

/// What is added to attention's scores, in the form of Attention's operands. Any may be null.
struct Addends {
  MaskOperands mask;
  /// It has the rank of the scores, and is not broadcast.
  Value term;
  bool hides_term = false;
};

/// Takes apart what a model adds to its scores. The term gets whatever depends on weights, so that
/// the mask needs no gradient and can be described. It also gets constant tables that hide nothing,
/// such as ALiBi's, if the mask would otherwise be a table.
///
/// It follows sums, selects and views. Like its MaskReader, it serves one rewrite.
class TermSplitter {
 public:
  explicit TermSplitter(MaskReader& reader) : reader_(reader) {}

  /// `total` has the shape of the scores.
  Addends split(Value total);
  /// Whether all of x, which is a part of the last total, went into the term.
  bool is_only_term(Value x);

 private:
  /// The term and the mask add up to the value. Each broadcasts to the scores, and null means 0.
  struct Parts {
    Value term, mask;
    /// If it is set, the term equals it wherever the mask does not hide, and is 0 elsewhere.
    Value bare_term;
  };

  Parts parts_of(Value total);
  Parts follow(Value x, Views views);
  static Parts sum(const Parts& a, const Parts& b);
  static Parts choice(Value condition, const Parts& a, const Parts& b);
  Addends described(const Parts& parts);
  bool is_mild_table(Value x, Value thin);

  MaskReader& reader_;
  /// Says for each value that was asked about whether it is made of constants that hide nothing.
  std::unordered_map<Value, bool> is_mild_;
  Shape scores_;
  bool takes_tables_ = false;
  int steps_left_ = 0;
};

}  // namespace taut
