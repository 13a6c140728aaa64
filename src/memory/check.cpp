#include "memory/check.hpp"

#include <algorithm>
#include <map>
#include <memory_resource>
#include <utility>

#include "base/errors.hpp"
#include "memory/problem.hpp"

namespace taut::memory {
namespace {

/// Which value lies where in one area. A write destroys the whole of whatever it touches.
class AreaContents {
 public:
  explicit AreaContents(std::pmr::memory_resource& memory) : by_end_(&memory) {}

  void write(int64_t begin, int64_t size, int64_t value) {
    auto other = by_end_.upper_bound(begin);
    while (other != by_end_.end() && other->second.first < begin + size)
      other = by_end_.erase(other);
    by_end_[begin + size] = {begin, value};
  }

  bool holds(int64_t begin, int64_t size, int64_t value) const {
    const auto found = by_end_.find(begin + size);
    return found != by_end_.end() && found->second == std::pair(begin, value);
  }

 private:
  /// (begin, value)
  std::pmr::map<int64_t, std::pair<int64_t, int64_t>> by_end_;
};

struct Id {
  int graph;
  int tensor;
};

class LayoutChecker {
 public:
  LayoutChecker(const Module& module, const std::vector<Parts>& parts, const Layout& layout)
      : module_(module), parts_(parts), layout_(layout) {
    for (size_t g = 0; g < module.graphs.size(); ++g) {
      bases_.emplace_back(layout.graphs[g].areas.size());
      expected_.emplace_back(module.graphs[g].tensors.size(), unwritten);
    }
    bytes_.reserve(bases_[0].size());
    for (int area = 0; area < std::ssize(bases_[0]); ++area) {
      bases_[0][area] = {area, 0};
      bytes_.emplace_back(memory_);
    }
  }

  void play() && {
    const Procedure& main = module_.graphs[0];
    std::vector<int> before = main.inputs, after = main.outputs;
    for (int tensor = 0; tensor < std::ssize(main.tensors); ++tensor) {
      if (main.tensors[tensor].external < 0) continue;
      before.push_back(tensor);
      after.push_back(tensor);
    }
    for (const int tensor : before) write({0, tensor}, ++values_);
    play_graph(0);
    for (const int tensor : after) read({0, tensor}, "the end of the run");
  }

 private:
  static constexpr int64_t unwritten = 0;

  const Variable& variable(Id id) const { return module_.graphs[id.graph].tensors[id.tensor]; }

  std::string name(Id id) const {
    const Names& names = variable(id).names;
    return fmt::format("tensor {} of \"{}\" ({})", id.tensor, module_.graphs[id.graph].name,
                       quoted_list({names.begin(), names.end()}));
  }

  /// Translates an address to one in the main graph's areas.
  Address resolve(int graph, Address address) const {
    if (address.area < 0) return {};
    const Address base = bases_[graph][address.area];
    return {base.area, base.offset + address.offset};
  }

  Address address(Id id) const {
    const Address at = resolve(id.graph, layout_.graphs[id.graph].addresses[id.tensor]);
    if (at.area < 0 || at.offset < 0 || at.offset % alignment != 0 ||
        at.offset + variable(id).bytes > layout_.graphs[0].areas[at.area].bytes) {
      fail_internally(fmt::format("{} is misaligned or outside the arena", name(id)));
    }
    return at;
  }

  void write(Id id, int64_t value) {
    expected_[id.graph][id.tensor] = value;
    if (variable(id).bytes == 0) return;
    const Address at = address(id);
    bytes_[at.area].write(at.offset, variable(id).bytes, value);
  }

  bool holds(Id id, int64_t value) const {
    const Address at = address(id);
    return bytes_[at.area].holds(at.offset, variable(id).bytes, value);
  }

  void read(Id id, std::string_view reader) const {
    const int64_t value = expected_[id.graph][id.tensor];
    if (variable(id).bytes == 0 || (value != unwritten && holds(id, value))) return;
    fail_internally(fmt::format("{} is {} when it is needed by {}", name(id),
                                value == unwritten ? "not written" : "overwritten", reader));
  }

  void copy(Id from, Id to, bool vanishes, const Operation& op) {
    read(from, op.name);
    const int64_t value = expected_[to.graph][to.tensor] = expected_[from.graph][from.tensor];
    if (!vanishes) write(to, value);
    read(from, op.name);
    read(to, op.name);
  }

  void bind(int graph, int callee, const Frame& frame) {
    for (size_t area = 0; area < frame.bindings.size(); ++area) {
      bases_[callee][area] = resolve(graph, frame.bindings[area]);
    }
  }

  bool is_shared(const Frame& frame, Id inner) const {
    return frame.is_shared[layout_.graphs[inner.graph].addresses[inner.tensor].area];
  }

  void play_graph(int graph) {
    for (int part = 0; part < parts_[graph].count(); ++part) play_part(graph, part);
  }

