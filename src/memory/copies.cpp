#include "memory/copies.hpp"

#include <algorithm>
#include <climits>
#include <tuple>
#include <unordered_map>

namespace taut::memory {
namespace {

using Kind = ScheduleEntry::Kind;
constexpr int never = INT_MAX;

/// All that a caller needs to know of a graph. A gap g lies just before entry g.
struct Summary {
  int entries = 0;
  /// By input: the gap at which it must arrive, or never.
  std::vector<int> arrivals;
  /// By output, and by input: the gap from which it no longer changes.
  std::vector<int> outputs_final, inputs_final;
  /// By output: the input that it is, or -1.
  std::vector<int> passed_through;
  /// The gap before the first branch or loop, at any depth.
  int flush = never;
};

struct Event {
  int gap;
  Kind kind;
  int index;

  // In one gap, what the last op finished leaves before what the next one needs arrives.
  auto key() const { return std::tuple(gap, kind == Kind::copy_input, kind, index); }
};

/// Lays one call out as entries of its caller.
class CallCopies {
 public:
  CallCopies(const Operation& call, int op, const Summary& callee,
             std::vector<ScheduleEntry>& entries)
      : call_(call), op_(op), callee_(callee), entries_(entries), arrived_(call.operands.size()) {}

  void on_enter_and_exit() {
    add(Kind::enter);
    for (int i = 0; i < std::ssize(call_.operands); ++i) copy_in(i);
    run_to(callee_.entries);
    for (int i = 0; i < std::ssize(call_.results); ++i) add(Kind::copy_output, i);
    for (const int i : call_.modified) add(Kind::copy_modified, i);
    add(Kind::exit);
  }

  void just_in_time() {
    const std::vector<Event> events = list_events();
    std::unordered_map<int, std::vector<int>> inputs_reading;
    for (const Event& event : events) {
      const int input = input_of(event);
      if (input >= 0) inputs_reading[call_.operands[input]].push_back(input);
    }

    add(Kind::enter);
    for (const Event& event : events) {
      run_to(event.gap);
      if (event.kind == Kind::copy_modified) {
        std::vector<int>& aliases = inputs_reading[call_.operands[event.index]];
        std::sort(aliases.begin(), aliases.end());
        for (const int alias : aliases) copy_in(alias);
      }
      if (input_of(event) >= 0) copy_in(input_of(event));
      if (event.kind != Kind::copy_input) add(event.kind, event.index);
    }
    run_to(callee_.entries);
    add(Kind::exit);
  }

 private:
  std::vector<Event> list_events() const {
    std::vector<Event> events;
    for (int i = 0; i < std::ssize(call_.operands); ++i) {
      if (callee_.arrivals[i] != never)
        events.push_back({callee_.arrivals[i], Kind::copy_input, i});
    }
    for (int i = 0; i < std::ssize(call_.results); ++i) {
      events.push_back({callee_.outputs_final[i], Kind::copy_output, i});
    }
    for (const int i : call_.modified) {
      events.push_back({callee_.inputs_final[i], Kind::copy_modified, i});
    }
    std::sort(events.begin(), events.end(),
              [](const Event& a, const Event& b) { return a.key() < b.key(); });
    return events;
  }

  int input_of(const Event& event) const {
    return event.kind == Kind::copy_output ? callee_.passed_through[event.index] : event.index;
  }

  void add(Kind kind, int index = 0, int end = 0) { entries_.push_back({kind, op_, index, end}); }

  void copy_in(int input) {
    if (!arrived_[input]) add(Kind::copy_input, input);
    arrived_[input] = true;
  }

  // A segment starts at the flush even if this call copies nothing there: its callers may.
  void run_to(int gap) {
    if (reached_ < callee_.flush && callee_.flush < gap) run_to(callee_.flush);
    if (reached_ < gap) add(Kind::segment, reached_, gap);
    reached_ = gap;
  }

  const Operation& call_;
  int op_;
  const Summary& callee_;
  std::vector<ScheduleEntry>& entries_;
  std::vector<bool> arrived_;
  int reached_ = 0;
};

Summary summarize(const Procedure& graph, const std::vector<ScheduleEntry>& entries,
                  const std::vector<Summary>& summaries) {
  Summary summary = {static_cast<int>(entries.size())};
  std::vector<int> first_use(graph.tensors.size(), never), after_write(graph.tensors.size(), never);
  int after_first_op = summary.entries;
  // Where an outer copy must go to be ahead of the run of inner ones that ends at this entry.
  int ahead = 0;
  for (int gap = 0; gap < summary.entries; ++gap) {
    const ScheduleEntry& entry = entries[gap];
    const Operation& op = graph.ops[entry.op];
    const auto use = [&](int tensor) { first_use[tensor] = std::min(first_use[tensor], ahead); };
    bool flushes = false;
    if (entry.kind == Kind::op) {
      for (const int tensor : op.operands) use(tensor);
      for (const int tensor : op.results) use(tensor), after_write[tensor] = gap + 1;
      after_first_op = std::min(after_first_op, gap + 1);
      flushes = op.kind != Operation::Kind::kernel;
    } else if (entry.kind == Kind::copy_input) {
      use(op.operands[entry.index]);
    } else if (entry.kind == Kind::copy_output) {
      after_write[op.results[entry.index]] = gap + 1;
    } else if (entry.kind == Kind::copy_modified) {
      after_write[op.operands[entry.index]] = gap + 1;
    } else if (entry.kind == Kind::segment) {
      flushes = entry.index == summaries[op.callees[0]].flush;
    }
    if (flushes) summary.flush = std::min(summary.flush, ahead);
    if (entry.kind != Kind::copy_input) ahead = gap + 1;
  }

  const auto final_from = [&](int tensor) {
    return after_write[tensor] == never ? after_first_op : after_write[tensor];
  };
  std::vector<int> input_number(graph.tensors.size(), -1);
  for (const int input : graph.inputs) {
    input_number[input] = static_cast<int>(summary.arrivals.size());
    summary.arrivals.push_back(std::min(first_use[input], summary.flush));
    summary.inputs_final.push_back(final_from(input));
  }
  for (const int output : graph.outputs) {
    summary.outputs_final.push_back(final_from(output));
    summary.passed_through.push_back(input_number[output]);
  }
  return summary;
}

}  // namespace

Placement place_copies(const Module& module, CopyStrategy strategy) {
  Placement placement(module.graphs.size());
  std::vector<Summary> summaries(module.graphs.size());
  for (const int g : callees_first(module)) {
    const Procedure& graph = module.graphs[g];
    for (int i = 0; i < std::ssize(graph.ops); ++i) {
      const Operation& op = graph.ops[i];
      if (op.kind != Operation::Kind::call) {
        placement[g].push_back({Kind::op, i});
        continue;
      }
      CallCopies site(op, i, summaries[op.callees[0]], placement[g]);
      strategy == CopyStrategy::just_in_time ? site.just_in_time() : site.on_enter_and_exit();
    }
    summaries[g] = summarize(graph, placement[g], summaries);
  }
  return placement;
}

}  // namespace taut::memory
