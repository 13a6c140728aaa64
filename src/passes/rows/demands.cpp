#include "passes/rows/demands.hpp"

#include <algorithm>
#include <set>

#include "ir/lineage.hpp"
#include "ops/attention.hpp"
#include "ops/checks.hpp"
#include "ops/conv.hpp"
#include "ops/cumulative.hpp"
#include "ops/indexing.hpp"
#include "ops/markers.hpp"
#include "ops/matmul.hpp"
#include "ops/projected_entropy.hpp"
#include "ops/random.hpp"
#include "ops/reduce.hpp"
#include "passes/axes.hpp"
#include "passes/patterns.hpp"

namespace taut {
namespace {

using Kind = RowSet::Kind;
using Method = Demand::Method;

double work_of(const Node& node) {
  const Op& op = node.op;
  const auto per_result = [&](int64_t terms) {
    return 2.0 * static_cast<double>(node.types[0].size()) * static_cast<double>(terms);
  };
  if (op.as<MatMul>()) return per_result(node.operands[0].shape().back());
  if (op.as<Conv>()) return per_result(element_count(part_of(node.operands[1].shape(), 1)));
  if (op.as<Attention>()) return per_result(2 * node.operands[1].shape().end()[-2]);
  if (op.as<ProjectedEntropy>() || op.as<ProjectedSummary>())
    return per_result(node.operands[1].size());
  return 0;
}

/// Whether the host's reference evaluation is cheap, and gives the bits that a kernel does.
bool is_exact(const Node& node) {
  const Op& op = node.op;
  const bool has_reals = !node.operands.empty() && is_float(node.operands[0].dtype());
  if (const auto* own = op.as<Elementwise>()) {
    using enum Function;
    const auto exact = {neg, abs, sign, floor, ceil,  round, relu,       is_nan, add,
                        sub, mul, max,  min,   equal, less,  less_equal, select};
    return !has_reals || std::ranges::count(exact, own->function) > 0;
  }
  if (const auto* own = op.as<Reduce>())
    return !has_reals || own->kind == Reduction::max || own->kind == Reduction::min;
  return is_view(op) || op.as<Constant>() || op.as<Cast>() || op.as<Concat>() || op.as<Pad>() ||
         op.as<Gather>() || op.as<GatherElements>() || op.as<Scatter>() || op.as<ArgMax>() ||
         op.as<CheckIndex>() || (op.as<Cumulative>() && !has_reals);
}

/// A mask that is divided by its sum has the mask's zeros. Where it is NaN instead, so is any
/// product.
Value with_same_zeros(Value x) {
  while (x.defined_by<Reshape>() || (is_float(x.dtype()) && applies(x, Function::div)))
    x = x.operand(0);
  return x;
}

std::string describe(const Node& node) {
  return std::string(node.origin ? *node.origin : node.op.name());
}

/// Whether one position of the result may read several of an operand, as a mean over them does.
bool mixes_positions(Node& node) {
  const Value y = node.result();
  if (is_view(node.op) || node.operands.empty()) return false;
  if (const auto* own = node.op.as<Reduce>())
    return y.size() == 1 || own->axes != Ints{y.rank() - 1};
  if (node.op.as<MatMul>()) return y.rank() > 2;
  for (int axis = 0; axis + 1 < y.rank(); ++axis) {
    if (y.shape()[axis] > 1 && !operand_axes(y, axis)) return true;
  }
  return false;
}

/// Goes from the results back to the inputs.
class Analysis {
 public:
  Analysis(const Graph& graph, bool reads_data, Demands& result)
      : graph_(graph),
        result_(result),
        sets_(result.sets),
        facts_(graph.nodes().size()),
        reads_data_(reads_data) {
    result.nodes.resize(facts_.size());
    for (const auto& node : graph.nodes()) {
      Source& source = facts_[node->position].source;
      if (const Input* input = node->op.as<Input>()) {
        source = reads_data && input->role == Role::data ? Source::data : Source::unknown;
      } else if (is_exact(*node)) {
        source = Source::constants;
        for (const Value x : node->operands) source = std::max(source, source_of(x));
      }
    }
  }

