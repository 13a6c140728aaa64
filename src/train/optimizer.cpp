#include "train/optimizer.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "base/strides.hpp"
#include "ir/names.hpp"
#include "ops/constant.hpp"
#include "ops/elementwise.hpp"
#include "ops/narrow_map.hpp"
#include "ops/regions.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

using Source = Element::Source;

// The state of small weights, such as biases and norms, is a negligible share of all state.
constexpr int64_t least_narrow_size = 4096;
// Under shorter rows, the scales would take much of what 8 bits save.
constexpr int64_t least_block = 32;

bool is_narrowed(const UpdatePlan& plan, const TensorType& whole) {
  return plan.state != OptimizerState::f32 && whole.dtype == DType::f32 &&
         whole.size() >= least_narrow_size;
}

/// Some columns of a matrix, from `first` on.
struct Columns {
  Value value;
  int64_t first;
};

/// Returns the columns from `begin` to `end` of the matrix that the pieces make up.
Value join_columns(const std::vector<Columns>& pieces, int64_t begin, int64_t end) {
  Values found;
  for (const auto& [value, first] : pieces) {
    const int64_t from = std::max(begin, first), to = std::min(end, first + value.shape()[1]);
    if (from < to) found.push_back(slice_axis(value, 1, from - first, to - from));
  }
  return concat(found, 1);
}

/// A formula is traced once, for all the weights that share it.
struct Passes {
  Element::Pass update, norm, trust;
  std::vector<Source> targets;
};

class Updater {
 public:
  Updater(Graph& graph, const UpdatePlan& plan, const PartialSums& partial)
      : graph_(graph),
        plan_(plan),
        partial_(partial),
        table_(graph.add_input(
            factors_name,
            TensorType{DType::f64, {std::ssize(plan.cohorts), plan.factor_columns()}})) {}

  /// Takes one weight, which has several slices if it is serialized.
  void add(std::span<const TrainedWeight> slices) {
    Target& target = targets_.emplace_back(Target{slices[0].weight.name()});
    const UpdatePlan::Weight& choice = plan_.weights.at(target.name);
    for (const TrainedWeight& each : slices) {
      const Input* input = each.weight.defined_by<Input>();
      target.jobs.push_back({each, choice, &passes_for(choice, each.weight.dtype()),
                             input ? input->part : std::nullopt});
    }
    const Job& first = target.jobs[0];
    const TensorType whole = {first.weight.dtype(), first.part    ? first.part->whole
                                                    : first.whole ? first.whole.shape()
                                                                  : first.weight.shape()};
    for (const Source& source : first.passes->targets) {
      const auto* kind = std::get_if<std::string_view>(&source);
      if (kind)
        target.state[*kind] =
            state_type(plan_, target.name, prefixed(*kind, target.name), whole).dtype;
    }
    if (first.part && first.part->axis > 0 && !target.state.empty() && has_blocks(plan_, whole))
      cut_at_blocks(target);
    for (Job& job : target.jobs) add_state(target, job);
  }

  UpdateReport finish() {
    UpdateReport report;
    if (plan_.may_skip()) report = measure_gradients();
    for (Target& target : targets_) update(target);
    return report;
  }

 private:
  struct Job : TrainedWeight {
    UpdatePlan::Weight choice;
    const Passes* passes;
    std::optional<StatePart> part;
    std::map<Source, Value> values, scales;
  };

  struct Target {
    std::string name;
    std::vector<Job> jobs;
    std::map<std::string_view, DType> state;
    /// The weight's own slices, if the jobs are cut at other columns.
    std::vector<Columns> slices;
  };

