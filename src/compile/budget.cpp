// The estimates know nothing of fusion, scratch or packing. So they only choose what to try, and a
// finished program says whether it fits.

#include "compile/budget.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "base/types.hpp"
#include "compile/costs.hpp"
#include "ctc/planner.hpp"
#include "ir/lineage.hpp"
#include "ir/rewrite.hpp"
#include "ir/search.hpp"
#include "ops/control_flow.hpp"
#include "ops/ctc.hpp"
#include "ops/dequantize.hpp"
#include "ops/elementwise.hpp"
#include "ops/regions.hpp"
#include "ops/shape.hpp"
#include "runtime/interruption.hpp"
#include "train/optimizer.hpp"

namespace taut {
namespace {

/// The bytes of an attempt that gave no program, and of one that was too slow to be worth making.
constexpr int64_t no_program = INT64_MAX, too_slow = 0;

/// A smaller slice of a weight would take the compiler more memory than it saves.
constexpr int64_t least_slice_bytes = 64 << 10, most_slices = 256, most_slices_in_memory = 64;

/// An optimised graph, of which programs can be made.
struct Draft {
  Savings savings;
  Graph graph;
};

/// Returns the scratch that a CTC loss takes if it has threads to spare.
int64_t table_bytes(const CtcLoss& op, const Node& node) {
  return op.plan(node, static_cast<int>(2 * std::max<int64_t>(op.problem(node).batch, 1)))
      .scratch_bytes();
}

/// Holds the tables of each CTC loss to `bytes`, or to the least that it can work with.
bool limit_ctc_tables(Graph& graph, int64_t bytes) {
  return rewrite_nodes(graph, [&](Node& node) -> Values {
    if (!node.op.as<CtcLoss>()) return {};
    CtcLoss op = *node.op.as<CtcLoss>();
    const int64_t before = table_bytes(op, node);
    op.memory = std::max(bytes, ctc::least_scratch_bytes(op.problem(node)));
    return op.memory < before ? emit_all(op, node.operands) : Values{};
  });
}

/// Holds the scratch to about `bytes` in the kernels that can work in pieces.
bool limit_scratch(Graph& graph, int64_t bytes) {
  const bool has_changed = limit_entropy_chunks(graph, bytes);
  return limit_ctc_tables(graph, bytes) || has_changed;
}

/// What the search needs to know of a job, read from its graph without savings.
struct JobFacts {
  JobFacts(const Graph& graph, const Compilation& compilation)
      : may_slice_weights(compilation.may_slice_weights) {
    // A narrow weight counts with the size that it has once it is widened.
    std::map<std::string, int64_t> widened;
    for_each_node(graph, [&](const Node& node) {
      ++nodes;
      if (node.op.as<Cast>() || node.op.as<Dequantize>())
        widened[skip_all<Reshape>(node.operands[0]).name()] = node.types[0].byte_size();
      if (const auto* op = node.op.as<CtcLoss>()) {
        ctc_tables = std::max(ctc_tables, table_bytes(*op, node));
        least_ctc_tables = std::max(least_ctc_tables, ctc::least_scratch_bytes(op->problem(node)));
      }
    });
    for (int64_t most = 0; const Value input : graph.inputs()) {
      const Role role = input.defined_by<Input>()->role;
      if (role == Role::data && compilation.may_slice_batch && input.rank() > 0 &&
          input.shape()[0] > 1 && input.size() > most && input.name() != factors_name)
        batch = input.shape()[0], most = input.size();
      if (role != Role::weight && role != Role::fixed) continue;
      const int64_t bytes = std::max(input.type().byte_size(), widened[input.name()]);
      all_weights += bytes;
      largest_weight = std::max(largest_weight, bytes);
    }
    const auto has_tape = [](const Op& op) {
      return op.as<Loop>() && op.as<Loop>()->max_trips > 1;
    };
    trains_loops =
        !graph.updates.empty() && std::ranges::any_of(graph.nodes(), [&](const auto& node) {
          return any_within(node->op, has_tape);
        });
    trains_loops |= compilation.stashes;
  }

  /// Returns the size of slice that is nearest to `wanted`, or 0 if no weight would be cut. Finer
  /// slices would be too many, or too small to multiply well.
  int64_t weight_slice(int64_t wanted) const {
    const int64_t bytes = std::max({wanted, all_weights / most_slices, least_slice_bytes});
    return may_slice_weights && bytes < largest_weight ? bytes : 0;
  }

