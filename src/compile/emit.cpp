#include "compile/emit.hpp"

namespace taut {
namespace {

using memory::Frame;
using memory::Item;
using memory::Operation;

class Emitter {
 public:
  Emitter(const memory::PlannedModule& planned, const KernelTable& kernels,
          const std::vector<step::TripCounts>& trip_counts, Program& program)
      : graphs_(planned.module.graphs),
        parts_(planned.parts),
        layouts_(planned.layout.graphs),
        swaps_carried_(planned.layout.swaps_carried),
        kernels_(kernels),
        trip_counts_(trip_counts),
        program_(program),
        slots_(graphs_.size()),
        part_blocks_(graphs_.size()) {
    program.slot_count = Location::first_state + static_cast<int>(program.state.size());
    for (const int graph : callees_first(planned.module)) {
      assign_slots(graph);
      for (int part = 0; part < parts_[graph].count(); ++part) emit_part(graph, part);
    }
    Block main;
    call_whole(0, main);
    program.main_block = add(std::move(main));
  }

  Location locate(int graph, memory::Address address) const {
    return address.area < 0 ? Location{} : Location{slots_[graph][address.area], address.offset};
  }
  Location locate(int graph, int tensor) const {
    return locate(graph, layouts_[graph].addresses[tensor]);
  }

 private:
  void assign_slots(int graph) {
    std::vector<int>& slots = slots_[graph];
    slots.assign(layouts_[graph].areas.size(), Location::arena);
    if (graph > 0) {
      for (int& slot : slots) slot = program_.slot_count++;
      return;
    }
    for (size_t tensor = 0; tensor < graphs_[0].tensors.size(); ++tensor) {
      const int state = graphs_[0].tensors[tensor].external;
      if (state >= 0) slots[layouts_[0].addresses[tensor].area] = Location::first_state + state;
    }
  }

  int add(Block block) {
    block.steps.shrink_to_fit(), block.deaths.shrink_to_fit();
    program_.blocks.push_back(std::move(block));
    return static_cast<int>(program_.blocks.size()) - 1;
  }

  void emit_part(int graph, int part) {
    const std::vector<Item>& items = parts_[graph].items;
    Block block;
    for (int i = parts_[graph].starts[part]; i < parts_[graph].starts[part + 1]; ++i) {
      const Operation& op = graphs_[graph].ops[items[i].op];
      const std::vector<Frame>& frames = layouts_[graph].frames[items[i].op];
      switch (op.kind) {
        case Operation::Kind::kernel: emit_kernel(graph, op, block); break;
        case Operation::Kind::branch: emit_branch(graph, op, frames, block); break;
        case Operation::Kind::loop: emit_loop({graph, op, op.callees[0], frames[0]}, block); break;
        case Operation::Kind::call: {
          const CallSite site = {graph, op, op.callees[0], frames[0]};
          if (i == 0 || items[i - 1].op != items[i].op) bind(site, block);
          emit_call_item(site, items[i], block);
        }
      }
      for (const auto& [address, bytes] : layouts_[graph].deaths[i]) {
        block.deaths.push_back({block.steps.size(), locate(graph, address), bytes});
      }
    }
    part_blocks_[graph].push_back(add(std::move(block)));
  }

  void emit_kernel(int graph, const Operation& op, Block& block) const {
    if (op.transfer != Operation::Phase::none) {
      const int tensor = op.operands.empty() ? op.results[0] : op.operands[0];
      block.steps.emplace_back(
          step::Transfer{op.code, locate(graph, tensor), op.transfer == Operation::Phase::finish});
      return;
    }
    using Source = KernelTable::Argument::Source;
    const KernelTable::Invocation& invocation = kernels_.invocation(op.code);
    step::Run run = {kernels_.kernel(invocation.kernel), {}, op.name};
    run.locations.reserve(invocation.arguments.size());
    for (const auto& [source, index, offset] : invocation.arguments) {
      Location at = {Location::constants};
      if (source == Source::operand) at = locate(graph, op.operands[index]);
      if (source == Source::result) at = locate(graph, op.results[index]);
      run.locations.push_back({at.slot, at.offset + offset});
    }
    block.steps.emplace_back(std::move(run));
  }

  struct CallSite {
    int graph;
    const Operation& op;
    int callee;
    const Frame& frame;
  };
  enum class Way : uint8_t { in, out };

  void bind(const CallSite& site, Block& block) const {
    if (site.frame.bindings.empty()) return;
    step::Bind slots = {slots_[site.callee][0]};
    slots.to.reserve(site.frame.bindings.size());
    for (const memory::Address address : site.frame.bindings)
      slots.to.push_back(locate(site.graph, address));
    block.steps.emplace_back(std::move(slots));
  }

