#include <cmath>

#include "ir/rewrite.hpp"
#include "ops/attention.hpp"
#include "ops/constant.hpp"
#include "ops/matmul.hpp"
#include "ops/random.hpp"
#include "passes/passes.hpp"
#include "passes/patterns.hpp"

namespace taut {
namespace {

/// Walks back from the product with the values. Nothing else may read what it passes.
class Match {
 public:
  Match(Value y, const UseCounts& readers) : readers_(readers), y_(y) {}

  Value fused(int64_t min_queries) && {
    if (!go_to(y_.operand(0)) || !pass_dropout()) return {};
    const Softmax* softmax = at_.defined_by<Softmax>();
    if (!softmax || softmax->axis != at_.rank() - 1 || !go_to(at_.operand(0))) return {};
    while (!is_scaled_product(at_)) {
      if (!pass_mask()) return {};
    }
    for (Value scaled; (scaled = without_factor(at_, scale_)) != at_;) {
      if (!go_to(scaled)) return {};
    }
    if (at_.shape() != y_.operand(0).shape() || at_.shape().end()[-2] < min_queries) return {};

    Values operands = {without_factor(at_.operand(0), scale_),
                       transpose_matrices(without_factor(at_.operand(1), scale_)), y_.operand(1)};
    if (!std::isnormal(static_cast<float>(scale_))) return {};
    if (!masks_.empty()) operands.push_back(bias());
    operands.insert(operands.end(), dropout_.begin(), dropout_.end());
    if (!dropout_.empty()) operands.back() = reshape(operands.back(), {});
    return emit_all(
        Attention{scale_, static_cast<int>(softmax->guard), !masks_.empty(), !dropout_.empty()},
        operands)[0];
  }

 private:
  /// A term to add, or a condition that hides a score where it equals `hides`.
  struct Mask {
    Value value;
    bool hides = false;
  };

  bool go_to(Value x) {
    while (readers_.of(x) == 1 && only_regroups_rows(x)) x = x.operand(0);
    at_ = x;
    return readers_.of(x) == 1;
  }

  static bool is_scaled_product(Value x) {
    for (double unused = 1; !x.defined_by<MatMul>();) {
      const Value next = only_regroups_rows(x) ? x.operand(0) : without_factor(x, unused);
      if (next == x) return false;
      x = next;
    }
    return true;
  }

  bool pass_dropout() {
    if (!applies(at_, Function::select)) return true;
    const Value is_kept = at_.operand(0), gained = at_.operand(1);
    if (!is_kept.defined_by<Draw>() || uniform_value(at_.operand(2)) != 0 || !go_to(gained) ||
        !applies(at_, Function::mul)) {
      return false;
    }
    const Value gain = at_.operand(1);
    if (!gain.defined_by<Broadcast>() || gain.operand(0).size() != 1) return false;
    dropout_ = {is_kept.operand(0), is_kept.operand(1), gain.operand(0)};
    return go_to(at_.operand(0));
  }

  bool pass_mask() {
    const Value x = at_;
    if (applies(x, Function::add)) {
      const bool is_swapped = x.operand(0).defined_by<Broadcast>() ||
                              (is_scaled_product(x.operand(1)) && !is_scaled_product(x.operand(0)));
      masks_.push_back({x.operand(is_swapped ? 0 : 1)});
      return go_to(x.operand(is_swapped ? 1 : 0));
    }
    // A finite filler is no bias: in a row that it fills throughout, the scores get no gradient.
    for (const int side : {1, 2}) {
      if (!applies(x, Function::select) || uniform_value(x.operand(side)) != -INFINITY) continue;
      masks_.push_back({x.operand(0), side == 1});
      return go_to(x.operand(3 - side));
    }
    return false;
  }

  /// Simplifying then moves this work in front of the masks' broadcasts.
  Value bias() const {
    const Shape& shape = masks_.back().value.shape();
    Value total = full(y_.graph(), {y_.dtype(), shape}, 0);
    for (auto mask = masks_.rbegin(); mask != masks_.rend(); ++mask) {
      const Value x = reshape(mask->value, shape);
      total = x.dtype() != DType::boolean ? total + x
              : mask->hides               ? select(x, -INFINITY, total)
                                          : select(x, total, -INFINITY);
    }
    return reshape(total, at_.shape());
  }

  const UseCounts& readers_;
  Value y_, at_;
  double scale_ = 1;
  std::vector<Mask> masks_;
  Values dropout_;
};

}  // namespace

bool fuse_attention(Graph& graph, int64_t min_queries) {
  if (!has_node<Softmax>(graph)) return false;
  const UseCounts readers(graph);
  const bool has_fused = rewrite<MatMul>(graph, [&](const MatMul&, Value y) {
    return y.dtype() == DType::f32 ? Match(y, readers).fused(min_queries) : Value();
  });
  if (!has_fused) return false;
  remove_dead_code(graph);
  simplify(graph);
  return merge_duplicates(graph);
}

}  // namespace taut