  /// Returns the numbers of slices to try. Each is a multiple of the one before.
  Ints batch_slices() const {
    Ints counts;
    for (int64_t count = 1, factor = 2; count < batch;) {
      if (batch / count % factor == 0) {
        counts.push_back(count *= factor);
      } else {
        factor = factor * factor > batch ? batch / count : factor + 1;
      }
    }
    return counts;
  }

  int64_t nodes = 0, all_weights = 0, largest_weight = 0, batch = 0;
  int64_t ctc_tables = 0, least_ctc_tables = 1;
  bool may_slice_weights, trains_loops = false;
};

int64_t estimated_peak(const Graph& graph) {
  int64_t peak = estimate_live_bytes(graph);
  for (const auto& node : graph.nodes()) {
    for (const Region& region :
         runs_subgraphs(node->op) ? node->op.regions() : std::vector<Region>())
      peak = std::max(peak, estimated_peak(*region));
  }
  return peak;
}

/// Returns the state that does not fit in `room` bytes. Small pieces stay first, and then the
/// weights, which would be moved most often.
std::set<std::string> state_beyond(const Graph& graph, int64_t room) {
  std::map<std::string, std::pair<bool, int64_t>> ranks;
  for (const Value input : graph.inputs()) {
    const Input& op = *input.defined_by<Input>();
    const int64_t bytes = op.whole_type().byte_size();
    if (op.role != Role::data)
      ranks[input.name()] = {op.role != Role::weight && bytes > 1 << 16, bytes};
  }
  std::vector<std::string> names;
  for (const auto& entry : ranks) names.push_back(entry.first);
  std::ranges::stable_sort(names, {}, [&](const std::string& name) { return ranks.at(name); });
  std::set<std::string> beyond;
  for (const std::string& name : names) {
    const int64_t bytes = ranks.at(name).second;
    if (bytes <= room || bytes < memory::smallest_spill) {
      room -= bytes;
    } else {
      beyond.insert(name);
    }
  }
  return beyond;
}

class Search {
 public:
  /// `plain` is the program without savings, which is too large.
  Search(const Compilation& compilation, int64_t budget, Backend& backend, Program plain)
      : compilation_(compilation),
        budget_(budget),
        backend_(backend),
        costs_(backend),
        first_(*draft({})),
        facts_(first_.graph, compilation),
        plain_(plain.plan),
        plain_scratch_(plain.largest_scratch),
        plain_cost_(costs_.of(first_.graph)),
        best_(std::move(plain)) {}

  Program run(bool may_offload) && {
    const int64_t resident = plain_.weight_bytes + plain_.state_bytes;
    const bool must_offload = may_offload && resident > budget_;
    if (!must_offload) try_in_memory();
    if (may_offload) try_offloading();
    // No program in memory can fit, but one of them may be the smallest.
    if (must_offload && best_.plan.total_bytes > resident) try_in_memory();
    return std::move(best_);
  }

 private:
  bool fits(const Program& program) const { return program.plan.total_bytes <= budget_; }

  std::optional<Draft> draft(const Savings& savings) const {
    check_interruption();
    std::optional<Graph> graph = optimize(compilation_, savings, backend_);
    if (!graph) return std::nullopt;
    return Draft{savings, std::move(*graph)};
  }

  /// Returns a copy that computes values again to keep the live bytes to `limit`, or nothing if the
  /// copy would be the same.
  std::optional<Draft> shrunk(const Draft& old, int64_t limit) {
    check_interruption();
    Draft copy = {old.savings, copy_of(old.graph)};
    bool has_changed = false;
    const auto apply = [&](const std::function<bool(Graph&)>& pass) {
      run_everywhere(copy.graph, [&](Graph& each) {
        const bool changes = pass(each);
        has_changed |= changes;
        return changes;
      });
    };
    apply([&](Graph& each) { return limit_scratch(each, limit / 2); });
    apply([&](Graph& each) {
      return recompute(each, limit, [&](const Node& node) { return costs_.of(node); });
    });
    return has_changed ? std::optional(std::move(copy)) : std::nullopt;
  }