  void play_part(int graph, int part) {
    const std::vector<Item>& items = parts_[graph].items;
    for (int i = parts_[graph].starts[part]; i < parts_[graph].starts[part + 1]; ++i) {
      const Operation& op = module_.graphs[graph].ops[items[i].op];
      const std::vector<Frame>& frames = layout_.graphs[graph].frames[items[i].op];
      switch (op.kind) {
        case Operation::Kind::kernel: play_kernel(graph, op); break;
        case Operation::Kind::branch: play_branch(graph, op, frames); break;
        case Operation::Kind::loop: play_loop(graph, op, frames[0]); break;
        case Operation::Kind::call:
          if (i == 0 || items[i - 1].op != items[i].op) bind(graph, op.callees[0], frames[0]);
          play_call_item(graph, op, frames[0], items[i]);
      }
    }
  }

  void play_kernel(int graph, const Operation& op) {
    for (const int tensor : op.operands) read({graph, tensor}, op.name);
    for (const int tensor : op.results) write({graph, tensor}, ++values_);
    // A kernel may read any operand after it has begun to write.
    for (const int tensor : op.operands) read({graph, tensor}, op.name);
    for (const int tensor : op.results) read({graph, tensor}, op.name);
  }

  void copy_in(int graph, const Operation& op, int callee, const Frame& frame, int input) {
    const Id inner = {callee, module_.graphs[callee].inputs[input]};
    copy({graph, op.operand_for(input)}, inner, is_shared(frame, inner), op);
  }

  // This copy is never assumed away: the executor compares addresses, which vary between trips.
  void copy_out(int graph, const Operation& op, int callee, int result) {
    const Id inner = {callee, module_.graphs[callee].outputs[op.output_for(result)]};
    copy(inner, {graph, op.results[result]}, false, op);
  }

  void play_call_item(int graph, const Operation& op, const Frame& frame, const Item& item) {
    const int callee = op.callees[0];
    if (item.kind == Item::Kind::call_part) return play_part(callee, item.index);
    if (item.kind == Item::Kind::copy_input) return copy_in(graph, op, callee, frame, item.index);
    if (item.kind == Item::Kind::copy_output) return copy_out(graph, op, callee, item.index);
    const Id inner = {callee, module_.graphs[callee].inputs[item.index]};
    copy(inner, {graph, op.operands[item.index]}, is_shared(frame, inner), op);
  }

  void play_branch(int graph, const Operation& op, const std::vector<Frame>& frames) {
    read({graph, op.operands[0]}, op.name);
    for (const int branch : {0, 1}) {
      const int callee = op.callees[branch];
      bind(graph, callee, frames[branch]);
      for (int i = 0; i + 1 < std::ssize(op.operands); ++i) {
        copy_in(graph, op, callee, frames[branch], i);
      }
      play_graph(callee);
      for (int i = 0; i < std::ssize(op.results); ++i) copy_out(graph, op, callee, i);
    }
  }

  void play_loop(int graph, const Operation& op, const Frame& frame) {
    const int callee = op.callees[0];
    const Procedure& body = module_.graphs[callee];
    const auto carried = static_cast<int>(body.outputs.size());
    read({graph, op.operands[0]}, op.name);
    bind(graph, callee, frame);
    for (int i = 0; i < carried; ++i) {
      copy({graph, op.operands[i + 1]}, {callee, body.outputs[i]}, false, op);
    }
    for (int i = carried + 1; i < std::ssize(body.inputs); ++i)
      copy_in(graph, op, callee, frame, i);

    // Inner loops have been seen twice by the end of the first trip, so nesting does not multiply.
    play_trip(op);
    if (!std::exchange(in_second_trip_, true)) {
      play_trip(op);
      in_second_trip_ = false;
    }
    for (int i = 0; i < std::ssize(op.results); ++i) copy_out(graph, op, callee, i);
  }

  void play_trip(const Operation& op) {
    const int callee = op.callees[0];
    const Procedure& body = module_.graphs[callee];
    read({callee, body.outputs[0]}, op.name);
    write({callee, body.inputs[0]}, ++values_);
    for (size_t i = 0; i < body.outputs.size(); ++i) {
      const Id from = {callee, body.outputs[i]}, to = {callee, body.inputs[i + 1]};
      if (!layout_.swaps_carried) {
        copy(from, to, false, op);
        continue;
      }
      read(from, op.name);
      const std::vector<Address>& addresses = layout_.graphs[callee].addresses;
      std::swap(bases_[callee][addresses[from.tensor].area],
                bases_[callee][addresses[to.tensor].area]);
      std::swap(expected_[callee][from.tensor], expected_[callee][to.tensor]);
    }
    play_graph(callee);
    read({callee, body.outputs[0]}, op.name);
  }

  const Module& module_;
  const std::vector<Parts>& parts_;
  const Layout& layout_;
  /// The base address of each area of each graph.
  std::vector<std::vector<Address>> bases_;
  /// The value that each tensor of each graph should hold.
  std::vector<std::vector<int64_t>> expected_;
  /// So that the maps' entries lie together, whatever the state of the heap.
  std::pmr::unsynchronized_pool_resource memory_;
  /// By area of the main graph.
  std::vector<AreaContents> bytes_;
  int64_t values_ = 0;
  bool in_second_trip_ = false;
};

}  // namespace

void check(const Module& module, const std::vector<Parts>& parts, const Layout& layout) {
  LayoutChecker(module, parts, layout).play();
}

}  // namespace taut::memory
