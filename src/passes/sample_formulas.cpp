#include "passes/sample_formulas.hpp"

#include <algorithm>

#include "base/strides.hpp"
#include "ir/search.hpp"
#include "ops/checks.hpp"
#include "ops/constant.hpp"
#include "ops/cumulative.hpp"
#include "ops/custom.hpp"
#include "ops/diagnostics.hpp"
#include "ops/indexing.hpp"
#include "ops/markers.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

/// A custom op may draw numbers or keep state, and the gradient at a marker may be asked for.
bool must_always_run(const Op& op) {
  const auto* marker = op.as<Marker>();
  return op.as<CustomCall>() || op.as<Print>() || (marker && !marker->stops_gradient);
}

/// Returns how many elements in a row belong to one sample.
int64_t run_in_elements(const Shape& shape, Cut cut) {
  return cut.run * row_major_strides(shape)[cut.axis];
}

/// An exporter writes `mask[sample, position]` as a gather of constant rows from the flat batch.
/// Returns those rows, counted from the start of their own sample, if none lies in another.
std::optional<Tensor> rows_within_samples(Value y, Cut cut, int64_t count) {
  const auto* gather = y.defined_by<Gather>();
  const auto* indices = gather ? y.operand(1).defined_by<Constant>() : nullptr;
  if (!indices || gather->axis != 0 || cut.axis == whole || cut.axis >= y.operand(1).rank() ||
      y.operand(0).shape()[0] % count != 0)
    return std::nullopt;
  const int64_t each = y.operand(0).shape()[0] / count;
  const int64_t run = run_in_elements(indices->value.shape(), cut);
  Ints rows = to_ints(indices->value);
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    rows[i] -= i / run % count * each;
    if (rows[i] < 0 || rows[i] >= each) return std::nullopt;
  }
  return Tensor(indices->value.shape(), rows);
}

}  // namespace

int64_t FormulaTable::number_of(const Op& op, Ints details, const std::string& input) {
  const auto [entry, is_new] = numbers_[op].try_emplace({std::move(details), input}, count_);
  count_ += is_new;
  return entry->second;
}

SampleFormulas::SampleFormulas(int64_t count, std::function<Source(Value)> source_of,
                               FormulaTable& table)
    : count_(count), source_of_(std::move(source_of)), table_(table) {}

SampleFormulas::Formula SampleFormulas::of(Value wanted) {
  if (wanted.rank() == 0 || wanted.size() == 0 || wanted.shape()[0] % count_ != 0)
    return std::nullopt;
  // A batch of one sample is its own formula.
  const Cut by_sample = count_ == 1 ? Cut() : Cut{0, wanted.shape()[0] / count_};
  // The stack is explicit, since a graph may be very deep.
  std::vector<std::pair<Value, Cut>> open = {{wanted, by_sample}};
  while (!open.empty()) {
    const auto [x, cut] = open.back();
    const size_t depth = open.size();
    if (known_.contains(key_of(x, cut))) {
      open.pop_back();
      continue;
    }
    const std::optional<Tensor> rows = rows_within_samples(x, cut, count_);
    const std::optional<Cuts> cuts =
        rows ? Cuts{{0, x.operand(0).shape()[0] / count_}} : cuts_for(x, cut);
    std::vector<Formula> operands;
    for (const Cut each : cuts.value_or(Cuts())) {
      const Value operand = x.operand(operands.size());
      const auto found = known_.find(key_of(operand, each));
      if (found == known_.end()) open.emplace_back(operand, each);
      operands.push_back(found == known_.end() ? std::nullopt : found->second);
    }
    if (open.size() > depth) continue;
    if (rows) operands.push_back(of_constant(*rows, cut));
    known_[key_of(x, cut)] = cuts ? of_op(x, cut, operands) : of_leaf(x, cut);
  }
  return known_.at(key_of(wanted, by_sample));
}

std::optional<Cuts> SampleFormulas::cuts_for(Value y, Cut cut) const {
  const Node& node = y.node();
  if (node.operands.empty() || any_within(node.op, must_always_run)) return std::nullopt;
  if (cut.axis == whole) return Cuts(node.operands.size());
  const auto* cumulative = node.op.as<Cumulative>();
  if (node.op.as<CheckIndex>() || (cumulative && cumulative->axis != cut.axis)) return Cuts{cut};
  return operand_cuts(y, cut, count_);
}

Shape SampleFormulas::shape_for_one(Value x, Cut cut) const {
  return cut.axis == whole ? x.shape() : sliced_shape(x, cut, count_);
}

SampleFormulas::Formula SampleFormulas::of_leaf(Value x, Cut cut) {
  if (const auto* constant = x.defined_by<Constant>()) return of_constant(constant->value, cut);
  if (!x.defined_by<Input>()) return std::nullopt;
  const Source source = source_of_(x);
  const bool is_own_sample =
      count_ == 1 || (cut.axis == 0 && x.shape()[0] == count_ && cut.run == 1);
  if (source == Source::samples ? !is_own_sample : source == Source::changing || cut.axis != whole)
    return std::nullopt;
  return table_.number_of(x.node().op, shape_for_one(x, cut), x.name());
}

/// A constant that differs along the batch would make a result depend on the sample's place.
SampleFormulas::Formula SampleFormulas::of_constant(const Tensor& x, Cut cut) {
  if (cut.axis == whole) return table_.number_of(Op(Constant{x}), {});
  Tensor first(x.dtype(), with_size(x.shape(), cut.axis, x.shape()[cut.axis] / count_));
  const std::string_view bytes = bytes_of(x);
  const int64_t run = run_in_elements(x.shape(), cut) * size_of(x.dtype());
  for (int64_t at = 0; at < std::ssize(bytes); at += run * count_) {
    const std::string_view own = bytes.substr(at, run);
    for (int64_t sample = 1; sample < count_; ++sample) {
      if (bytes.substr(at + sample * run, run) != own) return std::nullopt;
    }
    own.copy(static_cast<char*>(first.mutable_data()) + at / count_, run);
  }
  return of_constant(first, Cut());
}

SampleFormulas::Formula SampleFormulas::of_op(Value y, Cut cut,
                                              const std::vector<Formula>& operands) {
  const Shape shape = shape_for_one(y, cut);
  Ints details = joined({y.index(), y.rank()}, shape);
  for (const Formula& operand : operands) {
    if (!operand) return std::nullopt;
    details.push_back(*operand);
  }
  // For a single sample the import leaves out a view that changes nothing.
  if (y.defined_by<Reshape>() || y.defined_by<Broadcast>()) {
    if (shape == shape_for_one(y.operand(0), cuts_for(y, cut)->front())) return operands[0];
  }
  return table_.number_of(with_shape(y.node().op, shape), std::move(details));
}

}  // namespace taut
