#include "memory/parts.hpp"

#include <utility>

namespace taut::memory {
namespace {

using Kind = ScheduleEntry::Kind;

bool is_copy(const ScheduleEntry& entry) {
  return entry.kind == Kind::copy_input || entry.kind == Kind::copy_output ||
         entry.kind == Kind::copy_modified;
}

/// Returns for each gap of each graph whether something outside the graph happens there.
std::vector<std::vector<bool>> find_cuts(const Module& module, const Placement& placement,
                                         const std::vector<int>& order) {
  std::vector<std::vector<bool>> cuts;
  for (const auto& entries : placement) cuts.emplace_back(entries.size() + 1);
  for (auto g = order.rbegin(); g != order.rend(); ++g) {
    const std::vector<ScheduleEntry>& entries = placement[*g];
    for (size_t i = 0; i < entries.size(); ++i) {
      if (entries[i].kind != Kind::segment) continue;
      // An exit follows at the latest, so there is a next entry.
      if (is_copy(entries[i + 1]) || cuts[*g][i + 1]) {
        cuts[module.graphs[*g].ops[entries[i].op].callees[0]][entries[i].end] = true;
      }
    }
  }
  return cuts;
}

}  // namespace

std::vector<Parts> partition(const Module& module, const Placement& placement) {
  const std::vector<int> order = callees_first(module);
  const auto cuts = find_cuts(module, placement, order);
  std::vector<Parts> all(module.graphs.size());
  // For each gap of each graph, this counts the parts that have begun.
  std::vector<std::vector<int>> begun(module.graphs.size());

  for (const int g : order) {
    Parts& parts = all[g];
    parts.starts.clear();
    bool is_cut = true;
    const auto add = [&](Item::Kind kind, int op, int index) {
      if (std::exchange(is_cut, false))
        parts.starts.push_back(static_cast<int>(parts.items.size()));
      parts.items.push_back({kind, op, index, static_cast<int>(parts.starts.size()) - 1});
    };

    for (const ScheduleEntry& entry : placement[g]) {
      is_cut |= cuts[g][begun[g].size()];
      begun[g].push_back(static_cast<int>(parts.starts.size()));
      switch (entry.kind) {
        case Kind::op: add(Item::Kind::op, entry.op, 0); break;
        case Kind::copy_input: add(Item::Kind::copy_input, entry.op, entry.index); break;
        case Kind::copy_output: add(Item::Kind::copy_output, entry.op, entry.index); break;
        case Kind::copy_modified: add(Item::Kind::copy_modified, entry.op, entry.index); break;
        case Kind::segment: {
          const std::vector<int>& callee = begun[module.graphs[g].ops[entry.op].callees[0]];
          for (int part = callee[entry.index]; part < callee[entry.end]; ++part) {
            add(Item::Kind::call_part, entry.op, part);
          }
          break;
        }
        case Kind::enter:
        case Kind::exit: break;
      }
    }
    begun[g].push_back(static_cast<int>(parts.starts.size()));
    parts.starts.push_back(static_cast<int>(parts.items.size()));
  }
  return all;
}

}  // namespace taut::memory
