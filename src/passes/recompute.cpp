// The graph is played through in its order. Whenever too much is live, the value that is cheapest
// to get back, for its size and the time until it is read, is dropped. A node that reads a dropped
// value is preceded by copies of the nodes that make it. Whatever is chosen, the results stay.

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "ir/value_table.hpp"
#include "ops/checks.hpp"
#include "ops/communication.hpp"
#include "ops/elementwise.hpp"
#include "ops/markers.hpp"
#include "ops/narrow_map.hpp"
#include "ops/regions.hpp"
#include "ops/shape.hpp"
#include "passes/marks.hpp"
#include "passes/passes.hpp"

namespace taut {
namespace {

// Past either of these the pass gives up, since the step would take several times as long or the
// stack would overflow.
constexpr double most_extra_cost = 3;
constexpr int deepest_chain = 1000;
constexpr size_t most_candidates = 512;
// A node with more than this share of the graph's cost is never repeated. Under a limit that cannot
// be reached, it would run twice in vain.
constexpr double costliest_share = 0.25;
// Values below this share of the limit are not worth a kernel call.
constexpr double negligible_share = 1.0 / 4096;

/// Returns, by position, whether only elementwise work and collectives follow from a node. Such a
/// node, an update for example, will run as soon as it can rather than where it stands.
std::vector<bool> find_tail(const Graph& graph) {
  std::vector<bool> is_tail(graph.nodes().size(), true), feeds_collective(is_tail.size());
  for (size_t i = is_tail.size(); i-- > 0;) {
    const Node& node = *graph.nodes()[i];
    const Op& op = node.op;
    const bool is_elementwise = is_view(op) || op.as<Elementwise>() || op.as<Cast>() ||
                                op.as<Map>() || op.as<MapSum>() || op.as<NarrowMap>();
    const bool is_collective =
        op.as<StartCollective>() || op.as<FinishCollective>() || op.as<Verdict>();
    const bool fills_bucket = feeds_collective[i] && (op.as<Concat>() || op.as<Pad>());
    if (is_tail[i] && (is_elementwise || is_collective || fills_bucket)) {
      for (const Value x : node.operands) {
        if (is_collective || feeds_collective[i]) feeds_collective[x.node().position] = true;
      }
      continue;
    }
    is_tail[i] = false;
    for (const Value x : node.operands) is_tail[x.node().position] = false;
  }
  return is_tail;
}

/// A node that runs again, for some of its results.
struct Replay {
  const Node* before;
  Node* node;
  Values operands, results;
};

class Simulation {
 public:
  explicit Simulation(const Graph& graph) : facts_(graph), visited_(graph.nodes().size()) {
    const std::vector<bool> is_tail = find_tail(graph);
    for (const Value root : graph.roots()) facts_[under_views(root)].stays = true;
    for (const auto& node : graph.nodes()) {
      if (is_view(node->op)) continue;
      const bool runs_here = !is_tail[node->position] && !node->operands.empty();
      if (runs_here) order_.push_back(node.get());
      // A Map only computes, and looking into each would take most of this pass's time.
      const bool stays = !runs_here || (!node->op.as<Map>() &&
                                        (checks_its_operands(node->op) || communicates(node->op)));
      for (const Value y : node->results()) facts_[y].stays |= stays;
      for (const Value x : node->operands) {
        Fact& fact = facts_[under_views(x)];
        runs_here ? fact.readers.push_back(node.get()) : void(fact.stays = true);
      }
    }
  }

  /// Returns false if it gave up.
  bool run(int64_t limit, const CostOf& cost_of) {
    limit_ = limit;
    costs_.resize(visited_.size());
    double total = 0;
    for (const Node* node : order_) total += costs_[node->position] = cost_of(*node);
    allowance_ = most_extra_cost * total;
    for (Node* node : order_) {
      for (const Value y : node->results())
        facts_[y].stays |= costs_[node->position] > costliest_share * total;
    }
    for (Node* node : order_) {
      now_ = node;
      if (!execute(*node, 0)) return false;
      for (const Value x : std::exchange(touched_, {})) {
        if (!is_read_from(x, node->position + 1) || is_marked_idle(x)) drop(x);
      }
    }
    return true;
  }

  /// Asks that x is not held across this position.
  void mark(Value x, size_t position) { facts_[x].idle_across = position; }
  void keep(Value x) { facts_[x].stays = true; }

  int64_t peak = 0;
  /// The position of the node that runs at the peak.
  size_t peak_position = 0;
  std::vector<Replay> replays;

 private:
  struct Fact {
    std::vector<Node*> readers;
    /// Whether the value is never computed again.
    bool stays = false;
    bool is_live = false;
    int locks = 0;
    size_t idle_across = 0;
    /// What dropping the value cost when that was last worked out. Until the value is used again,
    /// other drops only add to that, so it serves as a lower bound.
    double known_cost = 0;
  };

  static std::pair<size_t, int> place_of(Value x) { return {x.node().position, x.index()}; }

