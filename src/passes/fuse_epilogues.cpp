// A Map joins the last kernel that it waits for, and so only ever moves towards the start of the
// graph. Therefore no cycle can form.

#include <algorithm>
#include <deque>
#include <unordered_set>

#include "ir/lineage.hpp"
#include "ir/prefetch.hpp"
#include "ir/rewrite.hpp"
#include "ops/regions.hpp"
#include "passes/map_builder.hpp"
#include "passes/passes.hpp"
#include "passes/patterns.hpp"

namespace taut {
namespace {

// Elementwise nodes up to this size, such as an optimizer's factors, can run at any time.
constexpr int64_t negligible_size = 1024;
constexpr size_t max_members = 4;

struct EpilogueGroup {
  Node* head = nullptr;
  SmallVector<Node*, max_members> members;
  /// The shape of the members that read more than the group's own values.
  std::optional<Shape> shape;
  bool is_closed = false;
  /// The values that are read outside it.
  Values results;
};

class EpilogueGrouping {
 public:
  EpilogueGrouping(const Graph& graph, const std::function<bool(const Node&)>& can_be_head)
      : graph_(graph),
        uses_(use_counts(graph)),
        waits_for_(graph.nodes().size(), -1),
        group_of_(graph.nodes().size()),
        is_update_(graph.nodes().size()) {
    for (const Update& update : graph.updates) is_update_[update.value.node().position] = true;
    for (const auto& node : graph.nodes()) {
      prefetch_ahead(graph.nodes(), node->position);
      int64_t& last = waits_for_[node->position];
      for (const Value x : node->operands) last = std::max(last, waits_for_[x.node().position]);
      if (last >= 0 && group_of_[last] && join(*node, *group_of_[last])) continue;
      const bool is_elementwise =
          node->op.as<Elementwise>() || node->op.as<Cast>() || node->op.as<Map>();
      if (node->operands.empty() || is_view(node->op) ||
          (is_elementwise && node->types[0].size() <= negligible_size))
        continue;
      last = static_cast<int64_t>(node->position);
      if (can_be_head(*node)) group_of_[last] = &groups.emplace_back(EpilogueGroup{node.get()});
    }
    find_results();
  }

  /// The groups are in the order of their heads.
  std::deque<EpilogueGroup> groups;

 private:
  /// The group in whose Map x is, under any reshapes.
  EpilogueGroup* owner(Value x) const {
    x = skip_all<Reshape>(x);
    EpilogueGroup* group = group_of_[x.node().position];
    return group && (&x.node() != group->head || x.index() == 0) ? group : nullptr;
  }

  bool join(Node& node, EpilogueGroup& group) {
    if (group.is_closed || group.members.size() == max_members || !is_fusible(node)) return false;
    bool reads_more = false;
    for (const Value x : node.operands) {
      if (owner(x) == &group) continue;
      if (waits_for_[x.node().position] == static_cast<int64_t>(group.head->position)) return false;
      reads_more = true;
    }
    // Only a matrix is sure to be row-major, and so to reshape in place.
    const Shape &shape = node.types[0].shape, &own = group.head->types[0].shape;
    if ((own.size() != 2 && shape != own) || (reads_more && group.shape.value_or(shape) != shape))
      return false;
    if (is_update_[node.position] && !can_update(node, group)) return false;

    if (reads_more) group.shape = shape;
    group.is_closed = is_update_[node.position];
    group.members.push_back(&node);
    group_of_[node.position] = &group;
    return true;
  }

  /// State is written in place only by a node that gives nothing else, and reads no other state.
  bool can_update(const Node& node, const EpilogueGroup& group) const {
    const auto is_state = [](Value x) {
      x = under_views(x);
      return x.defined_by<Input>() && root_weight(x);
    };
    const auto has_one_reader = [&](Value x) {
      while (x.defined_by<Reshape>() && uses_[x.node().position] == 1) x = x.operand(0);
      return uses_[x.node().position] == 1;
    };
    return group.members.empty() && group.head->types.size() == 1 &&
           std::ranges::none_of(group.head->operands, is_state) &&
           std::ranges::all_of(node.operands,
                               [&](Value x) { return owner(x) != &group || has_one_reader(x); });
  }

  void find_results() {
    const auto read = [&](Value x, const EpilogueGroup* reader) {
      EpilogueGroup* const group = owner(x);
      if (group && group != reader && std::ranges::count(group->results, skip_all<Reshape>(x)) == 0)
        group->results.push_back(skip_all<Reshape>(x));
    };
    for (const auto& node : graph_.nodes()) {
      prefetch_ahead(graph_.nodes(), node->position);
      if (node->op.as<Reshape>()) continue;
      for (const Value x : node->operands) read(x, group_of_[node->position]);
    }
    for (const Value root : graph_.roots()) read(root, nullptr);
  }

  const Graph& graph_;
  std::vector<int> uses_;
  /// For each node, the position of the last kernel that must run first. A kernel has its own.
  std::vector<int64_t> waits_for_;
  std::vector<EpilogueGroup*> group_of_;
  std::vector<bool> is_update_;
};

/// Returns the values that the new node's results stand for. Equal groups share one op from
/// `known`.
Values emit_fused(const EpilogueGroup& group, std::unordered_set<Op>& known) {
  Node& head = *group.head;
  MapBuilder map;
  map.scalar_for(head.result());
  SmallVector<const Node*, max_members + 1> inside = {&head};
  for (Node* member : group.members) {
    for (const Value x : member->operands) {
      if (std::ranges::count(inside, &skip_all<Reshape>(x).node()) > 0)
        map.alias(x, skip_all<Reshape>(x));
    }
    map.add(*member);
    inside.push_back(member);
  }
  Values operands = head.operands, replaced = group.results;
  operands.insert(operands.end(), map.operands().begin() + 1, map.operands().end());
  for (size_t i = 1; i < head.types.size(); ++i) replaced.push_back(head.result(i));
  const Fused op = {region_of(head), std::move(map).finish(group.results),
                    group.shape.value_or(head.types[0].shape)};
  head.graph->add(*known.emplace(op).first, operands);
  return replaced;
}

}  // namespace

bool fuse_epilogues(Graph& graph, const std::function<bool(const Node&)>& can_be_head) {
  std::deque<EpilogueGroup> groups = EpilogueGrouping(graph, can_be_head).groups;
  std::erase_if(groups, [](const EpilogueGroup& group) { return group.members.empty(); });
  if (groups.empty()) return false;

  Replacements replacements(2 * groups.size());
  std::unordered_set<Op> known;
  auto next = groups.begin();
  rewrite_nodes(graph, [&](Node& node) {
    if (next == groups.end() || next->head != &node) return Values{};
    const Values replaced = emit_fused(*next++, known);
    Node& fused = *graph.nodes().back();
    for (size_t i = 0; i < replaced.size(); ++i) {
      fused.result(i).suggest_name(replaced[i].name());
      replacements[replaced[i]] = reshape(fused.result(i), replaced[i].shape());
    }
    return Values{};
  });
  replace_values(graph, replacements);
  return true;
}

}  // namespace taut