  void run() {
    for (const Output& output : graph_.outputs) ask(output.value, {}, false, {.output = &output});
    for (const Value root : graph_.roots()) ask(root, {}, false, {});
    for (size_t position = facts_.size(); position-- > 0;) visit(*graph_.nodes()[position]);
    for (const auto& node : graph_.nodes()) decide_packing(*node);
  }

 private:
  /// What the host needs in order to compute a value.
  enum class Source : uint8_t { constants, data, unknown };

  /// The nearest reader that needs more rows than its own readers do.
  struct Cause {
    const Node* node = nullptr;
    const Output* output = nullptr;
  };

  struct Facts {
    Source source = Source::unknown;
    bool is_read = false;
    /// Whether a product that reads these rows, directly or not, is packed.
    bool feeds_product = false;
    /// Whether attention reads these rows with no product between.
    bool feeds_attention = false;
    Cause cause;
  };

  Source source_of(Value x) const { return facts_[x.node().position].source; }
  bool is_known(Value x) const { return source_of(x) != Source::unknown; }
  bool is_data(Value x) const { return x && source_of(x) == Source::data; }

  void ask(Value x, Rows rows, bool feeds_product, Cause cause) {
    Facts& facts = facts_[x.node().position];
    Rows& own = result_.nodes[x.node().position].rows;
    const bool can_be_packed = x.index() == 0 || x.defined_by<ProjectedSummary>();
    if (rows.is_whole() || !can_be_packed || x.size() == 0 || rows.layout.rows() == 1 ||
        !rows.layout.places_in(x.shape()))
      rows = {};
    if (!facts.is_read || rows.layout.rows() < own.layout.rows()) facts.cause = cause;
    facts.feeds_product |= feeds_product;
    if (std::exchange(facts.is_read, true) && !rows.is_whole()) {
      if (own.is_whole() || own.layout != rows.layout) return void(own = {});
      rows.set = sets_.unite(own.set, rows.set);
    }
    own = rows.is_whole() || is_worth_packing(rows.set) ? rows : Rows();
  }

  /// A constant set that has most rows would cost more in copies than it saves.
  bool is_worth_packing(int set) const {
    return sets_.reads_data(set) || 2 * sets_.most(set) <= sets_[set].rows;
  }

  void visit(Node& node) {
    if (node.operands.empty()) return;
    Demand& demand = result_.nodes[node.position];
    const Facts& facts = facts_[node.position];
    const Value y = node.result();
    if (const auto* attention = node.op.as<Attention>()) {
      attend(*attention, y, demand);
      note_cause(*attention, y, demand);
    } else if (!mask(y, demand)) {
      // A slice on the way to attention takes the queries from a joint product, and no positions.
      const bool picks = !facts.feeds_attention && pick(y, demand, false);
      if (!picks && !by_row(y, demand)) pick(y, demand, true);
      if (y.defined_by<Softmax>()) note_unfused(y, demand);
    }
    if (demand.method == Method::attend || (facts.feeds_attention && work_of(node) == 0)) {
      for (const Value x : node.operands) facts_[x.node().position].feeds_attention = true;
    }
    const bool is_product = demand.method != Method::mask && work_of(node) > 0;
    const bool feeds = is_product || (demand.method != Method::mask && facts.feeds_product);
    const Cause cause = reads_data_ && mixes_positions(node) ? Cause{&node} : facts.cause;
    for (size_t i = 0; i < node.operands.size(); ++i)
      ask(node.operands[i], demand.needs.empty() ? Rows() : demand.needs[i], feeds, cause);
  }