  /// What stays does not count, or one large gradient would leave no room for anything else.
  int64_t bytes_of(Value x) const { return facts_[x].stays ? 0 : x.type().byte_size(); }
  bool is_missing(Value x) const { return !facts_[x].is_live && !facts_[x].stays; }
  bool is_read_from(Value x, size_t position) const {
    return !facts_[x].readers.empty() && facts_[x].readers.back()->position >= position;
  }

  bool is_marked_idle(Value x) const {
    const Fact& fact = facts_[x];
    return now_->position <= fact.idle_across &&
           (*std::ranges::upper_bound(fact.readers, now_->position, {}, &Node::position))
                   ->position > fact.idle_across;
  }

  bool execute(Node& node, int depth) {
    if (depth > 0) allowance_ -= costs_[node.position];
    if (depth > deepest_chain || allowance_ < 0) return false;
    Values operands;
    for (const Value x : node.operands) ++facts_[operands.emplace_back(under_views(x))].locks;
    for (const Value x : operands) {
      if (is_missing(x) && !execute(x.node(), depth + 1)) return false;
    }
    Values results = node.results();
    if (depth > 0) erase_if(results, [&](Value y) { return !is_missing(y); });
    for (const Value y : results) live_bytes_ += bytes_of(y);
    make_room();
    if (live_bytes_ > peak) peak = live_bytes_, peak_position = now_->position;
    for (const Value y : results) {
      facts_[y].is_live = true;
      facts_[y].known_cost = costs_[node.position];
      if (bytes_of(y) > negligible_share * limit_) droppable_.insert(find_droppable(y), y);
    }
    for (const Value x : operands) {
      --facts_[x].locks;
      facts_[x].known_cost = costs_[x.node().position];
    }
    touched_.insert(touched_.end(), operands.begin(), operands.end());
    touched_.insert(touched_.end(), results.begin(), results.end());
    if (depth > 0) replays.push_back({now_, &node, node.operands, results});
    return true;
  }

  std::vector<Value>::iterator find_droppable(Value x) {
    return std::ranges::lower_bound(droppable_, place_of(x), {}, place_of);
  }

  void drop(Value x) {
    if (std::exchange(facts_[x].is_live, false)) live_bytes_ -= bytes_of(x);
    if (const auto at = find_droppable(x); at != droppable_.end() && *at == x) droppable_.erase(at);
  }

  void make_room() {
    while (live_bytes_ > limit_) {
      const Value x = cheapest_to_drop();
      if (!x) return;
      drop(x);
    }
  }

  /// Returns how much dropping x helps, which grows with its size and the time until it is read.
  double gain_of(Value x) const {
    const std::vector<Node*>& readers = facts_[x].readers;
    const auto next = std::ranges::lower_bound(readers, now_->position, {}, &Node::position);
    const size_t wait =
        next == readers.end() ? visited_.size() : (*next)->position - now_->position;
    // With the wait itself, distant products would go before nearer activations.
    return x.type().byte_size() * std::sqrt(wait);
  }

  /// Working out a cost takes two searches of the graph. So only the candidate with the lowest
  /// bound gets one, until the lowest is a true cost.
  Value cheapest_to_drop() {
    struct Candidate {
      Value x;
      double gain, score;
      bool is_exact = false;
    };
    std::vector<Candidate> candidates;
    // Among very many, the best of a changing sample will do.
    const size_t stride = 1 + droppable_.size() / most_candidates;
    candidates.reserve(droppable_.size() / stride + 1);
    for (size_t i = stride - 1 - ++drops_ % stride; i < droppable_.size(); i += stride) {
      const Value x = droppable_[i];
      if (const double gain = facts_[x].locks > 0 ? 0 : gain_of(x); gain > 0)
        candidates.push_back({x, gain, facts_[x].known_cost / gain});
    }
    while (!candidates.empty()) {
      auto& [x, gain, score, is_exact] =
          *std::ranges::min_element(candidates, {}, &Candidate::score);
      if (std::exchange(is_exact, true)) return x;
      facts_[x].known_cost = cost_to_make(x) + cost_that_rests_on(x);
      score = facts_[x].known_cost / gain;
    }
    return {};
  }

  /// Returns `start` and the nodes that it leads to by `follow(node, reach)`. Their number is
  /// limited, so that a huge graph takes no cubic time.
  template <class Follow>
  std::vector<Node*> search(Node& start, const Follow& follow) {
    constexpr size_t most_nodes = 512;
    ++visit_;
    std::vector<Node*> found;
    const auto reach = [&](Node& node) {
      if (std::exchange(visited_[node.position], visit_) != visit_) found.push_back(&node);
    };
    reach(start);
    for (size_t i = 0; i < std::min(found.size(), most_nodes); ++i) follow(*found[i], reach);
    return found;
  }

