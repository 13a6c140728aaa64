#include "passes/mask_terms.hpp"

#include <cmath>

#include "ir/lineage.hpp"
#include "ops/attention.hpp"
#include "ops/constant.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

/// Sums of masks have a few operands. This bounds the time and the recursion for other graphs.
constexpr int most_steps = 64;

bool is_made_from(Value x, bool (*test)(Value)) {
  return static_cast<bool>(first_producer(x, test, [](Value) { return true; }));
}

bool is_state(Value x) {
  return x.defined_by<Input>() && x.defined_by<Input>()->role != Role::data;
}

bool may_hide(Value x) {
  const Constant* own = x.defined_by<Constant>();
  if (!own) return x.defined_by<Input>() != nullptr;
  const Elements all(own->value);
  for (int64_t i = 0; i < x.size(); ++i) {
    if (std::abs(all.real(i)) >= -Attention::hiding_bias) return true;
  }
  return false;
}

bool is_table(const MaskOperands& mask) { return mask.bias && mask.bias.shape().end()[-2] > 1; }

Value plus(Value a, Value b) { return a && b ? a + b : a ? a : b; }

Value either(Value condition, Value a, Value b) {
  if (!a && !b) return {};
  return select(condition, a ? Term(a) : 0, b ? Term(b) : 0);
}

}  // namespace

Addends TermSplitter::split(Value total) {
  takes_tables_ = false;
  const Addends learnt = described(parts_of(total));
  if (!is_table(learnt.mask)) return learnt;
  takes_tables_ = true;
  if (const Parts parts = parts_of(total); parts.term && parts.mask) {
    if (const Addends all = described(parts); !is_table(all.mask)) return all;
  }
  takes_tables_ = false;
  return learnt;
}

bool TermSplitter::is_only_term(Value x) { return !parts_of(reshape(x, scores_)).mask; }

TermSplitter::Parts TermSplitter::parts_of(Value total) {
  scores_ = total.shape();
  steps_left_ = most_steps;
  const Parts parts = total.size() > 0 ? follow(total, {}) : Parts();
  return parts.term ? parts : Parts{.mask = total};
}

TermSplitter::Parts TermSplitter::follow(Value x, Views views) {
  if (const std::optional<double> number = uniform_value(x))
    return {.mask = *number == 0 ? Value() : full(x.graph(), {x.dtype(), {}}, *number)};
  for (; is_view(x.node().op); x = x.operand(0)) views.push_back(x);
  const Value thin = thin_view(x, views);
  const bool adds = applies(x, Function::add);
  if ((adds || applies(x, Function::select)) && --steps_left_ >= 0) {
    const Values& in = x.node().operands;
    const Parts a = follow(in.end()[-2], views), b = follow(in.back(), views);
    if (!a.term && !b.term) return {.mask = thin};
    if (adds) return sum(a, b);
    return choice(thin_view(in[0], views), a, b);
  }
  if (is_made_from(x, is_state) || (takes_tables_ && is_mild_table(x, thin)))
    return {.term = thin, .bare_term = thin};
  return {.mask = thin};
}

TermSplitter::Parts TermSplitter::sum(const Parts& a, const Parts& b) {
  if (!a.term && !a.mask) return b;
  if (!b.term && !b.mask) return a;
  const Value term = plus(a.term, b.term), mask = plus(a.mask, b.mask);
  return {term, mask, mask ? Value() : term};
}

TermSplitter::Parts TermSplitter::choice(Value condition, const Parts& a, const Parts& b) {
  Parts parts = {either(condition, a.term, b.term), either(condition, a.mask, b.mask)};
  const Parts &kept = a.term ? a : b, &other = a.term ? b : a;
  const double filler = !other.term && other.mask ? uniform_value(other.mask).value_or(0) : 0;
  if (filler <= Attention::hiding_bias) parts.bare_term = kept.bare_term;
  // Under -inf a term has neither an effect nor a gradient, even if all of its row is hidden.
  if (filler == -INFINITY) parts.term = kept.term;
  return parts;
}

Addends TermSplitter::described(const Parts& parts) {
  Addends addends;
  if (parts.mask)
    addends.mask =
        reader_.describe(broadcast_to(parts.mask, scores_), static_cast<bool>(parts.term));
  if (!parts.term) return addends;
  const Value term = parts.bare_term ? parts.bare_term : parts.term;
  addends.term = broadcast_to(term, with_size(term.shape(), term.rank() - 1, scores_.back()));
  addends.hides_term = term != parts.term;
  return addends;
}

bool TermSplitter::is_mild_table(Value x, Value thin) {
  if (!is_mild_.contains(x)) is_mild_[x] = !is_made_from(x, may_hide);
  return is_mild_[x] && is_table(reader_.describe(broadcast_to(thin, scores_)));
}

}  // namespace taut
