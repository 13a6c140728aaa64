#include "passes/rows/pack_rows.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "ir/rewrite.hpp"
#include "ops/attention.hpp"
#include "ops/constant.hpp"
#include "ops/indexing.hpp"
#include "ops/random.hpp"
#include "ops/shape.hpp"
#include "ops/tables.hpp"
#include "passes/axes.hpp"
#include "passes/rows/finder.hpp"

namespace taut {
namespace {

using Method = Demand::Method;

FoundRows find_constant_sets(Graph& graph, const Demands& demands) {
  std::vector<int> sets = demands.packed_sets();
  std::erase_if(sets, [&](int set) { return demands.sets.reads_data(set); });
  return sets.empty() ? FoundRows() : RowFinder(graph, demands.sets, sets).find(nullptr);
}

class Packer {
 public:
  Packer(Graph& graph, const Demands& demands, const Ints& sizes)
      : graph_(graph),
        sets_(demands.sets),
        sizes_(sizes),
        constants_(find_constant_sets(graph, demands)) {}

  /// A packed node stays for remove_dead_code, since each of its readers is packed or replaced.
  Values visit(Node& node, const Demand& demand) {
    const Value y = node.result();
    const bool reads_packed =
        std::ranges::any_of(node.operands, [&](Value x) { return packed_.contains(x); });
    if (demand.method == Method::mask && reads_packed) {
      Values operands = node.operands;
      for (Value& x : operands) x = whole(x);
      return graph_.add_copy(node, operands).results();
    }
    if (demand.method == Method::by_row && demand.is_packed) compute_by_row(y, demand);
    const bool picks = demand.method == Method::pick && (demand.is_packed || reads_packed);
    if (!picks && demand.method != Method::attend) return {};

    const Value matrix = picks ? pick(y, demand) : attend(y, demand);
    if (demand.is_packed) {
      packed_[y] = {demand.rows.layout.packed_from(matrix, y.shape()), demand.rows};
      return {};
    }
    return {picks ? reshape(matrix, y.shape())
                  : demand.needs[0].layout.whole_from(matrix, y.shape())};
  }

 private:
  struct Packed {
    Value value;
    Rows rows;
  };

  Value table(int set, bool lists_places) {
    Value& known = tables_[{set, lists_places}];
    if (known) return known;
    const int64_t all = sets_[set].rows;
    if (sets_.reads_data(set)) {
      return known = lists_places
                         ? graph_.add_input(places_input(set), TensorType{DType::i64, {all}})
                         : graph_.add_input(rows_input(set), TensorType{DType::i64, {sizes_[set]}});
    }
    const std::vector<int64_t> entries =
        lists_places ? constants_.places(set, all) : constants_.sets[set];
    return known = constant(graph_, Tensor({std::ssize(entries)}, entries));
  }
  Value rows(int set) { return table(set, false); }
  Value places(int set) { return table(set, true); }

  /// Returns the listed rows of x, which must be among those that it has, as a matrix.
  Value take(Value x, const RowLayout& layout, Value rows) {
    const auto found = packed_.find(x);
    if (found == packed_.end()) return gather(layout.matrix_of_whole(x), rows, 0);
    const auto& [value, own] = found->second;
    return gather(layout.matrix_of_packed(value, x.shape()), gather(places(own.set), rows, 0), 0);
  }

  /// Returns x in the packed form that a reader needs.
  Value packed(Value x, const Rows& need) {
    if (need.is_whole()) return x;
    const auto found = packed_.find(x);
    if (found != packed_.end() && found->second.rows.set == need.set) return found->second.value;
    // All layers read the same tables, such as a rotary embedding's.
    for (const auto& [value, own] : copies_[x]) {
      if (own.set == need.set && own.layout == need.layout) return value;
    }
    const Value copy =
        found == packed_.end()
            ? need.layout.pack(x, rows(need.set))
            : need.layout.packed_from(take(x, need.layout, rows(need.set)), x.shape());
    return copies_[x].emplace_back(Packed{copy, need}).value;
  }

