#include "compile/costs.hpp"

#include <algorithm>
#include <map>

#include "base/types.hpp"
#include "ctc/planner.hpp"
#include "ops/communication.hpp"
#include "ops/constant.hpp"
#include "ops/control_flow.hpp"
#include "ops/ctc.hpp"
#include "ops/markers.hpp"
#include "ops/projected_entropy.hpp"
#include "ops/regions.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

/// Returns text such as `"a", "b", "c" and 2 more (12.00 MiB)`, with the largest first.
std::string tally(const std::map<std::string, int64_t>& bytes_by_name) {
  constexpr size_t most_names = 3;
  std::vector<std::string> names;
  int64_t total = 0;
  for (const auto& [name, bytes] : bytes_by_name) names.push_back(name), total += bytes;
  std::ranges::stable_sort(names, {}, [&](const auto& name) { return -bytes_by_name.at(name); });
  const size_t more = names.size() - std::min(names.size(), most_names);
  names.resize(names.size() - more);
  return fmt::format("{}{} ({})", quoted_list(names),
                     more > 0 ? fmt::format(" and {} more", more) : "", format_bytes(total));
}

/// Returns a size such as "568MiB" that is at least `bytes`, and at most 1% more.
std::string round_size_up(int64_t bytes) {
  for (const auto& [unit, shift] : {std::pair("GiB", 30), {"MiB", 20}, {"KiB", 10}}) {
    if (bytes >> shift >= 100)
      return fmt::format("{}{}", ceil_div(bytes, int64_t{1} << shift), unit);
  }
  return std::to_string(bytes);
}

/// Names the largest part of the `needed` bytes, and says how to shrink it.
std::string largest_part(const Plan& plan, int64_t needed, bool offloads) {
  // This includes the optimizer state that an evaluation leaves idle.
  const int64_t state = needed - plan.arena_bytes - plan.constant_bytes - plan.overhead_bytes;
  if (plan.constant_bytes >= std::max(plan.arena_bytes, state)) {
    return fmt::format("Constants, such as quantised weights, take {} and always stay in memory.",
                       format_bytes(plan.constant_bytes));
  }
  if (state >= plan.arena_bytes) {
    const bool is_mostly_state = plan.state_bytes > plan.weight_bytes;
    return fmt::format(
        "Weights and optimizer state take {}{}.{}", format_bytes(state),
        offloads ? ", in pieces that are too small to offload"
                 : "; with an offload folder they can lie on a disk",
        is_mostly_state ? " The option optimizer_state can make the state smaller." : "");
  }
  std::string text = fmt::format("The arena takes {}", format_bytes(plan.arena_bytes));
  if (!plan.largest_at_peak.empty()) {
    const auto& [name, bytes] = plan.largest_at_peak[0];
    text += fmt::format(", with {} for \"{}\"", format_bytes(bytes), name);
  }
  return text + (offloads
                     ? "; a smaller batch or shorter inputs may need less."
                     : "; a smaller batch, shorter inputs or an offload folder may need less.");
}

}  // namespace

void for_each_node(const Graph& graph, const std::function<void(Node&)>& visit) {
  for (const auto& node : graph.nodes()) {
    visit(*node);
    if (!runs_subgraphs(node->op)) continue;
    for (const Region& region : node->op.regions()) for_each_node(*region, visit);
  }
}

double Costs::of(const Node& node) {
  if (node.operands.empty() || is_view(node.op) || node.op.as<Marker>()) return 0;
  if (const auto* ctc = node.op.as<CtcLoss>()) {
    // The back end's estimate knows nothing of the tables, which segments compute twice.
    constexpr double cycles_per_second = 3e9;
    return ctc::cycles_of(ctc->plan(node, 1).loss()) / cycles_per_second;
  }
  if (!runs_subgraphs(node.op)) {
    Ints key;
    for (const Value x : node.operands) {
      key.insert(key.end(), {static_cast<int64_t>(x.dtype()), x.defined_by<Broadcast>() ? -1 : -2});
      key.insert(key.end(), x.shape().begin(), x.shape().end());
    }
    const auto [entry, is_new] = known_[node.op].try_emplace(key);
    if (is_new && !communicates(node.op)) entry->second = backend_.estimate_seconds(node);
    return entry->second;
  }
  double cost = 0;
  for (const Region& region : node.op.regions()) cost += of(*region);
  const Loop* loop = node.op.as<Loop>();
  if (!loop) return cost;
  if (loop->max_trips > 0) return cost * loop->max_trips;
  constexpr double usual_trips = 100, endless = 1e9;
  const double trips = uniform_value(node.operands[0]).value_or(endless);
  return cost * (trips < endless ? trips : usual_trips);
}

