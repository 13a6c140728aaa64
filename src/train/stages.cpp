#include "train/stages.hpp"

#include <algorithm>
#include <climits>
#include <cmath>
#include <numeric>

#include "ir/rewrite.hpp"
#include "ir/search.hpp"
#include "ir/value_table.hpp"
#include "ops/markers.hpp"

namespace taut {
namespace {

/// Returns each node's stage, by position. That means something only for activations.
std::vector<int> assign_stages(const Graph& graph, const std::vector<std::string>& cuts,
                               const std::vector<bool>& is_activation) {
  const auto last = static_cast<int>(cuts.size());
  std::vector<int> stages(graph.nodes().size(), INT_MAX);
  const auto need = [&](Value x, int stage) {
    stages[x.node().position] = std::min(stages[x.node().position], stage);
  };
  Values ends;
  for (const std::string& cut : cuts) {
    const auto found = std::ranges::find_if(graph.nodes(), [&](const auto& node) {
      return node->op.template as<Marker>() && node->names[0] == cut;
    });
    require<InputError>(found != graph.nodes().end() && is_activation[(*found)->position],
                        "a stage cannot end at \"{}\", since that does not lie on the way from the "
                        "data and the weights to the loss",
                        cut);
    need((*found)->result(), static_cast<int>(ends.size()));
    ends.push_back((*found)->result());
  }
  for (const Value x : graph.output_values()) need(x, last);
  for (size_t i = stages.size(); i-- > 0;) {
    for (const Value x : graph.nodes()[i]->operands) need(x, stages[i]);
  }
  for (int i = 0; i < last; ++i) {
    const int own = stages[ends[i].node().position];
    require<InputError>(own == i, "the cut at \"{}\" must come before the one at \"{}\"", cuts[i],
                        cuts[own]);
  }
  // What only a running statistic needs is computed as early as it can be.
  for (const auto& node : graph.nodes()) {
    int& stage = stages[node->position];
    if (stage != INT_MAX) continue;
    stage = 0;
    for (const Value x : node->operands) {
      if (is_activation[x.node().position]) stage = std::max(stage, stages[x.node().position]);
    }
  }
  return stages;
}

/// What a cut after each position would leave behind it and send on.
struct Tally {
  /// The time and the weights' bytes up to there.
  std::vector<double> time, weights;
  /// The number and the size of the activations that cross.
  Ints count, bytes;
};

Tally tally(const Graph& graph, const std::vector<bool>& is_activation,
            const std::function<double(const Node&)>& cost_of) {
  const size_t size = graph.nodes().size();
  Tally sums = {std::vector<double>(size), std::vector<double>(size), Ints(size), Ints(size)};
  // For a value that is no activation, this is the size of the weight that it comes from.
  Ints behind(size);
  ValueTable<size_t> last_read(graph);
  for (const auto& node : graph.nodes()) {
    const size_t i = node->position;
    const Input* input = node->op.as<Input>();
    if (input && input->role != Role::data) behind[i] = node->types[0].byte_size();
    if (is_activation[i]) sums.time[i] = cost_of(*node);
    for (const Value x : node->operands) {
      const int64_t bytes = behind[x.node().position];
      is_activation[i] ? void(sums.weights[i] += static_cast<double>(bytes))
                       : void(behind[i] = std::max(behind[i], bytes));
      last_read[x] = i;
    }
  }
  for (const auto& node : graph.nodes()) {
    for (const Value x : is_activation[node->position] ? node->results() : Values()) {
      const size_t made = node->position, end = std::max(made, last_read[x]);
      ++sums.count[made], --sums.count[end];
      sums.bytes[made] += x.type().byte_size(), sums.bytes[end] -= x.type().byte_size();
    }
  }
  const auto add_up = [](auto& x) { std::partial_sum(x.begin(), x.end(), x.begin()); };
  add_up(sums.time), add_up(sums.weights), add_up(sums.count), add_up(sums.bytes);
  return sums;
}

}  // namespace

Stage make_stage(const Graph& graph, const Values& received, const Values& results,
                 const std::function<bool(Value)>& varies) {
  const auto from = [&](const Values& sources) {
    Values inputs = received;
    inputs.insert(inputs.end(), sources.begin(), sources.end());
    return extract(graph, inputs, results);
  };
  const Graph ample = from(graph.inputs());
  const std::vector<int> uses = use_counts(ample);
  Stage stage = {.received = received};
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    if (uses[ample.inputs()[received.size() + i].node().position] > 0)
      stage.sources.push_back(graph.inputs()[i]);
  }
  stage.first_fixed =
      std::ranges::stable_partition(stage.sources, varies).begin() - stage.sources.begin();
  stage.graph = std::make_shared<const Graph>(from(stage.sources));
  return stage;
}