  /// The rows that x lacks are copies of one that it has, which its reader then masks.
  Value whole(Value x) {
    const auto found = packed_.find(x);
    if (found == packed_.end()) return x;
    const auto& [value, own] = found->second;
    const Value matrix = own.layout.matrix_of_packed(value, x.shape());
    return own.layout.whole_from(gather(matrix, places(own.set), 0), x.shape());
  }

  void compute_by_row(Value y, const Demand& demand) {
    const auto& [layout, set] = demand.rows;
    const Shape shape = layout.packed_shape(y.shape(), rows(set).size());
    if (y.defined_by<Draw>()) {
      packed_[y] = {reshape(draw_rows(y, rows(set), y.size() / layout.rows()), shape), demand.rows};
      return;
    }
    Values operands = y.node().operands;
    for (size_t i = 0; i < operands.size(); ++i) operands[i] = packed(operands[i], demand.needs[i]);
    for (const Value result : rebuild_for(y, shape, operands).results())
      packed_[y.node().result(result.index())] = {result, demand.rows};
  }

  Value pick(Value y, const Demand& demand) {
    const Value picked = picked_rows(y);
    return take(y.operand(0), demand.needs[0].layout,
                demand.is_packed ? gather(picked, rows(demand.rows.set), 0) : picked);
  }

  /// Attention numbers the rows sample by sample.
  Value attention_rows(const Rows& need, const KeyMask& mask) {
    const int64_t all = need.layout.rows();
    if (need.is_whole()) return iota(graph_, all);
    if (!mask.is_time_major) return rows(need.set);
    const Value numbers = reshape(iota(graph_, all), {mask.samples, all / mask.samples});
    return gather(reshape(transpose_matrices(numbers), {all}), rows(need.set), 0);
  }

  Value attend(Value y, const Demand& demand) {
    const KeyMask& mask = demand.mask;
    const auto by_head = [&](size_t index) {
      const Value x = y.operand(index);
      const Rows& need = demand.needs[index];
      const int64_t heads = x.size() / need.layout.rows() / x.shape().back();
      // With all rows, the order of the layout's own would not be that of the samples.
      const Value matrix =
          need.is_whole()
              ? transpose(reshape(x, {mask.samples, heads, x.shape().end()[-2], x.shape().back()}),
                          {0, 2, 1, 3})
              : need.layout.matrix_of_packed(packed(x, need), x.shape());
      return reshape(matrix, {matrix.size() / heads / x.shape().back(), heads, x.shape().back()});
    };
    const Value q = by_head(0), k = by_head(1), v = by_head(2);
    const Value query_rows = attention_rows(demand.needs[0], mask);
    const Value key_rows = attention_rows(demand.needs[1], mask);
    const Value result = packed_attention(y, mask.samples, q, k, v, query_rows, key_rows);
    return reshape(result, {q.shape()[0], result.size() / q.shape()[0]});
  }

  Graph& graph_;
  const RowSets& sets_;
  const Ints& sizes_;
  FoundRows constants_;
  std::map<std::pair<int, bool>, Value> tables_;
  std::unordered_map<Value, Packed> packed_;
  /// The other packed forms that readers have needed.
  std::unordered_map<Value, std::vector<Packed>> copies_;
};

}  // namespace

std::string rows_input(int set) { return fmt::format("LiveRows___{}", set); }
std::string places_input(int set) { return fmt::format("LivePlaces___{}", set); }

bool pack_rows(Graph& graph, const Demands& demands, const Ints& sizes) {
  if (demands.packed_sets().empty()) return false;
  Packer packer(graph, demands, sizes);
  size_t position = 0;
  rewrite_nodes(graph, [&](Node& node) {
    // The formulas of the sets have added nodes at the end.
    return position < demands.nodes.size() ? packer.visit(node, demands.nodes[position++])
                                           : Values();
  });
  return true;
}

bool pack_constant_rows(Graph& graph) {
  const auto picks = [](const OwnedNode& node) {
    return !node->types.empty() && picking_axes(node->result());
  };
  return graph.may_have<Gather, GatherElements, Slice>() &&
         std::ranges::any_of(graph.nodes(), picks) && pack_rows(graph, Demands(graph, false), {});
}

}  // namespace taut
