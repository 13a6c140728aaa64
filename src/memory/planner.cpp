#include "memory/planner.hpp"

#include <algorithm>
#include <climits>
#include <map>

#include "base/types.hpp"
#include "memory/pack.hpp"
#include "memory/problem.hpp"
#include "memory/sharing.hpp"

namespace taut::memory {
namespace {

/// Plans one graph. Time is the index of an item. Block t is tensor t; the blocks after those are
/// the areas that sites lend to their callees.
class GraphPlanner {
 public:
  GraphPlanner(const Module& module, int graph, const std::vector<Parts>& parts,
               const Sharing* sharing, Layout& layout)
      : module_(module),
        index_(graph),
        graph_(module.graphs[graph]),
        parts_(parts[graph]),
        sharing_(sharing),
        layout_(layout),
        sites_(graph_.ops.size()) {
    for (const Variable& tensor : graph_.tensors) new_block(tensor.bytes);
  }

  void plan() && {
    for (int op = 0; op < std::ssize(graph_.ops); ++op) lend_areas(op);
    const std::vector<Item>& items = parts_.items;
    for (int begin = 0, end = 0; begin < std::ssize(items); begin = end) {
      while (end < std::ssize(items) && items[end].op == items[begin].op) ++end;
      note_uses(begin, end);
    }
    GraphLayout& out = layout_.graphs[index_];
    out.deaths.resize(items.size());
    const std::vector<Address> places = index_ == 0 ? place_main(out) : place_callee(out);

    out.addresses.assign(places.begin(), places.begin() + std::ssize(graph_.tensors));
    out.frames.reserve(sites_.size());
    for (const std::vector<Loans>& sites : sites_) {
      std::vector<Frame>& frames = out.frames.emplace_back();
      for (const Loans& site : sites) {
        Frame& frame = frames.emplace_back();
        frame.bindings.reserve(site.size());
        for (const auto [block, offset] : site) {
          frame.bindings.push_back({places[block].area, places[block].offset + offset});
          frame.is_shared.push_back(block < std::ssize(graph_.tensors));
        }
      }
    }
  }

 private:
  struct Loan {
    int block;
    int64_t offset;
  };
  /// There is one loan for each of the callee's areas.
  using Loans = std::vector<Loan>;

  int new_block(int64_t bytes) {
    blocks_.push_back({round_up(bytes, alignment), INT_MAX, INT_MIN});
    return static_cast<int>(blocks_.size()) - 1;
  }

  bool is_touched(int block) const { return blocks_[block].first <= blocks_[block].last; }
  void touch(int block, int time) {
    blocks_[block].first = std::min(blocks_[block].first, time);
    blocks_[block].last = std::max(blocks_[block].last, time);
  }

  void lend_areas(int index) {
    const Operation& op = graph_.ops[index];
    if (op.callees.empty()) return;
    // A branch or a loop is one item, so one block serves it; and two branches overlay there.
    const int common = op.kind == Operation::Kind::call ? -1 : new_block(0);
    for (const int callee : op.callees) {
      const GraphLayout& inner = layout_.graphs[callee];
      Loans& site = sites_[index].emplace_back(inner.areas.size(), Loan{-1, 0});
      const auto stand_ins =
          sharing_ ? sharing_->stand_ins(index_, index, callee) : std::vector<int>();
      for (size_t tensor = 0; tensor < stand_ins.size(); ++tensor) {
        if (stand_ins[tensor] >= 0) site[inner.addresses[tensor].area].block = stand_ins[tensor];
      }
      int64_t used = 0;
      for (size_t area = 0; area < site.size(); ++area) {
        if (site[area].block >= 0) continue;
        const int64_t bytes = inner.areas[area].bytes;
        site[area] = common < 0 ? Loan{new_block(bytes), 0} : Loan{common, used};
        used += bytes;
      }
      if (common >= 0) blocks_[common].bytes = std::max(blocks_[common].bytes, used);
    }
  }