std::vector<Stage> cut_into_stages(const Graph& graph, const std::vector<std::string>& cuts,
                                   const std::function<bool(Value)>& varies) {
  const auto last = static_cast<int>(cuts.size());
  const std::vector<bool> is_activation = find_activations(graph);
  const std::vector<int> stage_of = assign_stages(graph, cuts, is_activation);
  ValueTable<int> last_read(graph);
  for (const auto& node : graph.nodes()) {
    for (const Value x : node->operands)
      last_read[x] = std::max(last_read[x], stage_of[node->position]);
  }
  for (const Value x : graph.output_values()) last_read[x] = last;

  std::vector<Stage> stages;
  for (int number = 0; number <= last; ++number) {
    Values sent;
    for (const auto& node : graph.nodes()) {
      if (!is_activation[node->position] || stage_of[node->position] > number) continue;
      std::ranges::copy_if(node->results(), std::back_inserter(sent),
                           [&](Value x) { return last_read[x] > number; });
    }
    Values results = number < last ? sent : graph.output_values();
    std::vector<size_t> statistics;
    for (size_t i = 0; i < graph.updates.size(); ++i) {
      const size_t position = graph.updates[i].value.node().position;
      if ((is_activation[position] ? stage_of[position] : 0) != number) continue;
      statistics.push_back(i);
      results.push_back(graph.updates[i].value);
    }
    Stage stage = make_stage(graph, number > 0 ? stages.back().sent : Values(), results, varies);
    stage.sent = std::move(sent);
    stage.statistics = std::move(statistics);
    stages.push_back(std::move(stage));
  }
  return stages;
}

std::vector<std::string> choose_cuts(const Graph& graph, const std::vector<double>& shares,
                                     const DenseSet<std::string>& names,
                                     const std::function<double(const Node&)>& cost_of) {
  // The slowest stage sets the pace, so time counts for more than weights. The others are in
  // units of one stage's work: for each further tensor that crosses, and for each doubling of the
  // bytes over the usual.
  constexpr double time_share = 0.7, for_each_tensor = 0.2, for_each_doubling = 0.2;
  const std::vector<bool> is_activation = find_activations(graph);
  const int stages = static_cast<int>(shares.size());
  const Tally sums = tally(graph, is_activation, cost_of);
  std::vector<bool> is_needed(graph.nodes().size());
  is_needed[graph.outputs[0].value.node().position] = true;
  for (size_t i = is_needed.size(); i-- > 0;) {
    for (const Value x : is_needed[i] ? graph.nodes()[i]->operands : Values())
      is_needed[x.node().position] = true;
  }
  std::vector<size_t> places;
  for (size_t i = 0; i < is_needed.size(); ++i) {
    if (is_activation[i] && is_needed[i] && sums.count[i] > 0 &&
        names.contains(graph.nodes()[i]->names[0]))
      places.push_back(i);
  }
  require<InputError>(std::ssize(places) >= stages - 1,
                      "the model is too small to be cut into {} stages", stages);
  std::vector<size_t> by_bytes = places;
  std::ranges::sort(by_bytes, {}, [&](size_t i) { return sums.bytes[i]; });
  const auto usual_bytes = static_cast<double>(sums.bytes[by_bytes[by_bytes.size() / 2]]);

  std::vector<std::string> cuts;
  auto next = places.begin();
  for (int left = stages - 1; left > 0; --left) {
    const double wanted = std::reduce(shares.begin(), shares.end() - left) /
                          std::reduce(shares.begin(), shares.end());
    const auto badness = [&](size_t i) {
      const double done = time_share * sums.time[i] / sums.time.back() +
                          (1 - time_share) * sums.weights[i] / sums.weights.back();
      return std::abs(done - wanted) * stages +
             for_each_tensor * static_cast<double>(sums.count[i]) +
             for_each_doubling * std::log2(std::max(sums.bytes[i] / usual_bytes, 1.0));
    };
    next = std::ranges::min_element(next, places.end() - (left - 1), {}, badness);
    cuts.push_back(graph.nodes()[*next++]->names[0]);
  }
  return cuts;
}

}  // namespace taut
