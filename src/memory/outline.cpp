#include "memory/outline.hpp"

#include <algorithm>
#include <climits>
#include <map>
#include <queue>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "base/dense_map.hpp"
#include "base/types.hpp"

// A kernel that occurs once in each layer is an anchor: growing a window around all its occurrences
// at once, for as long as they agree, finds the layer. Each code is tried as an anchor, and the
// windows that gain most are taken first. That is near linear, since one window answers for all
// the codes in it that are as frequent as its anchor.

namespace taut::memory {
namespace {

using Kind = Operation::Kind;

/// Equal windows of ops, which start at `starts`.
struct Repeat {
  std::vector<int> starts;
  int length = 0;
  double gain = 0;
};

/// What crosses a graph's boundary lasts beyond any window.
Spans open_spans(const Procedure& graph) {
  Spans spans(graph);
  const auto open = [&](size_t tensor) { spans.first[tensor] = -1, spans.last[tensor] = INT_MAX; };
  for (const int tensor : graph.outputs) spans.last[tensor] = INT_MAX;
  std::ranges::for_each(graph.inputs, open);
  for (size_t tensor = 0; tensor < graph.tensors.size(); ++tensor) {
    if (graph.tensors[tensor].external >= 0) open(tensor);
  }
  return spans;
}

/// One operand or result, among those of all the ops in a row. Two windows have the same wiring if
/// each slot is equally far from the last or the next one of its tensor inside the window.
struct TensorUse {
  int previous = -1;
  int next = INT_MAX;
  int64_t bytes = 0;
  /// Whether its op is the first to touch the tensor.
  bool is_new = false;
};

/// What two ops must share, apart from their wiring. Comparing windows reads only these and slots.
struct Head {
  int code, operands, results;
  Context context;
  Kind kind;
  bool operator==(const Head&) const = default;
};

class RepeatFinder {
 public:
  RepeatFinder(const Procedure& graph, const Spans& spans)
      : graph_(graph), taken_(graph.ops.size()) {
    std::vector<int> latest(graph.tensors.size(), -1);
    for (int i = 0; i < std::ssize(graph.ops); ++i) {
      for (const int tensor : tensors_of(graph.ops[i])) {
        const auto slot = static_cast<int>(slots_.size());
        if (latest[tensor] >= 0) slots_[latest[tensor]].next = slot;
        slots_.push_back({std::exchange(latest[tensor], slot), INT_MAX, graph.tensors[tensor].bytes,
                          spans.first[tensor] == i});
      }
      first_slots_.push_back(static_cast<int>(slots_.size()));
      const Operation& op = graph.ops[i];
      heads_.push_back({op.code, static_cast<int>(op.operands.size()),
                        static_cast<int>(op.results.size()), op.context, op.kind});
    }
  }

  std::vector<Repeat> find(double threshold) {
    std::map<int, std::vector<int>> occurrences;
    for (int i = 0; i < std::ssize(graph_.ops); ++i) {
      if (graph_.ops[i].kind == Kind::kernel) occurrences[graph_.ops[i].code].push_back(i);
    }

    std::priority_queue<std::pair<double, int>> anchors;
    std::vector<size_t> answered_for(graph_.ops.size());
    for (const auto& [code, positions] : occurrences) {
      if (positions.size() < 2) continue;
      const Repeat match =
          answered_for[positions[0]] == positions.size() ? Repeat{} : grow(positions);
      for (const int start : match.starts) {
        std::fill_n(answered_for.begin() + start, match.length, match.starts.size());
      }
      anchors.emplace(match.gain, -code);
    }

    // A window can only shrink when others are taken, so a stale gain is an upper bound.
    std::vector<Repeat> matches;
    while (!anchors.empty()) {
      const auto [promised, code] = anchors.top();
      anchors.pop();
      std::vector<int>& positions = occurrences[-code];
      std::erase_if(positions, [&](int i) { return taken_[i]; });
      Repeat match = grow(positions);
      if (match.gain < promised) {
        anchors.emplace(match.gain, code);
      } else if (match.gain >= threshold && match.length >= (threshold < 0 ? 1 : 2)) {
        for (const int start : match.starts)
          std::fill_n(taken_.begin() + start, match.length, true);
        matches.push_back(std::move(match));
      }
    }
    return matches;
  }

 private:
  Repeat grow(const std::vector<int>& anchors) const {
    if (anchors.size() < 2) return {};
    int room = INT_MAX;
    for (size_t i = 1; i < anchors.size(); ++i) room = std::min(room, anchors[i] - anchors[i - 1]);

    int before = 0, after = 0;
    while (after < room && agree(anchors, after, 0, after + 1)) ++after;
    if (after == 0) return {};
    while (before + after < room && agree(anchors, -before - 1, -before - 1, after)) ++before;

    Repeat match = {anchors, before + after};
    for (int& start : match.starts) start -= before;
    for (int i = 0; i < match.length; ++i) match.gain += graph_.ops[match.starts[0] + i].value;
    match.gain *= static_cast<double>(anchors.size() - 1);
    return match;
  }