  /// Returns the cost of x and of the missing values that it is made from.
  double cost_to_make(Value x) {
    double cost = 0;
    search(x.node(), [&](Node& node, const auto& reach) {
      cost += costs_[node.position];
      for (const Value operand : node.operands) {
        const Value source = under_views(operand);
        if (is_missing(source)) reach(source.node());
      }
    });
    return cost;
  }

  /// Returns the cost of the dropped values that will be made again from x. Counting it spaces the
  /// values that stay evenly.
  double cost_that_rests_on(Value x) {
    const auto to_readers = [&](Node& node, const auto& reach) {
      for (const Value y : node.results()) {
        if (y != x && !is_missing(y)) continue;
        for (Node* reader : facts_[y].readers) {
          if (reader->position < now_->position) reach(*reader);
        }
      }
    };
    std::vector<Node*> nodes = search(x.node(), to_readers);
    std::ranges::sort(nodes, std::greater(), &Node::position);
    nodes.pop_back();
    ++visit_;
    const auto will_run = [&](const Node* node) {
      return node->position >= now_->position || visited_[node->position] == visit_;
    };
    const auto is_wanted = [&](Value y) {
      return is_missing(y) && std::ranges::any_of(facts_[y].readers, will_run);
    };
    double cost = 0;
    for (Node* node : nodes) {
      if (std::ranges::none_of(node->results(), is_wanted)) continue;
      visited_[node->position] = visit_;
      cost += costs_[node->position];
    }
    return cost;
  }

  ValueTable<Fact> facts_;
  std::vector<Node*> order_;
  std::vector<double> costs_;
  std::vector<int64_t> visited_;
  /// These are sorted by their places in the graph.
  std::vector<Value> droppable_;
  /// The operands and results of the node that is due, and of the replays for it.
  Values touched_;
  const Node* now_ = nullptr;
  int64_t limit_ = 0, live_bytes_ = 0, visit_ = 0, drops_ = 0;
  double allowance_ = 0;
};

class Rewriter {
 public:
  explicit Rewriter(Graph& graph) : graph_(graph) {}

  void insert(const std::vector<Replay>& replays) {
    auto next = replays.begin();
    for (auto& node : graph_.take_nodes()) {
      for (const size_t start = graph_.nodes().size();
           next != replays.end() && next->before == node.get(); ++next)
        insert(*next, start);
      if (!is_view(node->op)) {
        for (Value& x : node->operands) x = latest(x);
      }
      graph_.put_back(std::move(node));
    }
  }

 private:
  /// The replays for the same reader begin at the position `start`.
  void insert(const Replay& replay, size_t start) {
    const OriginScope scope(graph_, replay.node->origin);
    Values operands;
    for (const Value x : replay.operands) operands.push_back(latest(x));
    // Without a marker it would be fused with an earlier kernel, or be ordered right after that.
    if (std::ranges::all_of(operands,
                            [&](Value x) { return under_views(x).node().position < start; }))
      operands[0] = watch(operands[0]);
    Node& copy = graph_.add(replay.node->op, operands);
    for (const Value y : replay.results) note_copy(y, copy.result(y.index()));
  }

  void note_copy(Value x, Value copy) {
    copies_[x] = copy;
    if (!x.name().empty()) copy.suggest_name(experimental::recomputed_name(x.name()));
  }

  Value latest(Value x) {
    if (!is_view(x.node().op)) return copies_.contains(x) ? copies_.at(x) : x;
    const Value operand = latest(x.operand(0));
    if (operand == x.operand(0)) return x;
    const OriginScope scope(graph_, x.node().origin);
    if (!copies_.contains(x) || copies_.at(x).operand(0) != operand)
      note_copy(x, graph_.add(x.node().op, {operand}).result());
    return copies_.at(x);
  }

  Graph& graph_;
  std::unordered_map<Value, Value> copies_;
};

}  // namespace

int64_t estimate_live_bytes(const Graph& graph) {
  Simulation simulation(graph);
  simulation.run(INT64_MAX, [](const Node&) { return 0; });
  return simulation.peak;
}

bool recompute(Graph& graph, int64_t limit, const CostOf& cost_of) {
  if (estimate_live_bytes(graph) <= limit) return false;
  Simulation simulation(graph);
  if (!simulation.run(limit, cost_of) || simulation.replays.empty()) return false;
  Rewriter(graph).insert(simulation.replays);
  return true;
}

bool recompute_marked(Graph& graph, const Marks& marks) {
  const auto no_cost = [](const Node&) { return 0; };
  Simulation plain(graph), marked(graph);
  plain.run(INT64_MAX, no_cost);
  const MarkedValues values = resolve_marks(graph, marks, plain.peak_position);
  for (const Value x : values.dropped) marked.mark(x, plain.peak_position);
  for (const Value x : values.kept) marked.keep(x);
  require<UnsupportedError>(marked.run(INT64_MAX, no_cost),
                            "a value would be computed again through over {} ops in a row\n  hint: "
                            "keep some of the tensors on the way.",
                            deepest_chain);
  Rewriter(graph).insert(marked.replays);
  return !marked.replays.empty();
}

}  // namespace taut
