#include "train/accumulation.hpp"

#include <algorithm>
#include <unordered_map>

#include "ir/names.hpp"
#include "ir/rewrite.hpp"
#include "ir/search.hpp"
#include "ops/constant.hpp"
#include "ops/control_flow.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/losses.hpp"
#include "ops/random.hpp"
#include "ops/shape.hpp"
#include "train/sparse_sums.hpp"

namespace taut {
namespace {

TensorType stacked(const TensorType& type, int64_t count) {
  return {type.dtype, with_axis(type.shape, 0, count)};
}

/// Returns the shape of `count` such tensors joined along axis 0.
Shape unstacked(Shape shape, int64_t count) {
  if (shape.empty()) return {count};
  shape[0] *= count;
  return shape;
}

/// Builds the loop. Its carried values are the sum of the weights, then one for each output, then
/// the running statistics.
class MicroBatchLoop {
 public:
  MicroBatchLoop(const Graph& micro, const MicroBatches& batches, Accumulation how,
                 const std::vector<Merge>& merges)
      : micro_(micro),
        batches_(batches),
        how_(batches.are_slices ? Accumulation::sum : how),
        merges_(merges),
        is_affected_(dependents_of(
            micro, [&](Value input) { return batches.inputs.contains(input.name()); })) {
    body_.name = "micro_batch";
    whole_.describe_next("the micro-batches");
    body_.origin = whole_.origin;
  }

  Graph build(Value weight) && {
    for (const Value input : micro_.inputs()) {
      if (is_index(input)) continue;
      Input op = *input.defined_by<Input>();
      if (is_cut(input)) op.type.shape = unstacked(op.type.shape, batches_.count);
      outer_[input] = whole_.add_input(input.name(), op);
    }
    trip_ = pass_in(index_constant(whole_, batches_.count));
    Values next = {pass_in(true_constant(whole_))};
    const Value weight_so_far = pass_in(full(whole_, weight.type(), 0));
    Values so_far;
    for (size_t i = 0; i < merges_.size(); ++i) {
      const TensorType& type = micro_.outputs[i].value.type();
      so_far.push_back(
          pass_in(full(whole_, is_stacked(i) ? stacked(type, batches_.count) : type, 0)));
    }

    const Values results = run_micro_batch(weight);
    next.push_back(weight_so_far + results[0]);
    for (size_t i = 0; i < merges_.size(); ++i) {
      next.push_back(merge(i, so_far[i], results[1 + i], results[0], next[1]));
    }
    next.insert(next.end(), results.begin() + 1 + std::ssize(merges_), results.end());
    for (const Value x : next) body_.outputs.push_back({"", x});
    sparse_.finish(body_);
    finish(emit_all(Loop{std::make_shared<const Graph>(std::move(body_))}, operands_));
    return std::move(whole_);
  }

 private:
  bool is_cut(Value input) const { return batches_.inputs.contains(input.name()); }

  bool is_index(Value input) const { return batches_.are_slices && input.name() == slice_index; }

  bool is_stacked(size_t i) const {
    const bool is_affected = is_affected_[micro_.outputs[i].value.node().position];
    return merges_[i] == Merge::activation_gradient || (merges_[i] == Merge::value && is_affected);
  }

  Value pass_in(Value operand, const std::string& name = "") {
    operands_.push_back(operand);
    return body_.add_input(name, operand.type());
  }

  /// Returns the micro-batch's weight, its outputs and its new statistics.
  Values run_micro_batch(Value weight) {
    Values wanted = joined({{weight}, micro_.output_values()});
    std::unordered_map<Value, Value> statistics;
    for (const auto& [state, value] : micro_.updates) {
      statistics[state] = pass_in(outer_.at(state), state.name());
      wanted.push_back(value);
    }

    Values arguments;
    for (const Value input : micro_.inputs()) {
      Value x = is_index(input)              ? trip_
                : statistics.contains(input) ? statistics.at(input)
                                             : pass_in(outer_.at(input), input.name());
      if (is_cut(input))
        x = gather(reshape(x, stacked(input.type(), batches_.count).shape), trip_, 0);
      if (input.name() == prefix::random_seed && !batches_.are_slices) x = mix_key(x, trip_);
      arguments.push_back(x);
    }
    return inline_region(body_, extract(micro_, micro_.inputs(), wanted), arguments);
  }

  Value merge(size_t i, Value so_far, Value x, Value weight, Value weight_so_far) {
    if (merges_[i] == Merge::value) return is_stacked(i) ? emit(SetRow{}, so_far, trip_, x) : x;
    const bool is_plain_sum = merges_[i] == Merge::total || how_ == Accumulation::sum;
    const auto like_x = [&](Value factor) { return cast(factor, x.dtype()); };
    // An unguarded mean over nothing is NaN, and must count for nothing.
    const auto guarded = [&] { return select(equal(weight, 0), 0, x); };
    if (is_stacked(i))
      return emit(SetRow{}, so_far, trip_, is_plain_sum ? x : guarded() * like_x(weight));

    const bool is_running = !is_plain_sum && how_ != Accumulation::mean,
               is_gradient = merges_[i] == Merge::weight_gradient;
    const Value factor = like_x(is_plain_sum ? full_like(weight, 1)
                                : is_running ? mean_or_zero(weight, weight_so_far)
                                             : weight);
    // A gradient that is also fetched is whole anyway.
    const bool is_sparse =
        is_gradient && SparseSums::suits(x) &&
        std::ranges::count(micro_.outputs, micro_.outputs[i].value, &Output::value) == 1;
    const Value next =
        is_sparse      ? sparse_.add(is_running ? so_far * (1 - factor) : so_far, x, factor)
        : is_plain_sum ? so_far + x
                       : so_far + (is_running ? guarded() - so_far : guarded()) * factor;
    if (is_gradient) next.suggest_name(prefixed(prefix::accumulator, micro_.outputs[i].name));
    return next;
  }

  void finish(const Values& results) {
    const Value share = mean_or_zero(full_like(results[0], 1), results[0]);
    for (size_t i = 0; i < merges_.size(); ++i) {
      const auto& [name, micro] = micro_.outputs[i];
      Value x = results[1 + i];
      const bool is_weighted = merges_[i] != Merge::value && merges_[i] != Merge::total;
      if (is_weighted && how_ != Accumulation::sum &&
          (how_ == Accumulation::mean || is_stacked(i))) {
        x = x * cast(share, x.dtype());
      }
      if (is_stacked(i)) x = reshape(x, unstacked(micro.shape(), batches_.count));
      whole_.outputs.push_back({name, x});
    }
    for (size_t i = 0; i < micro_.updates.size(); ++i) {
      whole_.updates.push_back(
          {outer_.at(micro_.updates[i].state), results[1 + merges_.size() + i]});
    }
    whole_.origin = nullptr;
    whole_.accumulates = true;
  }

  const Graph& micro_;
  const MicroBatches& batches_;
  Accumulation how_;
  const std::vector<Merge>& merges_;
  std::vector<bool> is_affected_;
  Graph whole_, body_;
  /// Maps an input of the micro-batch's graph to the input of the whole graph.
  std::unordered_map<Value, Value> outer_;
  Values operands_;
  Value trip_;
  SparseSums sparse_;
};

}  // namespace

Value times(Value x, Value share) {
  const Value factor = cast(share, x.dtype());
  return select(equal(factor, 0), 0, x * factor);
}

void repeat_over(Graph& graph, const MicroBatches& batches, Accumulation how, Value weight,
                 const std::vector<Merge>& merges) {
  graph = MicroBatchLoop(graph, batches, how, merges).build(weight);
}

}  // namespace taut
