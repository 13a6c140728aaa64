#include "base/strides.hpp"
#include "ir/lineage.hpp"
#include "ir/rewrite.hpp"
#include "ops/dequantize.hpp"
#include "ops/indexing.hpp"
#include "ops/matmul.hpp"
#include "ops/projected_entropy.hpp"
#include "ops/quantized_matmul.hpp"
#include "ops/reduce.hpp"
#include "passes/passes.hpp"
#include "passes/patterns.hpp"

namespace taut {
namespace {

using experimental::Serialization;
using enum experimental::SerializeMode;

struct Range {
  int64_t first, count;
};

std::vector<Range> cut(int64_t size, int64_t factor) {
  const int64_t step = ceil_div(size, std::min(factor, size));
  std::vector<Range> ranges;
  for (int64_t first = 0; first < size; first += step)
    ranges.push_back({first, std::min(step, size - first)});
  return ranges;
}

/// Returns, for each axis of x, which rearranges `weight`, the weight's own axis, or -1 if it has
/// the size 1. Returns nothing if a reshape joins or splits axes, or a gradient is asked for on the
/// way.
std::optional<Ints> own_axes(Value x, Value weight) {
  Ints axes = indices_up_to(x.rank());
  if (x == weight) return axes;
  std::optional<Ints> before = is_view(x.node().op) ? own_axes(x.operand(0), weight) : std::nullopt;
  if (!before) return before;
  if (const Transpose* op = x.defined_by<Transpose>()) return permute(*before, op->perm);
  const Shape& shape = x.operand(0).shape();
  size_t next = 0;
  for (int64_t& axis : axes) {
    const int64_t size = x.shape()[axis];
    while (size != 1 && shape[next] == 1) ++next;
    if (size != 1 && shape[next] != size) return std::nullopt;
    axis = size == 1 ? -1 : (*before)[next++];
  }
  return axes;
}

/// A weight as products read it. That is its state, or else the state cast to a wider type, and
/// perhaps less a zero point or times a scale. Or it is the matrix that a Dequantize has
/// `unpacked` from the state.
struct Weight {
  Value state, cast, zero, scaled, scale, unpacked;

  Value value() const { return unpacked ? unpacked : scaled ? scaled : cast ? cast : state; }

  Values sources() const {
    return unpacked ? skip<Reshape>(unpacked).node().operands : Values{state};
  }

  /// Returns the least count of slices from `wanted` on that cuts no group of rows.
  int64_t count_slices(int64_t wanted) const {
    const bool has_groups = unpacked && sources()[3].rank() == 2 && sources()[3].shape()[0] > 1;
    const int64_t groups = has_groups ? sources()[3].shape()[0] : wanted;
    while (wanted < groups && groups % wanted != 0) ++wanted;
    return std::min(wanted, groups);
  }

  /// Returns the same for a slice of the state. It has the names of the whole, so that it too is
  /// computed again for the backward pass if that is asked for.
  Value value_of(Value part) const {
    if (!cast) return part;
    const StatePart cut = *part.defined_by<Input>()->part;
    Value x = taut::cast(part, cast.dtype());
    x.suggest_name(cast.name());
    if (!scaled) return x;
    const auto share_of = [&](Value spread) {
      const Value thin = skip<Broadcast>(spread);
      const int own = cut.axis - (x.rank() - thin.rank());
      return own < 0 || thin.shape()[own] == 1
                 ? thin
                 : slice_axis(thin, own, cut.first, x.shape()[cut.axis]);
    };
    if (zero) x = x - share_of(zero);
    if (scale) x = x * share_of(scale);
    x.suggest_name(scaled.name());
    return x;
  }
};

Weight find_weight(Value state, const Consumers& consumers) {
  Weight weight = {state};
  const Use cast = consumers.first(state, [&](Use use) {
    return use.value() == state && use.node->op.as<Cast>() &&
           use.node->types[0].byte_size() > state.type().byte_size();
  });
  if (!cast) return weight;
  weight.cast = cast.node->result();
  const auto reader = [&](Value x, Function function) {
    return consumers.first(x, [&](Use use) {
      return use.value() == x && applies(use.node->result(), function) &&
             (function == Function::mul || use.operand == 0) &&
             use.node->operands[1 - use.operand].defined_by<Broadcast>();
    });
  };
  if (const Use centred = reader(weight.cast, Function::sub))
    weight.scaled = centred.node->result(), weight.zero = centred.node->operands[1];
  if (const Use scaled = reader(weight.value(), Function::mul)) {
    weight.scaled = scaled.node->result();
    weight.scale = scaled.node->operands[1 - scaled.operand];
  }
  return weight;
}

bool is_whole_state(Value x) {
  const Input* input = x.defined_by<Input>();
  return input && input->role == Role::weight && !input->part && x.rank() > 0;
}

/// Returns the matrices that are unpacked from state, in whole blocks for each row.
std::vector<Weight> find_packed_weights(const Graph& graph) {
  std::vector<Weight> weights;
  for (const auto& node : graph.nodes()) {
    const Value matrix = node->result(), blocks = skip<Reshape>(matrix);
    if (!blocks.defined_by<Dequantize>()) continue;
    const Value state = skip_all<Reshape>(blocks.operand(0));
    if (matrix.rank() == 2 && matrix.size() > 0 && blocks.shape()[0] % matrix.shape()[0] == 0 &&
        (blocks == matrix || blocks.operand(3).rank() == 1) && is_whole_state(state))
      weights.push_back({.state = state, .unpacked = matrix});
  }
  return weights;
}

/// A weight, and if its state is cut, an input for each slice.
class Slices {
 public:
  Slices(const Weight& weight, int64_t factor) : weight_(weight), factor_(factor) {}