  /// Moves each cut between columns back to the start of a block, which must be updated whole.
  static void cut_at_blocks(Target& target) {
    const OriginScope scope(target.jobs[0].weight.graph(),
                            fmt::format("the update of \"{}\"", target.name));
    const Shape whole = target.jobs[0].part->whole;
    std::vector<Columns> gradients;
    int64_t width = 0;
    for (const Job& job : target.jobs) {
      target.slices.push_back({job.weight, job.part->first});
      gradients.push_back({job.gradient, job.part->first});
      width += job.weight.shape()[1];
    }
    require<UnsupportedError>(whole.size() == 2 && width == whole[1],
                              "the optimizer_state \"int8\" does not work with these slices of "
                              "\"{}\"\n  hint: take \"bf16\", or do not serialize that weight.",
                              target.name);
    int64_t begin = 0;
    for (Job& job : std::exchange(target.jobs, {})) {
      int64_t end = job.part->first + job.weight.shape()[1];
      if (end < width) end -= end % narrow_block;
      if (end == begin) continue;
      job.weight = join_columns(target.slices, begin, end);
      job.gradient = join_columns(gradients, begin, end);
      job.part->first = std::exchange(begin, end);
      target.jobs.push_back(job);
    }
  }

  void add_state(const Target& target, Job& job) {
    job.values = {{Element::Tensor::weight, job.weight}, {Element::Tensor::gradient, job.gradient}};
    for (const Source& source : job.passes->targets) {
      const auto* kind = std::get_if<std::string_view>(&source);
      if (!kind) continue;
      const std::string name = prefixed(*kind, target.name);
      Input state = {{target.state.at(*kind), job.weight.shape()}, Role::optimizer_state, job.part};
      job.values[source] = graph_.add_input(name, state);
      if (!has_scales(state.type.dtype)) continue;
      state.type = scales_type(state.type.shape);
      if (state.part) state.part->whole = scales_type(state.part->whole).shape;
      if (state.part && state.part->axis > 0) state.part->first /= narrow_block;
      job.scales[source] = graph_.add_input(prefixed(prefix::scales, name), state);
    }
  }

  const Passes& passes_for(const UpdatePlan::Weight& choice, DType dtype) {
    const ClipPoint point = choice.clip_group < 0   ? ClipPoint::nowhere
                            : plan_.clips_as_popart ? ClipPoint::as_popart
                                                    : ClipPoint::gradient;
    Passes& passes = passes_[{choice.cohort, point, dtype}];
    if (passes.update.body) return passes;
    Element x(dtype, point);
    trace_update(plan_.cohorts[choice.cohort], x);
    return passes = {x.update(plan_.may_skip()), x.square_for_norm(), x.squares_for_trust(),
                     x.targets()};
  }

  Value table_entries(const Job& job, int64_t first, int64_t count) const {
    return slice(table_, {{static_cast<int64_t>(job.choice.cohort), first}, {1, 1}}, {1, count});
  }

  /// Returns a factor in the weight's type. Each cohort's are cast on their own, since the planner
  /// would put off a larger cast, and with it every update, until all gradients exist.
  Value factor(const Job& job, Factor which) {
    Value& row = rows_[{job.choice.cohort, job.weight.dtype()}];
    if (!row) row = cast(table_entries(job, 0, factor_count), job.weight.dtype());
    return reshape(slice_axis(row, 1, static_cast<int64_t>(which), 1), {});
  }

  Values operands_for(const Job& job, const Element::Pass& pass) {
    const Shape& shape = job.weight.shape();
    Values operands;
    for (const Source& source : pass.operands) {
      const auto* which = std::get_if<Factor>(&source);
      if (!which) {
        operands.push_back(broadcast_to(job.values.at(source), shape));
        continue;
      }
      Value& stretched = stretched_[{job.choice.cohort, *which, job.weight.dtype(), shape}];
      if (!stretched) stretched = broadcast_to(factor(job, *which), shape);
      operands.push_back(stretched);
    }
    return operands;
  }

  static bool reads_narrow(const Job& job, const Element::Pass& pass) {
    return std::ranges::any_of(pass.operands, [&](const Source& source) {
      return std::holds_alternative<std::string_view>(source) &&
             job.values.at(source).dtype() != job.weight.dtype();
    });
  }