  bool by_row(Value y, Demand& demand) const {
    // The gradient at a marker may be asked for, whole.
    if (demand.rows.is_whole() || y.defined_by<Marker>()) return false;
    const auto& [layout, set] = demand.rows;
    const Values& operands = y.node().operands;
    std::vector<Rows> needs(operands.size());
    if (y.defined_by<Reshape>()) {
      if (!layout.places_in(operands[0].shape())) return false;
      needs[0] = demand.rows;
    } else if (y.defined_by<Draw>()) {
      const RowLayout::Places places = *layout.places_in(y.shape());
      if (layout != RowLayout::leading(y.shape(), places.back().axis + 1)) return false;
    } else {
      const RowLayout::Places places = *layout.places_in(y.shape());
      std::vector<RowLayout::Places> theirs(operands.size());
      for (const RowLayout::Place& place : places) {
        const std::optional<Axes> axes = operand_axes(y, place.axis);
        if (!axes) return false;
        for (size_t i = 0; i < operands.size(); ++i) {
          if ((*axes)[i] != whole) theirs[i].push_back({(*axes)[i], place.size, place.stride});
        }
      }
      for (size_t i = 0; i < operands.size(); ++i) {
        if (theirs[i].empty()) continue;
        if (theirs[i].size() < places.size() || operands[i].size() == 0) return false;
        needs[i] = {RowLayout(operands[i].shape(), theirs[i]), set};
      }
      // Packing a product's columns would copy a weight, and save nothing on the samples.
      if (work_of(y.node()) > 0 && needs[0].is_whole()) return false;
    }
    demand.method = Method::by_row, demand.needs = std::move(needs);
    return true;
  }

  /// Unless `may_widen`, this declines if it would lose what is known of y's rows.
  bool pick(Value y, Demand& demand, bool may_widen) {
    const auto axes = picking_axes(y);
    if (!axes || is_known(y) || root_weight(y.operand(0)) ||
        (y.node().operands.size() > 1 && !is_known(y.operand(1))))
      return false;
    const RowLayout own = RowLayout::leading(y.shape(), axes->second),
                    theirs = RowLayout::leading(y.operand(0).shape(), axes->first);
    const bool keeps_rows = !demand.rows.is_whole() && demand.rows.layout == own;
    if (!keeps_rows && (!may_widen || 2 * own.rows() > theirs.rows())) return false;
    if (!keeps_rows) demand.rows = {};
    const bool reads_data = y.node().operands.size() > 1 && is_data(y.operand(1));
    demand.method = Method::pick, demand.needs.resize(y.node().operands.size());
    demand.needs[0] = {
        theirs,
        sets_.add({Kind::picked, theirs.rows(), demand.rows.set, RowSet::all, y}, reads_data)};
    return true;
  }

  /// Returns the rows of an operand of y that a mask leaves, if that narrows what is needed.
  std::optional<Rows> unmasked(Value y, Value mask, Kind kind, const RowLayout& layout) {
    for (; applies(mask, Function::logical_not); mask = mask.operand(0))
      kind = kind == Kind::zero ? Kind::nonzero : Kind::zero;
    const Rows& rows = result_.nodes[y.node().position].rows;
    const bool is_same = !rows.is_whole() && rows.layout == layout;
    // Among packed layers, a mask is just one more op. Otherwise each layer would get its own set.
    if (is_same ? facts_[y.node().position].feeds_product : layout.rows() <= rows.layout.rows())
      return std::nullopt;
    const int from = is_same ? rows.set : RowSet::all;
    return Rows{layout, sets_.add({kind, layout.rows(), from, RowSet::all, mask}, true)};
  }

  bool mask(Value y, Demand& demand) {
    const Values& in = y.node().operands;
    if (is_known(y)) return false;
    std::vector<Rows> needs(in.size());
    const auto narrow = [&](size_t by, size_t index, Kind kind) {
      const Value thin = skip<Broadcast>(in[by]), zeros = with_same_zeros(thin);
      if (!is_data(zeros)) return;
      const RowLayout layout = RowLayout::stretched(thin.shape(), y.shape());
      // A factor for each element is no mask, and must not displace one that is.
      if (thin.size() == y.size() && !demand.rows.is_whole() && layout != demand.rows.layout)
        return;
      needs[index] = unmasked(y, zeros, kind, layout).value_or(Rows());
    };
    if (applies(y, Function::select)) {
      narrow(0, 1, Kind::nonzero), narrow(0, 2, Kind::zero);
    } else if (applies(y, Function::mul) || applies(y, Function::logical_and)) {
      narrow(0, 1, Kind::nonzero), narrow(1, 0, Kind::nonzero);
    } else if (y.defined_by<MatMul>() && in[0].shape().end()[-2] == 1 &&
               is_data(with_same_zeros(in[0]))) {
      // A row of weights for the positions pools them.
      const RowLayout layout = RowLayout::leading(in[1].shape(), in[1].rank() - 1);
      if (!root_weight(in[1]) && layout != demand.rows.layout)
        needs[1] = unmasked(y, with_same_zeros(in[0]), Kind::nonzero, layout).value_or(Rows());
    }
    if (std::ranges::all_of(needs, &Rows::is_whole)) return false;
    demand = {.method = Method::mask, .needs = std::move(needs)};
    return true;
  }

