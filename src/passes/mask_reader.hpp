#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "ir/graph.hpp"
#include "ops/elementwise.hpp"

namespace taut {

/// Attention's operands of these names, or null. Their leading axes are still to be broadcast.
struct MaskOperands {
  Value bias, spans, fill;

  bool operator==(const MaskOperands&) const = default;
};

/// The views that lead from a value to a mask, the last one first.
using Views = std::vector<Value>;

/// Returns what these views, and those that make x, show of it. It leaves out their broadcasts as
/// far as it can, so the result only broadcasts to the last view.
Value thin_view(Value x, Views views);

/// Finds in the formula of a mask [..., queries, keys] that each query has a span of keys, inside
/// and outside which the mask depends on the key alone.
///
/// It follows the formula's elementwise ops and views back to vectors. A comparison of the keys'
/// positions with a number for each query makes a span, and any other op is applied to the inside
/// and the outside apart. So it computes no table. It searches one that is a constant, or that
/// other ops make of constants within the size that would be folded.
///
/// It adds nodes to the graph, some of them dead, and remembers them. So it serves one rewrite.
class MaskReader {
 public:
  /// A mask that has no such form is returned as the bias. Equal spans that are constant are one
  /// value. `has_term` says that something else is added too, which may hide all of a span.
  MaskOperands describe(Value mask, bool has_term = false);

 private:
  /// Each bound is f64[..., queries, 1], or null for the first key and for the end of all.
  struct Span {
    Value first, end;

    explicit operator bool() const { return first || end; }
    bool operator==(const Span&) const = default;
  };

  /// A table. Its values are thin: they have the size 1 along the keys or along the queries.
  struct Form {
    /// Without a span, this is all there is.
    Value inside;
    /// With a span, neither this nor `inside` varies along the queries.
    Value outside;
    Span span;
    /// Whether `inside` is a vector with an entry for each diagonal, from the lower left corner on.
    bool is_by_diagonal = false;
  };
  using MaybeForm = std::optional<Form>;

  MaybeForm read(Value x, Views views);
  MaybeForm read_new(Value x, const Views& views);
  MaybeForm read_table(const Tensor& table);
  MaybeForm of_thin(Value x);
  MaybeForm of_diagonals(Value x);

  MaybeForm combine(const Op& op, const std::vector<Form>& operands);
  MaybeForm combine_spans(const Op& op, const std::vector<Form>& operands);
  MaybeForm cross(Function function, Value a, Value b);

  Form make_form(Value inside, Value outside, Span span);
  Span intersection(Span a, Span b);
  std::optional<double> has_keys(Span span);
  Value first_of(Span span);
  Value end_of(Span span);

  Value apply(const Op& op, Values operands);
  Value apply(Function function, Value a, Value b);
  Value number(DType dtype, double value);
  Value folded(Value x);
  std::optional<Tensor> constant_value(Value x) const;

  struct Reading {
    std::vector<Op> views;
    MaybeForm form;
  };
  struct Application {
    Op op;
    Values operands;
    Value result;
  };
  std::unordered_map<Value, std::vector<Reading>> readings_;
  /// By their first operand. With `constants_`, this makes equal formulas one value.
  std::unordered_map<Value, std::vector<Application>> applications_;
  std::unordered_map<Op, Value> constants_;

  Value mask_;
  int64_t queries_ = 0, keys_ = 0;
  int steps_left_ = 0;
};

}  // namespace taut