  /// Keeps the program if it is the best so far. Returns its bytes, or `too_slow`. A program
  /// that `depends_on_budget` counts only if it fits.
  int64_t consider(const Draft& draft, const std::optional<Offload>& offload = {},
                   bool depends_on_budget = false) {
    check_interruption();
    double cost = costs_.of(draft.graph);
    if (fits(best_) && cost >= best_cost_) return too_slow;
    Program program = make_program(copy_of(draft.graph), compilation_, backend_, offload);
    cost += cost_of(program.spills);
    const int64_t bytes = program.plan.total_bytes;
    const bool is_better = fits(best_)         ? fits(program) && cost < best_cost_
                           : depends_on_budget ? fits(program)
                                               : bytes < best_.plan.total_bytes;
    if (!is_better) return bytes;
    program.plan.savings = describe_savings(draft.graph, draft.savings);
    std::ranges::move(describe_offload(program), std::back_inserter(program.plan.savings));
    program.plan.estimated_slowdown = std::max(cost / plain_cost_, 1.0);
    best_ = std::move(program), best_cost_ = cost;
    return bytes;
  }

  /// Searches the levels 1 to `count` of one saving, where a higher level is slower and usually
  /// smaller. `attempt` returns a level's bytes. Returns the lowest level that is enough, or 0.
  ///
  /// A small graph has its levels tried in turn. A large one has only a few tried, until the saving
  /// backfires, and then those around the smallest. Until one is enough, the budget has no say in
  /// which those are.
  int64_t search_levels(int64_t count, const std::function<int64_t(int64_t)>& attempt) const {
    // The first round of attempts compiles about this many nodes.
    constexpr int64_t effort = 40'000;
    std::map<int64_t, int64_t> bytes = {{0, no_program}};
    int64_t enough = 0;
    const auto try_level = [&](int64_t level) {
      if (level < 0 || level > count || bytes.contains(level)) return;
      bytes[level] = attempt(level);
      if (bytes[level] <= budget_) enough = level;
    };
    int64_t stride = ceil_div(count, std::max<int64_t>(effort / facts_.nodes, 2));
    int64_t last = 0;
    for (bool backfires = false; !enough && !backfires && last < count;) {
      const int64_t before = bytes.at(last);
      try_level(last = std::min(last + stride, count));
      backfires = stride > 1 && bytes.at(last) - before > before / 100;
    }
    while (!enough && stride > 1) {
      const auto [smallest, least] =
          *std::ranges::min_element(bytes, {}, [](const auto& each) { return each.second; });
      // Past some level a saving may backfire. Otherwise there is nothing to find in between.
      if (least != no_program && bytes.at(last) - least <= least / 100) break;
      stride = ceil_div(stride, 2);
      try_level(smallest - stride);
      if (!enough) try_level(smallest + stride);
    }
    while (enough && !bytes.contains(enough - 1))
      try_level(std::midpoint(enough, std::prev(bytes.find(enough))->first));
    return enough;
  }

  /// Recomputes for a falling series of limits, and then looks around the first that is enough.
  void try_recomputing(const Draft& base) {
    constexpr int levels = 22, halvings = 2;
    constexpr double ratio = 0.87;
    const int64_t peak = estimated_peak(base.graph);
    const auto attempt = [&](double share) {
      const std::optional<Draft> own = shrunk(base, static_cast<int64_t>(share * peak));
      return own ? consider(*own) : no_program;
    };
    const int64_t enough =
        search_levels(levels, [&](int64_t level) { return attempt(std::pow(ratio, level)); });
    if (!enough) return;
    // The choices are greedy, so a lower limit is sometimes cheaper too.
    for (const int further : {1, 2}) attempt(std::pow(ratio, enough + further));
    double share = std::pow(ratio, enough), too_much = share / ratio;
    for (int i = 0; i < halvings; ++i) {
      const double between = (share + too_much) / 2;
      (attempt(between) <= budget_ ? share : too_much) = between;
    }
  }

  /// The estimates leave out scratch. So where CTC's tables are much of the arena, they get a
  /// series of limits of their own, which ends at the least that works.
  void try_limiting_ctc_tables() {
    if (facts_.ctc_tables <= plain_.arena_bytes / 8) return;
    constexpr double ratio = 0.7;
    const double least_share = static_cast<double>(facts_.least_ctc_tables) / facts_.ctc_tables;
    search_levels(std::ceil(std::log(least_share) / std::log(ratio)), [&](int64_t level) {
      Draft own = {first_.savings, copy_of(first_.graph)};
      const auto limit = static_cast<int64_t>(std::pow(ratio, level) * facts_.ctc_tables);
      run_everywhere(own.graph, [&](Graph& each) { return limit_ctc_tables(each, limit); });
      return consider(own);
    });
  }