  /// Returns false unless the term is a plain formula of weights and moderate constants.
  bool find_weights(Value term, std::vector<Value>& weights) const {
    const auto is_opaque = [&](Value x) {
      const Input* input = x.defined_by<Input>();
      if (input && input->role != Role::data) weights.push_back(x);
      if (input) return input->role == Role::data;
      if (const auto* own = x.defined_by<Constant>())
        return is_float(x.dtype()) && !is_moderate(own->value);
      return is_float(x.dtype()) && !is_exact(x.node()) && !x.defined_by<Marker>();
    };
    return !first_producer(term, is_opaque, [](Value x) { return is_float(x.dtype()); });
  }

  /// What the host cannot compute of a mask is left out, so that more keys count as seen.
  KeyMask read_mask(const Attention& op, Value y) const {
    const auto thin = [&](bool has, size_t index) {
      return has ? skip<Broadcast>(y.operand(index)) : Value();
    };
    KeyMask mask = {.heads = part_of(y.shape(), 0, y.rank() - 2),
                    .queries = y.shape().end()[-2],
                    .keys = y.operand(1).shape().end()[-2],
                    .bias = thin(op.has_bias, Attention::bias_operand),
                    .spans = thin(op.has_spans, op.spans_operand()),
                    .fill = thin(op.has_fill, op.fill_operand())};
    const auto is_unknown = [&](Value x) { return x && !is_known(x); };
    if (is_unknown(mask.spans) || is_unknown(mask.fill) || (is_unknown(mask.bias) && mask.fill) ||
        (op.has_term && !find_weights(y.operand(op.term_operand()), mask.term_weights)))
      mask.bias = mask.spans = mask.fill = {};
    if (is_unknown(mask.bias)) mask.bias = {};
    return mask;
  }

  /// Returns the rows of the queries, the keys or the values, if the heads divide among the
  /// samples.
  static std::optional<RowLayout> positions(const Shape& shape, const KeyMask& mask) {
    const int64_t heads = element_count(shape) / shape.back() / shape.end()[-2];
    if (heads % mask.samples != 0) return std::nullopt;
    const RowLayout::Place sample = {0, mask.samples, heads / mask.samples},
                           position = {1, shape.end()[-2], 1};
    const Shape flat = {heads, shape.end()[-2], shape.back()};
    const RowLayout layout = mask.is_time_major ? RowLayout(flat, {position, sample})
                                                : RowLayout(flat, {sample, position});
    return layout.places_in(shape) ? std::optional(layout) : std::nullopt;
  }

  /// Finds how the needed rows of y divide into samples, and returns false if they do not.
  static bool find_samples(Value y, const Rows& rows, KeyMask& mask) {
    mask.samples = std::max<int64_t>(rows.layout.rows() / mask.queries, 1);
    for (const bool is_time_major : {false, true}) {
      mask.is_time_major = is_time_major;
      if (!rows.is_whole() && positions(y.shape(), mask) == rows.layout) return true;
    }
    mask.samples = y.rank() > 3 ? y.shape()[0] : 1, mask.is_time_major = false;
    return false;
  }

  int seen_keys(const KeyMask& mask, int queries) {
    const bool reads_data = is_data(mask.bias) || is_data(mask.spans) || is_data(mask.fill);
    if (!reads_data && !(sets_.reads_data(queries) && (mask.bias || mask.spans)))
      return RowSet::all;
    RowSet keys = {Kind::seen, mask.samples * mask.keys, queries, RowSet::all, {}, {mask}};
    if (queries != RowSet::all && mask.queries == mask.keys) {
      const RowSet& own = sets_[queries];
      keys.kind = Kind::reached;
      if (own.kind == Kind::reached) {
        if (std::ranges::count(own.masks, mask) > 0) return queries;
        keys.masks.insert(keys.masks.end(), own.masks.begin(), own.masks.end());
      }
    }
    return sets_.add(keys, reads_data);
  }