  /// Returns the pass as a NarrowMap that sums, and appends the scales to `operands`.
  static NarrowMap narrow_map(const Job& job, const Element::Pass& pass, Values& operands) {
    for (const Source& source : pass.operands) {
      if (job.scales.contains(source)) operands.push_back(job.scales.at(source));
    }
    const Shape& whole = job.part ? job.part->whole : job.weight.shape();
    return {
        .body = pass.body,
        .first = job.part ? job.part->first * row_major_strides(whole)[job.part->axis] : job.first,
        .pitch = row_length(whole)};
  }

  Values sums_of(const Job& job, const Element::Pass& pass) {
    Values operands = operands_for(job, pass);
    if (!reads_narrow(job, pass)) return emit_all(MapSum{pass.body}, operands);
    const NarrowMap op = narrow_map(job, pass, operands);
    return emit_all(op, operands);
  }

  /// Returns the new value of each of the job's targets, and then of their scales.
  std::vector<Update> updates_of(const Job& job) {
    const Element::Pass& pass = job.passes->update;
    Values operands = operands_for(job, pass), old;
    for (const Source& target : job.passes->targets) old.push_back(job.values.at(target));
    Op op(Map{pass.body});
    if (reads_narrow(job, pass)) {
      NarrowMap narrow = narrow_map(job, pass, operands);
      for (const Source& target : job.passes->targets)
        narrow.replaces.push_back(std::ranges::find(pass.operands, target) - pass.operands.begin());
      old.insert(old.end(), operands.begin() + std::ssize(pass.operands), operands.end());
      operands.push_back(reshape(table_entries(job, factor_count, 1), {}));
      operands.push_back(plan_.may_skip() ? job.values.at(Measure::is_finite)
                                          : full(graph_, {DType::boolean, {}}, 1));
      op = Op(narrow);
    }
    std::vector<Update> updates;
    for (const Value y : graph_.add(op, operands).results()) updates.push_back({old[y.index()], y});
    return updates;
  }

  UpdateReport measure_gradients() {
    const DType dtype = targets_.empty() ? DType::f32 : targets_[0].jobs[0].weight.dtype();
    // The first is for the weights that are not clipped.
    Values squares(1 + plan_.max_norms.size(), full(graph_, {DType::f64, {}}, 0));
    for (const Target& target : targets_) {
      const OriginScope scope(graph_, fmt::format("the norm of \"{}\"", target.name));
      for (const Job& job : target.jobs) {
        Value& total = squares[1 + job.choice.clip_group];
        if (job.counts_in_norm) total = total + sums_of(job, job.passes->norm)[0];
      }
    }
    if (partial_.of_all_weights) squares = partial_.of_all_weights(squares);

    UpdateReport report;
    Values clip_roots;
    Value total = squares[0];
    for (size_t group = 0; group < plan_.max_norms.size(); ++group) {
      total = total + squares[1 + group];
      const Value norm = sqrt(squares[1 + group]);
      report.norms.push_back(cast(norm, dtype));
      report.norms.back().suggest_name(prefixed(prefix::global_norm, std::to_string(group)));
      const double most = plan_.max_norms[group];
      clip_roots.push_back(sqrt(minimum(1, most / (plan_.clips_as_popart ? norm : norm + 1e-6))));
    }
    report.is_finite = less(total, INFINITY);
    for (Target& target : targets_) {
      for (Job& job : target.jobs) {
        job.values[Measure::is_finite] = report.is_finite;
        if (job.choice.clip_group < 0) continue;
        job.values[Measure::clip_root] =
            cast(clip_roots[job.choice.clip_group], job.weight.dtype());
      }
    }
    return report;
  }