  Value weight() const { return weight_.value(); }

  /// Cuts the state along this axis of a view of the weight, if it can be.
  void cut_along(Value view, int axis) {
    const Value state = weight_.state;
    const std::optional<Ints> axes = own_axes(view, weight());
    if (!axes || view.shape()[axis] == 1 || state.defined_by<Input>()->role != Role::weight) return;
    if (weight_.unpacked && (*axes)[axis] != 0) return;
    axis_ = static_cast<int>((*axes)[axis]);
    for (const Range range : cut(view.shape()[axis], factor_)) {
      parts_.push_back(weight_.unpacked ? unpacked_rows(range)
                                        : weight_.value_of(add_part(state, range)));
    }
  }

  /// Returns the axis of the view along which the state is cut, or -1.
  int cut_axis(Value view) const {
    const std::optional<Ints> axes = parts_.empty() ? std::nullopt : own_axes(view, weight());
    if (!axes || std::ranges::count(*axes, axis_) == 0) return -1;
    return static_cast<int>(std::ranges::find(*axes, axis_) - axes->begin());
  }

  Values of(Value view, int axis) const {
    Values slices;
    for (const auto [first, count] : cut(view.shape()[axis], factor_))
      slices.push_back(axis == cut_axis(view) ? viewed_like(view, parts_[slices.size()])
                                              : slice_axis(view, axis, first, count));
    return slices;
  }

  /// Returns the IntegerMatMul y as the sum of those with each slice of the state's rows.
  Value integer_product(Value y) const {
    Value total;
    for (const Value part : inputs_.at(weight_.state)) {
      const int64_t first = part.defined_by<Input>()->part->first;
      const Value own = emit(IntegerMatMul{}, slice_axis(y.operand(0), 1, first, part.shape()[0]),
                             part, y.operand(2));
      total = total ? total + own : own;
    }
    return total;
  }

  /// Gives the state's other readers the slices joined again.
  void replace_whole(Replacements& replacements) const {
    for (const auto& [state, inputs] : inputs_) replacements[state] = concat(inputs, axis_);
  }

 private:
  Value add_part(Value state, Range range) {
    Input part = {state.type(), Role::weight, StatePart{axis_, range.first, state.shape()}};
    part.type.shape[axis_] = range.count;
    return inputs_[state].emplace_back(state.graph().add_input(state.name(), part));
  }

  /// The bytes, the zero points and the scales each hold an equal share for every row, or for every
  /// group of rows. One group serves all slices.
  Value unpacked_rows(Range rows) {
    const int64_t all = weight().shape()[0];
    const auto share_of = [&](Value x) {
      if (x.shape()[0] == 1) return x;
      const auto share = [&](Value whole) {
        return Range{rows.first * whole.shape()[0] / all, rows.count * whole.shape()[0] / all};
      };
      const Value state = skip_all<Reshape>(x);
      if (!is_whole_state(state) || state.shape()[0] % std::min(all, x.shape()[0]) != 0)
        return slice_axis(x, 0, share(x).first, share(x).count);
      return reshape(add_part(state, share(state)), with_size(x.shape(), 0, share(x).count));
    };
    const Values in = weight_.sources();
    const Value bytes = share_of(in[0]), zeros = share_of(in[2]), scales = share_of(in[3]);
    return reshape(emit(Dequantize{}, bytes, in[1], zeros, scales),
                   {rows.count, weight().shape()[1]});
  }