double Costs::of(const Graph& graph) {
  double cost = 0;
  for (const auto& node : graph.nodes()) cost += of(*node);
  return cost;
}

double cost_of(const memory::Spills& spills) {
  // The higher speed lies between those of the page cache and a fast disk. Whoever needs offload is
  // unlikely to have a cache for very large files, which then have an ordinary disk's.
  constexpr int64_t most_cached_bytes = int64_t{8} << 30;
  constexpr double call_seconds = 1e-5;
  const double bytes_per_second = spills.file_bytes > most_cached_bytes ? 5e8 : 2e9;
  return spills.moved_bytes / bytes_per_second + spills.transfers.size() * call_seconds;
}

std::vector<std::string> describe_savings(const Graph& graph, const Savings& savings) {
  const std::string suffix = experimental::recomputed_name("");
  std::map<std::string, int64_t> recomputed, sliced;
  bool has_replays = false;
  int64_t chunk = 0, tables = 0;
  for_each_node(graph, [&](Node& node) {
    has_replays |= node.op.as<Marker>() != nullptr;
    if (const auto* input = node.op.as<Input>();
        input && input->part && input->role == Role::weight)
      sliced[node.names[0]] += input->type.byte_size();
    if (const auto* op = node.op.as<ProjectedEntropyGradient>()) chunk = std::max(chunk, op->chunk);
    if (const auto* op = node.op.as<CtcLoss>()) tables = std::max(tables, op->memory);
    for (const Value x : node.results()) {
      const Value stored = under_views(x);
      if (x.name().ends_with(suffix) && (x == stored || stored.name().empty()))
        recomputed[x.name().substr(0, x.name().size() - suffix.size())] = x.type().byte_size();
    }
  });

  std::vector<std::string> lines;
  if (has_replays)
    lines.push_back("recomputed: " + (recomputed.empty() ? "unnamed values" : tally(recomputed)));
  if (savings.checkpoints_loops) lines.emplace_back("recomputed: each trip of a loop");
  if (!sliced.empty()) lines.push_back("sliced: " + tally(sliced));
  if (chunk > 0) lines.push_back(fmt::format("sliced: the logits, into at most {} rows", chunk));
  if (tables > 0)
    lines.push_back("sliced: the tables of CTC, into at most " + format_bytes(tables));
  if (savings.batch_slices > 1)
    lines.push_back(fmt::format("sliced: the batch, into {}", savings.batch_slices));
  return lines;
}

std::vector<std::string> describe_offload(const Program& program) {
  std::map<std::string, int64_t> weights, others;
  for (const Program::State& state : program.state) {
    const bool is_weight = state.input.role == Role::weight;
    if (state.is_offloaded && !(is_weight && state.input.part))
      (is_weight ? weights : others)[state.name] += state.bytes();
  }
  std::vector<std::string> lines;
  for (const auto* group : {&weights, &others}) {
    if (!group->empty()) lines.push_back("offloaded: " + tally(*group));
  }
  const auto& [transfers, file_bytes, moved_bytes] = program.spills;
  if (file_bytes > 0)
    lines.push_back(
        fmt::format("offloaded: activations and gradients ({})", format_bytes(file_bytes)));
  if (moved_bytes > 0)
    lines.push_back(fmt::format("moved: {} in each run", format_bytes(moved_bytes)));
  return lines;
}

std::string refusal_hint(const Plan& smallest, int64_t needed, bool offloads) {
  return fmt::format(
      "a budget of {} would hold that, of which {} is overhead such as Taut's code and the graph. "
      "{}",
      round_size_up(needed), format_bytes(smallest.overhead_bytes),
      largest_part(smallest, needed, offloads));
}

}  // namespace taut
