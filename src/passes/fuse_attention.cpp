#include <cmath>
#include <utility>

#include "ir/lineage.hpp"
#include "ir/rewrite.hpp"
#include "ops/attention.hpp"
#include "ops/constant.hpp"
#include "ops/matmul.hpp"
#include "ops/random.hpp"
#include "passes/mask_terms.hpp"
#include "passes/passes.hpp"
#include "passes/patterns.hpp"

namespace taut {
namespace {

/// Walks back from the product with the values. Nothing else may read what it passes.
class Match {
 public:
  Match(Value y, const UseCounts& readers, MaskReader& mask_reader, TermSplitter& splitter)
      : readers_(readers), mask_reader_(mask_reader), splitter_(splitter), y_(y) {}

  Value fused(int64_t min_queries, int64_t min_masked_queries) && {
    if (!go_to(y_.operand(0)) || !pass_dropout()) return {};
    const Softmax* softmax = at_.defined_by<Softmax>();
    if (!softmax || softmax->axis != at_.rank() - 1 || !go_to(at_.operand(0))) return {};
    while (!is_scaled_product(at_)) {
      if (!pass_mask()) return {};
    }
    for (Value scaled; (scaled = without_factor(at_, scale_)) != at_;) {
      if (!go_to(scaled)) return {};
    }
    if (at_.shape() != y_.operand(0).shape() ||
        at_.shape().end()[-2] < (masks_.empty() ? min_queries : min_masked_queries))
      return {};

    Values operands = {without_factor(at_.operand(0), scale_),
                       transpose_matrices(without_factor(at_.operand(1), scale_)), y_.operand(1)};
    if (!std::isnormal(static_cast<float>(scale_))) return {};
    Attention op = {scale_, static_cast<int>(softmax->guard)};
    const Addends addends = masks_.empty() ? Addends() : splitter_.split(total_of(masks_));
    if (!add_mask(addends.mask, op, operands)) return {};
    op.has_dropout = !dropout_.empty();
    operands.insert(operands.end(), dropout_.begin(), dropout_.end());
    if (op.has_dropout) operands.back() = reshape(operands.back(), {});
    op.has_term = static_cast<bool>(addends.term);
    op.hides_term = addends.hides_term;
    if (op.has_term) operands.push_back(addends.term);
    return emit_all(op, operands)[0];
  }

 private:
  /// A term to add, or a condition that puts `filler` in a score's place where it equals `hides`.
  struct Mask {
    Value value;
    bool hides = false;
    std::optional<double> filler;

    bool has_finite_filler() const { return filler && std::isfinite(*filler); }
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
    if (!applies(x, Function::select)) return false;
    for (const int side : {1, 2}) {
      const std::optional<double> filler = uniform_value(x.operand(side));
      if (!filler || !(*filler < 0)) continue;
      masks_.push_back({x.operand(0), side == 1, filler});
      return go_to(x.operand(3 - side));
    }
    return false;
  }

  /// What these masks make of scores that are all 0.
  Value total_of(const std::vector<Mask>& masks) const {
    const Shape& shape = masks.back().value.shape();
    Value total = full(y_.graph(), {y_.dtype(), shape}, 0);
    for (auto mask = masks.rbegin(); mask != masks.rend(); ++mask) {
      const Value x = reshape(mask->value, shape);
      total = !mask->filler ? total + x
              : mask->hides ? select(x, *mask->filler, total)
                            : select(x, total, *mask->filler);
    }
    return reshape(total, at_.shape());
  }

  /// False if Attention cannot say which scores are replaced. That matters for a finite filler: in
  /// a row that is hidden throughout, replaced scores have weights but no gradient.
  bool add_mask(const MaskOperands& described, Attention& op, Values& operands) const {
    const auto [bias, spans, fill] = described;
    std::vector<Mask> replacing;
    for (const Mask& mask : masks_) {
      if (mask.has_finite_filler()) replacing.push_back({mask.value, mask.hides, -INFINITY});
    }
    if (!replacing.empty()) {
      const bool all_hide = std::ranges::all_of(masks_, [&](const Mask& mask) {
        return mask.filler ? *mask.filler <= Attention::hiding_bias
                           : splitter_.is_only_term(mask.value);
      });
      op.replaces = all_hide ? Attention::hidden : Attention::outside;
      if (!all_hide &&
          (!spans || mask_reader_.describe(total_of(replacing)) != MaskOperands{.spans = spans}))
        return false;
    }
    const Shape heads = part_of(at_.shape(), 0, at_.rank() - 2);
    const auto add = [&](Value x) {
      if (x) operands.push_back(broadcast_to(x, joined(heads, part_of(x.shape(), x.rank() - 2))));
      return static_cast<bool>(x);
    };
    op.has_bias = add(bias);
    op.has_spans = add(spans);
    op.has_fill = add(fill);
    return true;
  }

  const UseCounts& readers_;
  MaskReader& mask_reader_;
  TermSplitter& splitter_;
  Value y_, at_;
  double scale_ = 1;
  std::vector<Mask> masks_;
  Values dropout_;
};

/// Keys or values with each head once, if a Broadcast repeats each in turn. Otherwise x.
Value distinct_heads(Value x) {
  const Transpose* turn = x.defined_by<Transpose>();
  const Value stack = skip<Transpose>(x), all = skip<Reshape>(stack);
  if (!all.defined_by<Broadcast>() || x.rank() < 3 || x.size() == 0) return x;
  const int heads = turn ? static_cast<int>(turn->perm.end()[-3]) : x.rank() - 3;
  const Value source = all.operand(0);
  const Shape own = joined(Shape(all.rank() - source.rank(), 1), source.shape());

  // The repeats are the axes just before those of one head's elements.
  Shape once = all.shape(), shape = stack.shape();
  int axis = all.rank() - 1;
  int64_t inner = element_count(part_of(shape, heads + 1));
  for (; inner > 1 && inner % once[axis] == 0; --axis) inner /= once[axis];
  for (; inner == 1 && axis >= 0 && own[axis] == 1 && shape[heads] % once[axis] == 0; --axis)
    shape[heads] /= std::exchange(once[axis], 1);
  if (shape == stack.shape()) return x;
  const Value distinct = reshape(broadcast_to(source, once), shape);
  return turn ? transpose(distinct, turn->perm) : distinct;
}

Value with_shared_heads(const Attention& op, Value y) {
  Values operands = y.node().operands;
  for (const int index : {1, 2}) operands[index] = distinct_heads(operands[index]);
  const auto copies = [&](int index) { return group_size(y.shape(), operands[index].shape()); };
  return copies(1) > 1 && copies(1) == copies(2) ? emit_all(op, operands)[0] : Value();
}

}  // namespace

bool fuse_attention(Graph& graph, int64_t min_queries, int64_t min_masked_queries) {
  if (!has_node<Softmax>(graph)) return false;
  const UseCounts readers(graph);
  MaskReader mask_reader;
  TermSplitter splitter(mask_reader);
  const bool has_fused = rewrite<MatMul>(graph, [&](const MatMul&, Value y) {
    return y.dtype() == DType::f32
               ? Match(y, readers, mask_reader, splitter).fused(min_queries, min_masked_queries)
               : Value();
  });
  // A match that fails may also leave nodes behind.
  if (!has_fused) return true;
  remove_dead_code(graph);
  // The keys were transposed twice, which hides their repeats.
  simplify(graph);
  rewrite<Attention>(graph, with_shared_heads);
  remove_dead_code(graph);
  simplify(graph);
  return merge_duplicates(graph);
}

}  // namespace taut