  Value viewed_like(Value view, Value part) const {
    if (view == weight()) return part;
    const Value x = viewed_like(view.operand(0), part);
    if (const Transpose* op = view.defined_by<Transpose>()) return transpose(x, op->perm);
    Shape shape = view.shape();
    shape[cut_axis(view)] = part.shape()[axis_];
    return reshape(x, shape);
  }

  Weight weight_;
  int64_t factor_;
  int axis_ = -1;
  DenseMap<Value, Values> inputs_;
  Values parts_;
};

Value sliced_product(Value y, const Slices& slices, const Serialization& how) {
  const Value x = y.operand(0), w = y.operand(1);
  const int last = y.rank() - 1, axis = how.mode == input_channels ? last - 1 : last;
  Values products;
  if (how.mode == output_channels) {
    for (const Value slice : slices.of(w, last)) products.push_back(emit(MatMul{}, x, slice));
    return concat(products, axis);
  }
  const Values rows = how.mode == reducing_dim ? slices.of(w, last - 1) : Values{};
  for (const auto [first, count] : cut(x.shape()[axis], how.factor)) {
    const Value product =
        emit(MatMul{}, slice_axis(x, axis, first, count), rows.empty() ? w : rows[products.size()]);
    products.push_back(rows.empty() || products.empty() ? product : products.back() + product);
  }
  return rows.empty() ? concat(products, axis) : products.back();
}

/// Where the gather runs along the cut, each slice gives its own rows and zeros for the others.
Value sliced_gather(Value y, const Slices& slices) {
  const Value table = y.operand(0), indices = y.operand(1);
  const int axis = y.defined_by<Gather>()->axis, cut_axis = slices.cut_axis(table);
  Values parts = slices.of(table, cut_axis);
  if (axis != cut_axis) {
    for (Value& part : parts) part = gather(part, indices, axis);
    return concat(parts, cut_axis < axis ? cut_axis : cut_axis + indices.rank() - 1);
  }
  Value total;
  double first = 0;
  for (const Value part : parts) {
    const Value own = indices - first;
    first += static_cast<double>(part.shape()[axis]);
    const Value is_inside = logical_and(less_equal(0, own), less(indices, first));
    const Value by_index =
        reshape(is_inside, joined(indices.shape(), Shape(table.rank() - axis - 1, 1)));
    const Value rows = select(by_index, gather(part, select(is_inside, own, 0), axis), 0);
    total = total ? total + rows : rows;
  }
  return total;
}

/// No slice can know its gradient before all have been seen, so the logits are computed twice.
Values sliced_projection(const Node& node, const Slices& slices) {
  const Values& in = node.operands;
  Values totals, all;
  int64_t first = 0;
  for (const Value w : slices.of(in[1], 1)) {
    const auto of_classes = [&](Value x) { return slice_axis(x, 0, first, w.shape()[1]); };
    Values operands = {in[0], w, of_classes(in[2]), in[3] - first};
    if (in.size() > 4) operands.push_back(of_classes(in[4]));
    const Values own = emit_all(ProjectedSummary{}, operands);
    totals.push_back(own[0]);
    if (first == 0) {
      all = own;
    } else {
      all[1] = all[1] + own[1];
      all[3] = select(less(all[2], own[2]), own[3] + first, all[3]);
      all[2] = maximum(all[2], own[2]);
      if (in.size() > 4) all[4] = all[4] + own[4];
    }
    first += w.shape()[1];
  }
  all[0] = pick(reduce(Reduction::log_sum_exp, stack(totals, 1), {1}), 1, 0);
  return node.op.as<ProjectedSummary>() ? all : Values{all[0] - all[1]};
}

bool is_product(Use use) { return use.node->op.as<MatMul>() && use.operand == 1; }
bool is_lookup(Use use) { return use.node->op.as<Gather>() && use.operand == 0; }
bool is_projection(Use use) {
  return (use.node->op.as<ProjectedEntropy>() || use.node->op.as<ProjectedSummary>()) &&
         use.operand == 1;
}

/// `mode_for` is asked for each product, and may leave it whole.
void follow_slices(const Consumers& consumers, const Slices& slices, int64_t factor,
                   Replacements& replacements,
                   const std::function<std::optional<experimental::SerializeMode>(Use)>& mode_for) {
  const auto follows = [&](Use use) {
    return is_product(use)  ? mode_for(use).has_value()
           : is_lookup(use) ? slices.cut_axis(use.value()) >= 0
                            : is_projection(use) && slices.cut_axis(use.value()) == 1;
  };
  for (const Use use : consumers.all(slices.weight(), follows)) {
    const Value y = use.node->result();
    if (y.size() == 0) continue;
    const OriginScope scope(y.graph(), use.node->origin);
    const auto mode = is_product(use) ? mode_for(use) : std::nullopt;
    const Values results = mode             ? Values{sliced_product(y, slices, {*mode, factor})}
                           : is_lookup(use) ? Values{sliced_gather(y, slices)}
                                            : sliced_projection(*use.node, slices);
    for (size_t i = 0; i < results.size(); ++i)
      (replacements[use.node->result(i)] = results[i]).suggest_name(use.node->names[i]);
  }
  slices.replace_whole(replacements);
}

void serialize(Graph& graph, const std::string& name, const Serialization& how) {
  const auto found = std::ranges::find(graph.inputs(), name, &Value::name);
  const Value weight = found == graph.inputs().end() ? Value() : *found;
  const Consumers consumers(graph);
  const Use first = consumers.first(weight, is_product);
  require<InputError>(static_cast<bool>(first),
                      "cannot serialize \"{}\", since no product outside a loop or a branch has it "
                      "as its right operand, uncast and not broadcast",
                      name);
  if (how.factor == 1 || weight.size() == 0) return;

  Slices slices({weight}, how.factor);
  const OriginScope scope(graph, fmt::format("the slices of \"{}\"", name));
  if (how.mode != input_channels)
    slices.cut_along(first.value(), first.value().rank() - (how.mode == reducing_dim ? 2 : 1));
  Replacements replacements;
  follow_slices(consumers, slices, how.factor, replacements, [&](Use) { return how.mode; });
  replace_values(graph, replacements);
}

/// Cuts by classes for a projection, and otherwise so that each slice is one run of bytes.
void slice_weight(const Weight& source, int64_t factor, const Consumers& consumers,
                  Replacements& replacements) {
  const Value weight = source.value();
  const Use projection = consumers.first(weight, is_projection);
  const auto is_integer_product = [&](Use use) {
    return use.node->op.as<IntegerMatMul>() && use.operand == 1 && use.value() == source.state;
  };
  const Use first = consumers.first(weight, [&](Use use) {
    return is_product(use) || is_lookup(use) || is_integer_product(use);
  });
  if (weight.rank() != 2 || (!projection && (!first || !own_axes(first.value(), weight)))) return;

  Slices slices(source, factor);
  const OriginScope scope(weight.graph(), fmt::format("the slices of \"{}\"", source.state.name()));
  projection ? slices.cut_along(projection.value(), 1) : slices.cut_along(weight, 0);
  if (slices.cut_axis(weight) < 0) return;
  for (const Use use : consumers.all(source.state, is_integer_product)) {
    const Value y = use.node->result();
    if (!source.unpacked && slices.cut_axis(weight) == 0)
      (replacements[y] = slices.integer_product(y)).suggest_name(y.name());
  }
  follow_slices(consumers, slices, factor, replacements, [&](Use use) {
    const int axis = slices.cut_axis(use.value()), last = use.value().rank() - 1;
    return axis == last       ? std::optional(output_channels)
           : axis == last - 1 ? std::optional(reducing_dim)
                              : std::nullopt;
  });
}

}  // namespace

void serialize_products(Graph& graph, const std::map<std::string, Serialization>& by_weight) {
  for (const auto& [name, how] : by_weight) {
    serialize(graph, name, how);
    remove_dead_code(graph);
  }
}

void slice_weights(Graph& graph, int64_t most_bytes) {
  const Consumers consumers(graph);
  Replacements replacements;
  std::vector<Weight> weights = find_packed_weights(graph);
  for (const Value state : graph.inputs()) weights.push_back(find_weight(state, consumers));
  // State can be cut in only one way.
  const auto is_cut = [&](Value x) { return replacements.contains(skip_all<Reshape>(x)); };
  for (const Weight& weight : weights) {
    const int64_t bytes = weight.value().type().byte_size();
    if (bytes > most_bytes && !weight.state.defined_by<Input>()->part &&
        std::ranges::none_of(weight.sources(), is_cut))
      slice_weight(weight, weight.count_slices(ceil_div(bytes, most_bytes)), consumers,
                   replacements);
  }
  replace_values(graph, replacements);
  remove_dead_code(graph);
}

}  // namespace taut