  void attend(const Attention& op, Value y, Demand& demand) {
    const Values& in = y.node().operands;
    if (y.size() == 0 || in[1].size() == 0) return;
    KeyMask mask = read_mask(op, y);
    if (!find_samples(y, demand.rows, mask) || !sets_.order_for(demand.rows.set, mask)) {
      demand.rows = {};
      // All rows of self-attention's keys are then needed anyway, as its queries.
      if (mask.queries == mask.keys || y.rank() <= 3) return;
    }
    std::vector<Rows> needs(in.size());
    for (size_t i = 0; i < 3; ++i) {
      const std::optional<RowLayout> layout = positions(in[i].shape(), mask);
      if (!layout || layout->rows() == 1) return;
      needs[i].layout = *layout;
    }
    const int keys = seen_keys(mask, demand.rows.set);
    if ((keys == RowSet::all && demand.rows.is_whole()) || !sets_.order_for(keys, mask)) return;
    needs[0].set = demand.rows.set, needs[1].set = needs[2].set = keys;
    demand.method = Method::attend, demand.needs = std::move(needs), demand.mask = mask;
  }

  void note_cause(const Attention& op, Value y, const Demand& demand) {
    if (!reads_data_ || !op.has_bias || !result_.kept_by.empty()) return;
    const auto [reader, output] = facts_[y.node().position].cause;
    if (!read_mask(op, y).bias) {
      result_.kept_by =
          "the mask of " + describe(y.node()) + ", which is no plain function of the data";
    } else if (demand.rows.is_whole() || demand.method != Method::attend) {
      result_.kept_by = reader   ? describe(*reader)
                        : output ? fmt::format("the result \"{}\"", output->name)
                                 : describe(y.node());
    }
  }

  /// A softmax of masked scores that is left is attention in a form that has no kernel.
  void note_unfused(Value y, const Demand& demand) {
    if (!reads_data_ || !result_.kept_by.empty() || y.rank() < 2) return;
    const auto crosses = [](Value x) {
      return x.defined_by<Elementwise>() || is_view(x.node().op);
    };
    const bool is_masked = static_cast<bool>(first_producer(
        y.operand(0), [&](Value x) { return is_data(x); }, crosses));
    if (is_masked && demand.rows.layout.rows() <= y.shape()[0])
      result_.kept_by =
          describe(y.node()) + ", which is no part of an attention that Taut recognises";
  }

  void decide_packing(Node& node) {
    Demand& demand = result_.nodes[node.position];
    const auto is_packed = [&](Value x) { return result_.nodes[x.node().position].is_packed; };
    const double work = work_of(node);
    const bool pays = work > 0 || node.op.as<Draw>() || facts_[node.position].feeds_product ||
                      std::ranges::any_of(node.operands, is_packed);
    demand.is_packed = pays && !demand.rows.is_whole() && demand.method != Method::whole;
    result_.work += work;
    result_.work_per_row.resize(sets_.count());
    if (demand.is_packed) {
      result_.work_per_row[demand.rows.set] +=
          work / static_cast<double>(demand.rows.layout.rows());
    } else {
      result_.whole_work += work;
    }
  }

  const Graph& graph_;
  Demands& result_;
  RowSets& sets_;
  std::vector<Facts> facts_;
  bool reads_data_;
};

}  // namespace

Demands::Demands(const Graph& graph, bool reads_data) { Analysis(graph, reads_data, *this).run(); }

std::vector<int> Demands::packed_sets() const {
  std::set<int> packed;
  for (const Demand& demand : nodes) {
    if (demand.is_packed) packed.insert(demand.rows.set);
    if (demand.method == Method::attend) packed.insert(demand.needs[1].set);
  }
  packed.erase(RowSet::all);
  return {packed.begin(), packed.end()};
}

double product_work(const Graph& graph) {
  double work = 0;
  for (const auto& node : graph.nodes()) work += work_of(*node);
  return work;
}

}  // namespace taut
