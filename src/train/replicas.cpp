#include "train/replicas.hpp"

#include <algorithm>
#include <unordered_map>

#include "ir/names.hpp"
#include "ops/checks.hpp"
#include "ops/constant.hpp"
#include "ops/elementwise.hpp"
#include "ops/losses.hpp"
#include "ops/narrow_map.hpp"
#include "ops/rules.hpp"
#include "ops/shape.hpp"
#include "train/gate.hpp"

namespace taut {
namespace {

Value flat(Value x) { return reshape(x, {x.size()}); }

/// Returns the number of elements of which a weight's shards are multiples, so that no block of
/// 8-bit state lies on two ranks.
int64_t unit_of(const UpdatePlan& plan, Value weight) {
  if (!has_blocks(plan, weight.type())) return 1;
  return weight.rank() > 1 ? row_length(weight.shape()) : narrow_block;
}

/// Returns how many of a weight's elements each rank's shard holds. The last shards may be short or
/// empty.
int64_t run_of(const UpdatePlan& plan, const TrainedWeight& whole) {
  return round_up(ceil_div(whole.weight.size(), std::ssize(whole.holders)),
                  unit_of(plan, whole.weight));
}

}  // namespace

Value samples_of(Graph& graph) {
  const auto known = std::ranges::find(graph.inputs(), sample_count, &Value::name);
  return known != graph.inputs().end() ? *known
                                       : graph.add_input(sample_count, TensorType{DType::f64, {}});
}

Replicas::Replicas(Graph& graph, const RankLayout& team, Value token, Weighting weighting,
                   const std::vector<Merge>& merges, bool is_training)
    : graph_(graph),
      team_(team),
      collectives_(team.rank, token ? token : cast(samples_of(graph), DType::i64)) {
  const OriginScope scope(graph, "the ranks");
  const auto in_f64 = [&](size_t output) { return cast(graph.outputs[output].value, DType::f64); };
  const Value samples = samples_of(graph), counts = minimum(samples, 1);
  const Value weight = weighting == Weighting::by_its_weight ? times(in_f64(1), counts)
                       : weighting == Weighting::by_samples  ? samples
                                                             : counts;
  Values numbers = {samples, weight, times(in_f64(0), weight)};
  for (size_t i = 1; i < merges.size(); ++i) {
    if (merges[i] == Merge::total) numbers.push_back(times(in_f64(i), counts));
  }

  Values checks = checks_in(graph);
  if (is_training) checks.push_back(check_finite(numbers[2], "the loss"));
  const Value verdict = collectives_.verdict(checks);
  if (is_training) graph.gates = {verdict};

  // The last stage speaks for its pipeline.
  const Value totals =
      collectives_.sum({stack(numbers) * (team.is_last_stage() ? 1.0 : 0.0), team.everyone()});
  const Value whole = weighting == Weighting::summed ? full_like(weight, 1) : pick(totals, 0, 1);
  share_ = mean_or_zero(weight, whole);
  int64_t next_total = 3;
  for (size_t i = 0; i < merges.size(); ++i) {
    Value& x = graph.outputs[i].value;
    const DType dtype = x.dtype();
    switch (merges[i]) {
      case Merge::value: break;
      case Merge::loss: x = mean_or_zero(pick(totals, 0, 2), whole); break;
      case Merge::total: x = pick(totals, 0, next_total++); break;
      case Merge::activation_gradient: x = weighted(x); break;
      case Merge::weight_gradient: x = collectives_.sum({weighted(x), team.everyone()});
    }
    x = cast(x, dtype);
  }
  average_statistics(mean_or_zero(samples, pick(totals, 0, 0)));
}

Value Replicas::weighted(Value gradient) const { return times(widen(gradient), share_); }

/// A stage contributes zeros for the statistics of the other stages.
void Replicas::average_statistics(Value share) {
  std::vector<CollectiveBuilder::Message> messages;
  for (const Update& update : graph_.updates)
    messages.push_back({times(widen(update.value), share), team_.everyone()});
  const Values means = collectives_.in_bulk(Collective::sum, messages);
  for (size_t i = 0; i < means.size(); ++i)
    graph_.updates[i].value = cast(means[i], graph_.updates[i].state.dtype());
}

UpdateReport Replicas::add_updates(const UpdatePlan& plan, std::vector<TrainedWeight> weights) {
  const OriginScope scope(graph_, "the ranks");
  std::ranges::stable_sort(weights, std::greater(), [&](const TrainedWeight& each) {
    const auto first = team_.first_reads.find(each.weight.name());
    return std::pair(first == team_.first_reads.end() ? 0 : first->second, each.weight.name());
  });
  const bool shards = team_.shards_optimizer;
  std::vector<CollectiveBuilder::Message> messages;
  for (TrainedWeight& each : weights) {
    if (each.holders.empty()) each.holders = team_.everyone();
    const int64_t count = std::ssize(each.holders), run = run_of(plan, each);
    const Value x = team_.replicas() > 1 ? weighted(each.gradient) : widen(each.gradient);
    messages.push_back(
        {shards ? reshape(fit_axis(flat(x), 0, count * run), {count, run}) : x, each.holders});
  }
  const Values sums =
      collectives_.in_bulk(shards ? Collective::scatter : Collective::sum, messages);
  for (size_t i = 0; i < sums.size(); ++i) {
    weights[i].gradient = cast(sums[i], weights[i].weight.dtype());
    weights[i].counts_in_norm = shards || team_.stages == 1 || weights[i].holders[0] == team_.rank;
  }

  const auto total = [&](const Values& numbers, const Ints& ranks) {
    Values own;
    for (const Value x : numbers) own.push_back(cast(x, DType::f64));
    const Value totals = collectives_.sum({stack(own), ranks});
    for (size_t i = 0; i < own.size(); ++i)
      own[i] = cast(pick(totals, 0, static_cast<int64_t>(i)), numbers[i].dtype());
    return own;
  };
  PartialSums partial;
  if (shards || team_.stages > 1)
    partial.of_all_weights = [&](const Values& x) { return total(x, team_.everyone()); };
  if (!shards) return add_optimizer(graph_, plan, weights, partial);

  partial.of_one_weight = total;
  const std::vector<TrainedWeight> wholes = weights;
  take_shards(plan, weights);
  UpdateReport report = add_optimizer(graph_, plan, weights, partial);
  join_shards(plan, wholes, weights);
  return report;
}

void Replicas::take_shards(const UpdatePlan& plan, std::vector<TrainedWeight>& weights) {
  for (TrainedWeight& each : weights) {
    const std::string name = each.weight.name();
    const int64_t place = std::ranges::find(each.holders, team_.rank) - each.holders.begin();
    const int64_t size = each.weight.size(), first = std::min(place * run_of(plan, each), size);
    const int64_t count = std::min(run_of(plan, each), size - first);
    const int64_t unit = unit_of(plan, each.weight);
    const Shape shape =
        unit > 1 && each.weight.rank() > 1 ? Shape{count / unit, unit} : Shape{count};
    shards_[name] = each.first = first;
    if (unit > 1)
      shards_[prefixed(prefix::scales, name)] =
          ceil_div(first, unit) * ceil_div(unit, narrow_block);
    each.whole = each.weight;
    each.gradient = reshape(slice_axis(each.gradient, 0, 0, count), shape);
    each.weight = reshape(slice_axis(flat(each.weight), 0, first, count), shape);
    each.weight.suggest_name(name);
  }
}

/// Turns each update of a shard into one of its whole weight.
void Replicas::join_shards(const UpdatePlan& plan, const std::vector<TrainedWeight>& wholes,
                           const std::vector<TrainedWeight>& shards) {
  std::unordered_map<Value, Update*> updates;
  for (Update& update : graph_.updates) updates[update.state] = &update;
  std::vector<CollectiveBuilder::Message> messages;
  for (size_t i = 0; i < shards.size(); ++i) {
    const Value shard = flat(widen(updates.at(shards[i].weight)->value));
    messages.push_back({fit_axis(shard, 0, run_of(plan, wholes[i])), wholes[i].holders});
  }
  const Values joined = collectives_.in_bulk(Collective::gather, messages);
  for (size_t i = 0; i < shards.size(); ++i) {
    const Value whole = wholes[i].weight, x = slice_axis(flat(joined[i]), 0, 0, whole.size());
    *updates.at(shards[i].weight) = {whole, cast(reshape(x, whole.shape()), whole.dtype())};
  }
}

}  // namespace taut