  /// Adds more and more slices of the batch to `savings`. `attempt` returns a draft's bytes.
  void try_slicing_batch(Savings savings, const std::function<int64_t(Draft&)>& attempt) const {
    const Ints counts = facts_.batch_slices();
    int64_t fewest_refused = INT64_MAX;
    search_levels(std::ssize(counts), [&](int64_t level) {
      savings.batch_slices = counts[level - 1];
      if (savings.batch_slices > fewest_refused) return no_program;
      std::optional<Draft> own = draft(savings);
      if (!own) fewest_refused = savings.batch_slices;
      return own ? attempt(*own) : no_program;
    });
  }

  /// Adds one saving after another, and recomputes with each that made the program smaller.
  void try_in_memory() {
    try_limiting_ctc_tables();
    try_recomputing(first_);
    Savings taken;
    int64_t least = plain_.total_bytes;
    const auto try_more = [&](const Savings& savings) {
      const Draft own = *draft(savings);
      const int64_t bytes = consider(own);
      if (bytes < least) least = bytes, taken = savings;
      if (!fits(best_)) try_recomputing(own);
    };
    if (facts_.trains_loops) try_more({.checkpoints_loops = true});
    const int64_t slice = facts_.weight_slice(
        std::max(facts_.largest_weight / 8, facts_.all_weights / most_slices_in_memory));
    if (slice > 0 && facts_.largest_weight > plain_.arena_bytes / 8)
      try_more({.checkpoints_loops = taken.checkpoints_loops, .weight_slice_bytes = slice});
    std::optional<Draft> finest;
    int64_t finest_bytes = 0;
    const auto attempt = [&](Draft& own) {
      const int64_t bytes = consider(own);
      if (own.savings.batch_slices == facts_.batch) finest = std::move(own), finest_bytes = bytes;
      return bytes;
    };
    try_slicing_batch(taken, attempt);
    // A wide table that was hidden behind the whole batch may now be most of the arena.
    if (finest && !fits(best_) && slice > 0 && taken.weight_slice_bytes == 0 &&
        facts_.largest_weight > best_.plan.arena_bytes / 2) {
      taken.weight_slice_bytes = slice;
      try_slicing_batch(taken, attempt);
    }
    if (!finest || fits(best_)) return;
    // The sums of the gradients stay through all slices, and may alone be more than the best arena.
    // Recomputing saves at most what is live, the quarter that packing may add, and the scratch.
    const int64_t most_saved = estimated_peak(finest->graph) * 5 / 4 + plain_scratch_;
    if (finest_bytes - most_saved < best_.plan.total_bytes) try_recomputing(*finest);
  }

  /// Gives the arena up to `wanted` bytes, and the state what is left.
  void try_with_arena(const Draft& draft, int64_t wanted) {
    // Packing wastes a little.
    int64_t room = budget_ - plain_.constant_bytes - plain_.overhead_bytes - budget_ / 100;
    for (int64_t attempt = 0, before = INT64_MAX; attempt < 4 && room > 0; ++attempt) {
      const int64_t arena = std::min(wanted, room - room / 50);
      const Offload offload = {state_beyond(draft.graph, room - arena), arena};
      const int64_t excess = consider(draft, offload, true) - budget_;
      // If less room has changed nothing, one op needs that much.
      if (excess <= 0 || excess == std::exchange(before, excess)) return;
      room -= (excess + budget_ / 100) << attempt;
    }
  }

  void try_offloading() {
    std::set<int64_t> slices = {facts_.weight_slice(budget_ / 16)};
    if (facts_.largest_weight < budget_ / 3) slices.insert(0);
    for (const int64_t slice : slices) {
      const Draft base = *draft({.leaves_weights = true, .weight_slice_bytes = slice});
      // An update reads a weight and its state, while the next ones arrive.
      const int64_t in_transit = 6 * (slice > 0 ? slice : facts_.largest_weight);
      const int64_t peak = estimated_peak(base.graph), wanted = plain_.arena_bytes * 5 / 4;
      try_with_arena(base, wanted + in_transit);
      if (!fits(best_)) try_least_offloaded();
      if (!fits(best_)) return;
      for (const double share : {0.75, 0.5}) {
        if (const std::optional<Draft> own = shrunk(base, static_cast<int64_t>(share * peak)))
          try_with_arena(*own, static_cast<int64_t>(share * wanted) + in_transit);
      }
    }
  }

