#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/graph.hpp"
#include "train/update_rules.hpp"

namespace taut {

/// How the weights are updated, as far as that is compiled.
struct UpdatePlan {
  struct Weight {
    /// The weights of a cohort have the same settings and have had the same number of updates.
    size_t cohort = 0;
    /// An index into max_norms, or -1.
    int clip_group = -1;
    bool operator==(const Weight&) const = default;
  };

  std::map<std::string, Weight> weights;
  std::vector<Settings> cohorts;
  std::vector<double> max_norms;
  bool clips_as_popart = false;
  /// Whether the loss is scaled.
  bool may_overflow = false;
  OptimizerState state = OptimizerState::f32;

  /// Narrow state adds a column to the factors: the number of the update, which keys its rounding.
  int64_t factor_columns() const { return factor_count + (state != OptimizerState::f32); }
  /// If a step may be skipped, no weight is updated until every gradient is known to be finite.
  bool may_skip() const { return may_overflow || !max_norms.empty(); }
  bool operator==(const UpdatePlan&) const = default;
};

/// Calls visit(weight, name) for each tensor of state that the updates use. With 8-bit state, each
/// is followed by its scales, even if this weight turns out to have none.
void for_each_state(const UpdatePlan& plan,
                    const std::function<void(const std::string&, const std::string&)>& visit);

/// Whether the state of a weight of this type is in 8-bit blocks.
bool has_blocks(const UpdatePlan& plan, const TensorType& whole);
/// Returns the type of a tensor of state, where `whole` is the weight's.
TensorType state_type(const UpdatePlan& plan, const std::string& weight, const std::string& name,
                      const TensorType& whole);

struct TrainedWeight {
  /// A graph input, or a shard of one under its name.
  Value weight;
  Value gradient;
  /// The ranks that hold the weight; an empty list stands for all.
  Ints holders;
  /// False if another rank adds it to the norm of all gradients.
  bool counts_in_norm = true;
  /// For a shard: the whole weight, and the index in it of the shard's first element.
  Value whole;
  int64_t first = 0;
};

/// Where a rank has only a part of what a norm is taken over, these add up the ranks' scalars.
struct PartialSums {
  std::function<Values(const Values&)> of_all_weights;
  std::function<Values(const Values&, const Ints& holders)> of_one_weight;
};

struct UpdateReport {
  /// A bool scalar; null unless the plan may skip.
  Value is_finite;
  /// A scalar for each clip group, from before clipping.
  Values norms;
};

/// The name of the input that holds the Factors of each cohort, as the rows of an f64 matrix.
inline const std::string factors_name = "Factors___update";

/// Adds that input, the optimizer's state, which starts at zero, and updates for it and the
/// weights. Each update is one Map or NarrowMap, and so one pass over memory. A norm is one more
/// pass, which only reads.
UpdateReport add_optimizer(Graph& graph, const UpdatePlan& plan,
                           const std::vector<TrainedWeight>& weights,
                           const PartialSums& partial = {});

}  // namespace taut