  /// Copies between a tensor of the caller and one of the callee.
  void copy(const CallSite& site, Way way, int outer, int inner, Block& block) const {
    const Location outside = locate(site.graph, outer), inside = locate(site.callee, inner);
    const int area = layouts_[site.callee].addresses[inner].area;
    const Location bound = locate(site.graph, site.frame.bindings[area]);
    // A loop's slots change places from trip to trip, so only the executor can tell.
    const bool may_have_moved = site.op.kind == Operation::Kind::loop && way == Way::out;
    if (!may_have_moved && bound.slot == outside.slot && bound.offset == outside.offset) return;
    const int64_t bytes = graphs_[site.graph].tensors[outer].bytes;
    block.steps.emplace_back(way == Way::in ? step::Copy{outside, inside, bytes}
                                            : step::Copy{inside, outside, bytes});
  }

  void copy_input(const CallSite& site, int input, Block& block) const {
    copy(site, Way::in, site.op.operand_for(input), graphs_[site.callee].inputs[input], block);
  }

  void copy_output(const CallSite& site, int result, Block& block) const {
    const int inner = graphs_[site.callee].outputs[site.op.output_for(result)];
    copy(site, Way::out, site.op.results[result], inner, block);
  }

  void call_whole(int graph, Block& block) const {
    for (const int part : part_blocks_[graph]) block.steps.emplace_back(step::Call{part});
  }

  void emit_call_item(const CallSite& site, const Item& item, Block& block) const {
    if (item.kind == Item::Kind::copy_input) return copy_input(site, item.index, block);
    if (item.kind == Item::Kind::copy_output) return copy_output(site, item.index, block);
    if (item.kind == Item::Kind::copy_modified) {
      return copy(site, Way::out, site.op.operands[item.index],
                  graphs_[site.callee].inputs[item.index], block);
    }
    block.steps.emplace_back(step::Call{part_blocks_[site.callee][item.index]});
  }

  void emit_branch(int graph, const Operation& op, const std::vector<Frame>& frames, Block& block) {
    const auto emit_arm = [&](int which) {
      const CallSite site = {graph, op, op.callees[which], frames[which]};
      Block arm;
      bind(site, arm);
      for (int i = 0; i + 1 < std::ssize(op.operands); ++i) copy_input(site, i, arm);
      call_whole(site.callee, arm);
      for (int i = 0; i < std::ssize(op.results); ++i) copy_output(site, i, arm);
      return add(std::move(arm));
    };
    block.steps.emplace_back(step::Branch{locate(graph, op.operands[0]), emit_arm(0), emit_arm(1)});
  }

  // Initial values go to the body's outputs, and each trip starts by passing those to its inputs.
  // So a loop with no trips needs no special case.
  void emit_loop(const CallSite& site, Block& block) {
    const memory::Procedure& body = graphs_[site.callee];
    const auto carried = static_cast<int>(body.outputs.size());
    bind(site, block);
    Block trip;
    for (int i = 0; i < carried; ++i) {
      copy(site, Way::in, site.op.operands[i + 1], body.outputs[i], block);
      if (body.outputs[i] == body.inputs[i + 1]) continue;
      const Location from = locate(site.callee, body.outputs[i]);
      const Location to = locate(site.callee, body.inputs[i + 1]);
      if (swaps_carried_) {
        trip.steps.emplace_back(step::Swap{from.slot, to.slot});
      } else {
        trip.steps.emplace_back(step::Copy{from, to, body.tensors[body.outputs[i]].bytes});
      }
    }
    for (int i = carried + 1; i < std::ssize(body.inputs); ++i) copy_input(site, i, block);
    call_whole(site.callee, trip);
    block.steps.emplace_back(
        step::Repeat{locate(site.graph, site.op.operands[0]), locate(site.callee, body.outputs[0]),
                     locate(site.callee, body.inputs[0]), trip_counts_[site.op.code],
                     add(std::move(trip)), site.op.name});
    for (int i = 0; i < std::ssize(site.op.results); ++i) copy_output(site, i, block);
  }

  const std::vector<memory::Procedure>& graphs_;
  const std::vector<memory::Parts>& parts_;
  const std::vector<memory::GraphLayout>& layouts_;
  bool swaps_carried_;
  const KernelTable& kernels_;
  const std::vector<step::TripCounts>& trip_counts_;
  Program& program_;
  /// The slot of each area of each graph.
  std::vector<std::vector<int>> slots_;
  /// The block of each part of each graph.
  std::vector<std::vector<int>> part_blocks_;
};

}  // namespace

std::vector<Location> emit_blocks(const memory::PlannedModule& planned, const KernelTable& kernels,
                                  const std::vector<step::TripCounts>& trip_counts,
                                  Program& program) {
  const Emitter emitter(planned, kernels, trip_counts, program);
  std::vector<Location> locations(planned.module.graphs[0].tensors.size());
  for (int tensor = 0; tensor < std::ssize(locations); ++tensor) {
    locations[tensor] = emitter.locate(0, tensor);
  }
  return locations;
}

}  // namespace taut