  /// Tries the finest slices, with nothing in memory but what each op needs. If that fits, it then
  /// spends the rest of the budget on moving less.
  void try_least_offloaded() {
    std::optional<Draft> enough;
    const auto attempt = [&](Draft& own) {
      run_everywhere(own.graph, [](Graph& each) { return limit_scratch(each, 0); });
      const int64_t bytes = consider(own, Offload{state_beyond(own.graph, 0), 0});
      if (bytes <= budget_) enough = std::move(own);
      return bytes;
    };
    const Savings savings = {facts_.trains_loops, true, facts_.weight_slice(0)};
    if (Draft whole = *draft(savings); attempt(whole) > budget_)
      try_slicing_batch(savings, attempt);
    if (enough) try_with_arena(*enough, budget_);
  }

  const Compilation& compilation_;
  int64_t budget_;
  Backend& backend_;
  Costs costs_;
  Draft first_;
  JobFacts facts_;
  Plan plain_;
  int64_t plain_scratch_;
  double plain_cost_;
  Program best_;
  double best_cost_ = 0;
};

}  // namespace

int64_t most_weight_slices(int64_t bytes, bool may_offload) {
  return std::min(bytes / least_slice_bytes, may_offload ? most_slices : most_slices_in_memory);
}

Program plain_program(const Compilation& compilation, Backend& backend) {
  Graph graph = *optimize(compilation, {}, backend);
  std::vector<std::string> savings;
  double slowdown = 1;
  if (compilation.marks) {
    Compilation unmarked = compilation;
    unmarked.marks.reset();
    savings = describe_savings(graph, {});
    Costs costs(backend);
    slowdown = costs.of(graph) / costs.of(*optimize(unmarked, {}, backend));
  }
  Program program = make_program(std::move(graph), compilation, backend);
  program.plan.savings = std::move(savings);
  program.plan.estimated_slowdown = slowdown;
  return program;
}

Program fit_to_budget(const Compilation& compilation, Program plain, int64_t budget,
                      bool may_offload, Backend& backend) {
  const auto search = [&](const Compilation& own, Program first) {
    const double slowdown = std::exchange(first.plan.estimated_slowdown, 1);
    Program program = Search(own, budget, backend, std::move(first)).run(may_offload);
    program.plan.estimated_slowdown *= slowdown;
    if (own.scratch_limit == INT64_MAX) return program;
    program.plan.savings.push_back(fmt::format("fewer threads: each kernel's scratch is held to {}",
                                               format_bytes(program.largest_scratch)));
    return program;
  };
  const int64_t scratch = plain.largest_scratch;
  Program best = search(compilation, std::move(plain));
  // A second search takes as long as the first, so it must have something to gain.
  constexpr int64_t least_gain = 256 << 10;
  const int64_t worthwhile = std::max(least_gain, best.plan.total_bytes / 100);
  if (best.plan.total_bytes <= budget || scratch < worthwhile) return best;

  // Most scratch is per thread. Idle threads cost more time than the other savings, so this comes
  // last, and gives up as few as it can.
  Compilation limited = compilation;
  limited.scratch_limit = 0;
  Program lean = plain_program(limited, backend);
  const int64_t least_scratch = lean.largest_scratch;
  if (scratch - least_scratch < worthwhile) return best;
  lean = search(limited, std::move(lean));
  if (lean.plan.total_bytes < best.plan.total_bytes) std::swap(best, lean);
  lean = {};
  for (limited.scratch_limit = scratch / 2;
       best.plan.total_bytes <= budget && limited.scratch_limit > least_scratch / 2;
       limited.scratch_limit /= 2) {
    Program faster = search(limited, plain_program(limited, backend));
    if (faster.plan.total_bytes <= budget) return faster;
    if (limited.scratch_limit < least_gain) break;
  }
  return best;
}

}  // namespace taut
