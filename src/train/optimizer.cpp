#include "train/optimizer.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "ir/names.hpp"
#include "ops/constant.hpp"
#include "ops/elementwise.hpp"
#include "ops/regions.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

using Source = Element::Source;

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
        table_(graph.add_input(factors_name,
                               TensorType{DType::f64, {std::ssize(plan.cohorts), factor_count}})) {}

  void add(const TrainedWeight& trained) {
    const Value weight = trained.weight;
    const UpdatePlan::Weight& choice = plan_.weights.at(weight.name());
    Job& job = jobs_.emplace_back(Job{trained, choice, &passes_for(choice, weight.dtype())});
    const Input* input = weight.defined_by<Input>();
    job.values = {{Element::Tensor::weight, weight}, {Element::Tensor::gradient, trained.gradient}};
    for (const Source& target : job.passes->targets) {
      if (const auto* kind = std::get_if<std::string_view>(&target)) {
        job.values[target] = graph_.add_input(
            prefixed(*kind, weight.name()),
            {weight.type(), Role::optimizer_state, input ? input->part : std::nullopt});
      }
    }
  }

  UpdateReport finish() {
    UpdateReport report;
    if (plan_.may_skip()) report = measure_gradients();
    for (auto first = jobs_.begin(); first != jobs_.end();) {
      const auto is_another = [&](const Job& job) {
        return job.weight.name() != first->weight.name();
      };
      const auto end = std::find_if(first, jobs_.end(), is_another);
      update({first, end});
      first = end;
    }
    return report;
  }

 private:
  struct Job : TrainedWeight {
    UpdatePlan::Weight choice;
    const Passes* passes;
    std::map<Source, Value> values;
  };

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

  /// Returns a factor as a view of the table, in the weight's type.
  Value factor(const Job& job, Factor which) {
    Value& table = tables_[job.weight.dtype()];
    if (!table) table = cast(table_, job.weight.dtype());
    const Ints at = {static_cast<int64_t>(job.choice.cohort), static_cast<int64_t>(which)};
    return reshape(slice(table, {at, {1, 1}}, {1, 1}), {});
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

  Values sums_of(const Job& job, const Element::Pass& pass) {
    return emit_all(MapSum{pass.body}, operands_for(job, pass));
  }

  UpdateReport measure_gradients() {
    const DType dtype = jobs_.empty() ? DType::f32 : jobs_[0].weight.dtype();
    // The first is for the weights that are not clipped.
    Values squares(1 + plan_.max_norms.size(), full(graph_, {DType::f64, {}}, 0));
    for (const Job& job : jobs_) {
      if (!job.counts_in_norm) continue;
      const OriginScope scope(graph_, fmt::format("the norm of \"{}\"", job.weight.name()));
      Value& total = squares[1 + job.choice.clip_group];
      total = total + sums_of(job, job.passes->norm)[0];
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
    for (Job& job : jobs_) {
      job.values[Measure::is_finite] = report.is_finite;
      if (job.choice.clip_group < 0) continue;
      job.values[Measure::clip_root] = cast(clip_roots[job.choice.clip_group], job.weight.dtype());
    }
    return report;
  }

  /// The norm is taken over the whole weight.
  Value trust_ratio(std::span<const Job> slices) {
    const Job& job = slices[0];
    Values squares = sums_of(job, job.passes->trust);
    for (const Job& slice : slices.subspan(1)) {
      const Values more = sums_of(slice, job.passes->trust);
      squares = {squares[0] + more[0], squares[1] + more[1]};
    }
    if (partial_.of_one_weight) squares = partial_.of_one_weight(squares, job.holders);
    squares[0].suggest_name(prefixed(prefix::weight_norm, job.weight.name()));
    squares[1].suggest_name(prefixed(prefix::update_norm, job.weight.name()));
    const Value own =
        minimum(sqrt(squares[0]), cast(factor(job, Factor::max_weight_norm), DType::f64));
    const Value step = sqrt(squares[1]);
    return cast(select(logical_or(equal(own, 0), equal(step, 0)), 1, own / step),
                job.weight.dtype());
  }

  /// One weight, which has several jobs if it is serialized.
  void update(std::span<Job> slices) {
    const OriginScope scope(graph_, fmt::format("the update of \"{}\"", slices[0].weight.name()));
    const Passes& passes = *slices[0].passes;
    const Value ratio = passes.trust.body ? trust_ratio(slices) : Value();
    for (Job& job : slices) {
      job.values[Measure::trust_ratio] = ratio;
      const Values results = emit_all(Map{passes.update.body}, operands_for(job, passes.update));
      for (size_t i = 0; i < results.size(); ++i) {
        graph_.updates.push_back({job.values.at(passes.targets[i]), results[i]});
      }
    }
  }

  Graph& graph_;
  const UpdatePlan& plan_;
  const PartialSums& partial_;
  Value table_;
  std::map<DType, Value> tables_;
  std::map<std::tuple<size_t, Factor, DType, Shape>, Value> stretched_;
  std::map<std::tuple<size_t, ClipPoint, DType>, Passes> passes_;
  std::vector<Job> jobs_;
};

}  // namespace

void for_each_state(const UpdatePlan& plan,
                    const std::function<void(const std::string&, const std::string&)>& visit) {
  std::vector<std::vector<std::string_view>> prefixes;
  for (const Settings& settings : plan.cohorts) prefixes.push_back(state_prefixes(settings));
  for (const auto& [weight, choice] : plan.weights) {
    for (const std::string_view kind : prefixes[choice.cohort])
      visit(weight, prefixed(kind, weight));
  }
}

UpdateReport add_optimizer(Graph& graph, const UpdatePlan& plan,
                           const std::vector<TrainedWeight>& weights, const PartialSums& partial) {
  const OriginScope scope(graph, "the optimizer");
  Updater updater(graph, plan, partial);
  for (const TrainedWeight& weight : weights) updater.add(weight);
  return updater.finish();
}

}  // namespace taut