  /// Whether the ops at `offset` from the anchors are the same, in windows from `begin` to `end`.
  bool agree(const std::vector<int>& anchors, int offset, int begin, int end) const {
    if (anchors.front() + offset < 0 || anchors.back() + offset >= std::ssize(graph_.ops)) {
      return false;
    }
    const auto describe_slot = [&](int anchor, int index) {
      const int at = first_slots_[anchor + offset] + index;
      const TensorUse& slot = slots_[at];
      return std::tuple(slot.previous >= first_slots_[anchor + begin] ? at - slot.previous : 0,
                        slot.next < first_slots_[anchor + end] ? slot.next - at : 0, slot.bytes,
                        slot.is_new);
    };
    const int first = anchors.front();
    return std::ranges::all_of(anchors, [&](int anchor) {
      const int position = anchor + offset;
      if (taken_[position] || heads_[position].kind != Kind::kernel) return false;
      if (heads_[position] != heads_[first + offset]) return false;
      for (int i = 0; i < first_slots_[position + 1] - first_slots_[position]; ++i) {
        if (describe_slot(anchor, i) != describe_slot(first, i)) return false;
      }
      return true;
    });
  }

  const Procedure& graph_;
  std::vector<Head> heads_;
  std::vector<TensorUse> slots_;
  /// The index of each op's first slot, with one more entry for the end.
  std::vector<int> first_slots_ = {0};
  std::vector<bool> taken_;
};

/// A window's tensors in the order in which it meets them; the callee numbers them so.
std::vector<int> tensors_in(const Procedure& graph, int start, int length) {
  std::vector<int> tensors;
  DenseSet<int> met;
  for (int i = start; i < start + length; ++i) {
    for (const int tensor : tensors_of(graph.ops[i])) {
      if (met.insert(tensor).second) tensors.push_back(tensor);
    }
  }
  return tensors;
}

/// Makes the graph for a match, and puts a call of it in `calls` under each start. The caller
/// loses the names of the tensors that it no longer has a use for.
Procedure extract(Procedure& caller, const Spans& spans, const Repeat& match, int index,
                  std::map<int, std::pair<Operation, int>>& calls) {
  std::vector<std::vector<int>> sites;
  for (const int start : match.starts) sites.push_back(tensors_in(caller, start, match.length));
  std::unordered_map<int, int> numbers;
  for (const int tensor : sites[0]) numbers.emplace(tensor, numbers.size());
  const auto outlives = [&](size_t site, int tensor) {
    return spans.last[sites[site][tensor]] >= match.starts[site] + match.length;
  };

  Procedure callee = {fmt::format("outlined{}", index)};
  std::vector<bool> written(sites[0].size()), crosses;
  for (int i = 0; i < match.length; ++i) {
    Operation& op = callee.ops.emplace_back(caller.ops[match.starts[0] + i]);
    for (int& tensor : op.operands) tensor = numbers.at(tensor);
    for (int& tensor : op.results) written[tensor = numbers.at(tensor)] = true;
  }
  for (int tensor = 0; tensor < std::ssize(written); ++tensor) {
    const bool is_input = spans.first[sites[0][tensor]] < match.starts[0];
    bool is_output = false;
    for (size_t site = 0; !is_input && site < sites.size(); ++site)
      is_output |= outlives(site, tensor);
    if (is_input) callee.inputs.push_back(tensor);
    if (is_output) callee.outputs.push_back(tensor);
    callee.tensors.push_back({caller.tensors[sites[0][tensor]].bytes});
    crosses.push_back(is_input || is_output);
  }
  for (Variable& tensor : callee.tensors) tensor.names.reserve(sites.size());
  for (size_t site = 0; site < sites.size(); ++site) {
    for (size_t tensor = 0; tensor < crosses.size(); ++tensor) {
      if (site > 0 && sites[site][tensor] == sites[0][tensor]) continue;
      Names& names = caller.tensors[sites[site][tensor]].names;
      Names own = crosses[tensor] ? Names(names) : std::exchange(names, {});
      for (std::string& name : own) callee.tensors[tensor].names.push_back(std::move(name));
    }
  }

  for (size_t site = 0; site < sites.size(); ++site) {
    Operation call = {.kind = Kind::call,
                      .callees = {index},
                      .context = callee.ops[0].context,
                      .name = fmt::format("call {} of {}", site, callee.name)};
    for (const int input : callee.inputs) {
      if (written[input] && outlives(site, input)) {
        call.modified.push_back(static_cast<int>(call.operands.size()));
      }
      call.operands.push_back(sites[site][input]);
    }
    for (const int output : callee.outputs) call.results.push_back(sites[site][output]);
    calls[match.starts[site]] = {std::move(call), match.length};
  }
  return callee;
}

}  // namespace

void outline(Module& module, double threshold) {
  for (const int g : callees_first(module)) {
    Procedure graph = std::move(module.graphs[g]);
    const Spans spans = open_spans(graph);
    // Maps the position of a window's first op to the call that replaces it, and the window's
    // length.
    std::map<int, std::pair<Operation, int>> calls;
    for (const Repeat& match : RepeatFinder(graph, spans).find(threshold)) {
      const auto index = static_cast<int>(module.graphs.size());
      module.graphs.push_back(extract(graph, spans, match, index, calls));
    }

    std::vector<Operation> ops;
    auto next = graph.ops.begin();
    for (auto& [start, call] : calls) {
      std::move(next, graph.ops.begin() + start, std::back_inserter(ops));
      ops.push_back(std::move(call.first));
      next = graph.ops.begin() + start + call.second;
    }
    std::move(next, graph.ops.end(), std::back_inserter(ops));
    graph.ops = std::move(ops);
    module.graphs[g] = std::move(graph);
  }
}

}  // namespace taut::memory
