#include "report/occupancy.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "ir/names.hpp"
#include "memory/peak.hpp"

namespace taut::report {
namespace {

using memory::Item;
using memory::Operation;
using memory::Variable;

class OccupancyTracer {
 public:
  explicit OccupancyTracer(const memory::PlannedModule& planned) : planned_(planned) {
    for (const Variable& tensor : planned.module.graphs[0].tensors) {
      if (tensor.external >= 0 && !tensor.names.empty()) state_.insert(tensor.names[0]);
    }
  }

  Occupancy trace() && {
    Instance main = {0, std::vector<int64_t>(planned_.layout.graphs[0].areas.size(), -1)};
    main.areas[0] = 0;
    for (const int input : planned_.module.graphs[0].inputs) {
      if (Residency* stay = touch(main, input, {.name = "the caller"})) stay->kind = Kind::batch;
    }
    run_whole(main);
    out_.duration = std::max<int64_t>(now_, 1);
    release(0, INT64_MAX);
    return std::move(out_);
  }

 private:
  /// A graph, with the offset at which one site has put each of its areas; -1 outside the arena.
  struct Instance {
    int graph;
    std::vector<int64_t> areas;

    int64_t locate(memory::Address at) const {
      return at.area < 0 || areas[at.area] < 0 ? -1 : areas[at.area] + at.offset;
    }
  };

  Instance callee_of(const Instance& caller, int op, size_t which) const {
    Instance callee = {planned_.module.graphs[caller.graph].ops[op].callees[which]};
    for (const memory::Address binding :
         planned_.layout.graphs[caller.graph].frames[op][which].bindings)
      callee.areas.push_back(caller.locate(binding));
    return callee;
  }

  Kind kind_of(const Variable& tensor, const Operation& writer) {
    const std::string name = tensor.names.empty() ? "" : tensor.names[0];
    if (name == memory::scratch_name) return Kind::scratch;
    if (writer.transfer != Operation::Phase::none) return Kind::loaded;
    if (name.ends_with(experimental::recomputed_name(""))) return Kind::recomputed;
    if (name.starts_with(prefix::accumulator)) return Kind::weight_gradient;
    if (!without_prefix(prefix::gradient, name))
      return is_backward_ && name.empty() ? Kind::backward : Kind::forward;
    is_backward_ = true;
    // A tied weight's gradient starts as that of one of its uses, to which the others are added.
    const auto is_of_weight = [&](const std::string& each) {
      const std::optional<std::string> base = without_prefix(prefix::gradient, each);
      return base && state_.contains(*base);
    };
    return std::ranges::any_of(tensor.names, is_of_weight) ? Kind::weight_gradient : Kind::backward;
  }

  /// Returns null for a tensor outside the arena.
  Residency* touch(const Instance& instance, int tensor, const Operation& op) {
    const Variable& variable = planned_.module.graphs[instance.graph].tensors[tensor];
    const int64_t offset =
        instance.locate(planned_.layout.graphs[instance.graph].addresses[tensor]);
    if (offset < 0 || variable.bytes == 0) return nullptr;
    const auto [open, is_new] = open_.emplace(offset, out_.stays.size());
    if (is_new)
      out_.stays.push_back(
          {offset, variable.bytes, now_, now_, kind_of(variable, op), describe(variable, op)});
    return &out_.stays[open->second];
  }

  void release(int64_t offset, int64_t bytes) {
    for (auto open = open_.lower_bound(offset);
         offset >= 0 && open != open_.end() && open->first - offset < bytes;) {
      out_.stays[open->second].last = std::max<int64_t>(now_ - 1, 0);
      open = open_.erase(open);
    }
  }

  void run_kernel(const Instance& instance, const Operation& op) {
    for (const int tensor : op.operands) touch(instance, tensor, op);
    for (const int tensor : op.results) {
      const Residency* stay = touch(instance, tensor, op);
      // A gradient that is computed in place of a forward value is another thing to the reader.
      const memory::Names& names = planned_.module.graphs[instance.graph].tensors[tensor].names;
      const auto gradient = std::ranges::find_if(
          names, [](const auto& name) { return name.starts_with(prefix::gradient); });
      if (!stay || !is_backward_ || stay->kind != Kind::forward || stay->first == now_ ||
          gradient == names.end())
        continue;
      release(stay->offset, 1);
      Residency* next = touch(instance, tensor, op);
      next->kind = Kind::backward, next->name = *gradient;
    }
    ++now_;
  }

  void run_call_item(const Instance& caller, const Item& item, const Instance& callee) {
    const Operation& op = planned_.module.graphs[caller.graph].ops[item.op];
    if (item.kind == Item::Kind::call_part) return run_part(callee, item.index);
    if (item.kind == Item::Kind::copy_input)
      touch(callee, planned_.module.graphs[callee.graph].inputs[item.index], op);
    if (item.kind != Item::Kind::copy_output) return;
    // All sites share the callee's names, so the caller's are better.
    const Variable& result = planned_.module.graphs[caller.graph].tensors[op.results[item.index]];
    Residency* stay = touch(caller, op.results[item.index], op);
    if (stay && !result.names.empty() && stay->kind == kind_of(result, op))
      stay->name = result.names[0];
  }

  void run_region(const Instance& caller, int index) {
    const Operation& op = planned_.module.graphs[caller.graph].ops[index];
    for (size_t which = 0; which < op.callees.size(); ++which) {
      const Instance callee = callee_of(caller, index, which);
      for (const int input : planned_.module.graphs[callee.graph].inputs) touch(callee, input, op);
      run_whole(callee);
      // The two branches of an If take turns in one place.
      const std::vector<bool>& is_shared =
          planned_.layout.graphs[caller.graph].frames[index][which].is_shared;
      for (size_t area = 0; area < callee.areas.size(); ++area) {
        if (!is_shared[area])
          release(callee.areas[area], planned_.layout.graphs[callee.graph].areas[area].bytes);
      }
    }
    for (const int tensor : op.results) touch(caller, tensor, op);
  }

  void run_part(const Instance& instance, int part) {
    const memory::Parts& parts = planned_.parts[instance.graph];
    Instance callee = {};
    for (int i = parts.starts[part]; i < parts.starts[part + 1]; ++i) {
      const Item& item = parts.items[i];
      const Operation& op = planned_.module.graphs[instance.graph].ops[item.op];
      if (op.kind == Operation::Kind::kernel) {
        run_kernel(instance, op);
      } else if (op.kind == Operation::Kind::call) {
        if (i == parts.starts[part] || parts.items[i - 1].op != item.op)
          callee = callee_of(instance, item.op, 0);
        run_call_item(instance, item, callee);
      } else {
        run_region(instance, item.op);
      }
      for (const auto& [address, bytes] : planned_.layout.graphs[instance.graph].deaths[i])
        release(instance.locate(address), bytes);
    }
  }

  void run_whole(const Instance& instance) {
    for (int part = 0; part < planned_.parts[instance.graph].count(); ++part)
      run_part(instance, part);
  }

  const memory::PlannedModule& planned_;
  std::set<std::string> state_;
  /// By offset: the stays that have not ended.
  std::map<int64_t, size_t> open_;
  int64_t now_ = 0;
  bool is_backward_ = false;
  Occupancy out_;
};

}  // namespace

Occupancy trace_occupancy(const memory::PlannedModule& planned) {
  Occupancy occupancy = OccupancyTracer(planned).trace();
  // Copies that no kernel has seen.
  std::erase_if(occupancy.stays, [](const Residency& stay) { return stay.last < stay.first; });
  return occupancy;
}

}  // namespace taut::report