  /// Records the uses by the items of one op.
  void note_uses(int begin, int end) {
    const int index = parts_.items[begin].op;
    const Operation& op = graph_.ops[index];
    if (op.kind != Operation::Kind::call) {
      for (const int tensor : op.operands) touch(tensor, begin);
      for (const int tensor : op.results) touch(tensor, begin);
      for (const Loans& site : sites_[index]) {
        for (const Loan loan : site) touch(loan.block, begin);
      }
      return;
    }

    const Procedure& callee = module_.graphs[op.callees[0]];
    const GraphLayout& inner = layout_.graphs[op.callees[0]];
    const Loans& site = sites_[index][0];
    std::vector<int> part_times;
    for (int time = begin; time < end; ++time) {
      const Item& item = parts_.items[time];
      if (item.kind == Item::Kind::call_part) {
        part_times.push_back(time);
        continue;
      }
      const bool is_output = item.kind == Item::Kind::copy_output;
      touch((is_output ? op.results : op.operands)[item.index], time);
      const int tensor = (is_output ? callee.outputs : callee.inputs)[item.index];
      touch(site[inner.addresses[tensor].area].block, time);
    }
    for (size_t area = 0; area < site.size(); ++area) {
      if (inner.areas[area].last_part < 0) continue;
      touch(site[area].block, part_times[inner.areas[area].first_part]);
      touch(site[area].block, part_times[inner.areas[area].last_part]);
    }
  }

  /// Packs some blocks into a new area.
  void add_area(Area area, const std::vector<int>& members, GraphLayout& out,
                std::vector<Address>& places) const {
    const Packing packing = pack(select(members));
    for (size_t i = 0; i < members.size(); ++i) {
      places[members[i]] = {static_cast<int>(out.areas.size()), packing.offsets[i]};
      const Block& block = blocks_[members[i]];
      if (0 <= block.last && block.last < std::ssize(out.deaths)) {
        out.deaths[block.last].push_back({places[members[i]], block.bytes});
      }
    }
    area.bytes = packing.bytes;
    out.areas.push_back(area);
  }

  std::vector<Block> select(const std::vector<int>& members) const {
    std::vector<Block> blocks;
    blocks.reserve(members.size());
    for (const int block : members) blocks.push_back(blocks_[block]);
    return blocks;
  }

  std::vector<Address> place_main(GraphLayout& out) {
    for (const int tensor : graph_.inputs) touch(tensor, -1);
    for (const int tensor : graph_.outputs) touch(tensor, static_cast<int>(parts_.items.size()));
    std::vector<int> arena, externals;
    for (int block = 0; block < std::ssize(blocks_); ++block) {
      if (block < std::ssize(graph_.tensors) && graph_.tensors[block].external >= 0) {
        externals.push_back(block);
      } else if (is_touched(block)) {
        arena.push_back(block);
      }
    }
    std::vector<Address> places(blocks_.size());
    add_area({}, arena, out, places);
    layout_.lower_bound_bytes = peak_bytes(select(arena));
    for (const int tensor : externals) own_area(tensor, out, places);
    return places;
  }

  std::vector<Address> place_callee(GraphLayout& out) const {
    std::vector<Address> places(blocks_.size());
    for (const auto* boundary : {&graph_.inputs, &graph_.outputs}) {
      for (const int tensor : *boundary) {
        if (places[tensor].area < 0) own_area(tensor, out, places);
      }
    }
    std::map<std::pair<int, int>, std::vector<int>> by_parts;
    for (int block = 0; block < std::ssize(blocks_); ++block) {
      if (places[block].area < 0 && is_touched(block)) by_parts[parts_of(block)].push_back(block);
    }
    for (const auto& [range, members] : by_parts) {
      add_area({0, range.first, range.second}, members, out, places);
    }
    return places;
  }

  void own_area(int tensor, GraphLayout& out, std::vector<Address>& places) const {
    places[tensor] = {static_cast<int>(out.areas.size()), 0};
    const auto [first, last] =
        index_ > 0 && is_touched(tensor) ? parts_of(tensor) : std::pair(0, -1);
    out.areas.push_back({blocks_[tensor].bytes, first, last});
  }

  std::pair<int, int> parts_of(int block) const {
    return {parts_.items[blocks_[block].first].part, parts_.items[blocks_[block].last].part};
  }

  const Module& module_;
  int index_;
  const Procedure& graph_;
  const Parts& parts_;
  const Sharing* sharing_;
  Layout& layout_;
  std::vector<Block> blocks_;
  /// Each op has one list of loans for each of its callees.
  std::vector<std::vector<Loans>> sites_;
};

}  // namespace

Layout plan_memory(const Module& module, const std::vector<Parts>& parts, bool share) {
  const Sharing sharing(module);
  Layout layout = {std::vector<GraphLayout>(module.graphs.size()), share};
  for (const int graph : callees_first(module)) {
    GraphPlanner(module, graph, parts, share ? &sharing : nullptr, layout).plan();
  }
  return layout;
}

}  // namespace taut::memory