  /// The norm is taken over the whole weight.
  Value trust_ratio(const Target& target) {
    const std::span<const Job> slices = target.jobs;
    const Job& job = slices[0];
    Values squares = sums_of(job, job.passes->trust);
    for (const Job& slice : slices.subspan(1)) {
      const Values more = sums_of(slice, job.passes->trust);
      squares = {squares[0] + more[0], squares[1] + more[1]};
    }
    if (partial_.of_one_weight) squares = partial_.of_one_weight(squares, job.holders);
    squares[0].suggest_name(prefixed(prefix::weight_norm, target.name));
    squares[1].suggest_name(prefixed(prefix::update_norm, target.name));
    const Value own =
        minimum(sqrt(squares[0]), cast(factor(job, Factor::max_weight_norm), DType::f64));
    const Value step = sqrt(squares[1]);
    return cast(select(logical_or(equal(own, 0), equal(step, 0)), 1, own / step),
                job.weight.dtype());
  }

  void update(Target& target) {
    const OriginScope scope(graph_, fmt::format("the update of \"{}\"", target.name));
    const Value ratio = target.jobs[0].passes->trust.body ? trust_ratio(target) : Value();
    std::vector<Columns> updated;
    for (Job& job : target.jobs) {
      job.values[Measure::trust_ratio] = ratio;
      for (const Update& each : updates_of(job)) {
        const bool is_recut = each.state == job.weight && !target.slices.empty();
        is_recut ? updated.push_back({each.value, job.part->first})
                 : graph_.updates.push_back(each);
      }
    }
    for (const auto& [slice, first] : target.slices)
      graph_.updates.push_back({slice, join_columns(updated, first, first + slice.shape()[1])});
  }

  Graph& graph_;
  const UpdatePlan& plan_;
  const PartialSums& partial_;
  Value table_;
  std::map<std::pair<size_t, DType>, Value> rows_;
  std::map<std::tuple<size_t, Factor, DType, Shape>, Value> stretched_;
  std::map<std::tuple<size_t, ClipPoint, DType>, Passes> passes_;
  std::vector<Target> targets_;
};

}  // namespace

void for_each_state(const UpdatePlan& plan,
                    const std::function<void(const std::string&, const std::string&)>& visit) {
  std::vector<std::vector<std::string_view>> prefixes;
  for (const Settings& settings : plan.cohorts) prefixes.push_back(state_prefixes(settings));
  for (const auto& [weight, choice] : plan.weights) {
    for (const std::string_view kind : prefixes[choice.cohort]) {
      const std::string name = prefixed(kind, weight);
      visit(weight, name);
      if (plan.state == OptimizerState::int8) visit(weight, prefixed(prefix::scales, name));
    }
  }
}

bool has_blocks(const UpdatePlan& plan, const TensorType& whole) {
  return plan.state == OptimizerState::int8 && is_narrowed(plan, whole) &&
         row_length(whole.shape) >= least_block;
}

TensorType state_type(const UpdatePlan& plan, const std::string& weight, const std::string& name,
                      const TensorType& whole) {
  if (name.starts_with(prefix::scales)) return scales_type(whole.shape);
  if (!has_blocks(plan, whole))
    return {is_narrowed(plan, whole) ? DType::bf16 : whole.dtype, whole.shape};
  const std::string kind = name.substr(0, name.size() - weight.size());
  const Settings& settings = plan.cohorts[plan.weights.at(weight).cohort];
  return {is_unsigned_state(settings, kind) ? DType::u8 : DType::i8, whole.shape};
}

UpdateReport add_optimizer(Graph& graph, const UpdatePlan& plan,
                           const std::vector<TrainedWeight>& weights, const PartialSums& partial) {
  const OriginScope scope(graph, "the optimizer");
  Updater updater(graph, plan, partial);
  for (auto first = weights.begin(); first != weights.end();) {
    const auto end = std::find_if(first, weights.end(), [&](const TrainedWeight& each) {
      return each.weight.name() != first->weight.name();
    });
    updater.add({first, end});
    first = end;
  }
  return updater.finish();
}

}  // namespace taut
