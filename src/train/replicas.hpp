#pragma once

#include <map>
#include <string>
#include <vector>

#include "train/accumulation.hpp"
#include "train/collective_builder.hpp"
#include "train/optimizer.hpp"
#include "train/rank_layout.hpp"

namespace taut {

/// The name of an f64 input: the number of samples in this replica's batch. With 0, the batch is
/// ignored.
inline const std::string sample_count = "Counter___samples";

/// Maps a weight's name to the first of its elements for which this rank has optimizer state.
/// That name after prefix::scales maps to the first of the scales, if the state has any.
using Shards = std::map<std::string, int64_t>;

/// Returns the graph's input `sample_count`, and adds it if necessary.
Value samples_of(Graph& graph);

/// Adds the collectives that turn one rank's results into the results for all replicas' batches.
class Replicas {
 public:
  /// Says how much a replica's loss counts in the combined loss.
  enum class Weighting : uint8_t { by_its_weight, by_samples, summed };

  /// The graph's outputs are the loss, its weight, and others that are merged as for micro-batches;
  /// a Merge::value stays this rank's own. Running statistics become their mean. `token` is null
  /// unless the graph already communicates. In training, this adds the gate.
  Replicas(Graph& graph, const RankLayout& team, Value token, Weighting weighting,
           const std::vector<Merge>& merges, bool is_training);

  /// Sums the gradients over the ranks that hold each weight, and adds the updates.
  UpdateReport add_updates(const UpdatePlan& plan, std::vector<TrainedWeight> weights);

  const Shards& shards() const { return shards_; }

 private:
  void average_statistics(Value share);
  Value weighted(Value gradient) const;
  void take_shards(const UpdatePlan& plan, std::vector<TrainedWeight>& weights);
  void join_shards(const UpdatePlan& plan, const std::vector<TrainedWeight>& wholes,
                   const std::vector<TrainedWeight>& shards);

  Graph& graph_;
  const RankLayout& team_;
  CollectiveBuilder collectives_;
  /// This replica's share in the combined loss.
  Value share_;
  Shards shards_;
};

}  // namespace taut
