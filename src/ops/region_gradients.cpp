// The gradient rules of Call, If and Loop. Each has autodiff split its regions, makes its own node
// return the residuals too, and emits one node of its own kind that runs the backward halves.

#include <algorithm>
#include <array>
#include <unordered_map>
#include <utility>

#include "ir/backward.hpp"
#include "ir/names.hpp"
#include "ir/rewrite.hpp"
#include "ir/search.hpp"
#include "ops/constant.hpp"
#include "ops/control_flow.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/matmul.hpp"
#include "ops/regions.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

using Kind = Split::Source::Kind;

std::vector<bool> are_present(const Values& values) {
  std::vector<bool> present;
  for (const Value value : values) present.push_back(static_cast<bool>(value));
  return present;
}

/// An empty graph whose nodes are put down to the node being differentiated.
Graph new_body(const Backward& op, const std::string& name) {
  Graph body;
  body.name = name;
  body.origin = op.output().graph().origin;
  return body;
}

/// `count` values: results[i] at targets[i], and null elsewhere.
Values spread(const Values& results, const std::vector<size_t>& targets, size_t count) {
  Values values(count);
  for (size_t i = 0; i < targets.size(); ++i) values[targets[i]] = results[i];
  return values;
}

/// Finds for each output of a branch a result of the If. Only one branch runs, so the residuals of
/// the second take those of the first where the types agree. Other results are added to `types`.
std::vector<size_t> place_outputs(const Graph& branch, size_t own_results, Types& types) {
  std::vector<size_t> places;
  std::vector<bool> taken(types.size());
  for (const Output& output : branch.outputs) {
    size_t place = std::min(places.size(), own_results);
    while (place < taken.size() && (taken[place] || types[place] != output.value.type())) ++place;
    if (place == taken.size()) {
      place = types.size();
      types.push_back(output.value.type());
    } else {
      taken[place] = true;
    }
    places.push_back(place);
  }
  return places;
}

/// The branch with its outputs in their places, and zeros in the others.
Region padded(const Graph& branch, const std::vector<size_t>& places, const Types& types) {
  Graph body = editable_copy(branch);
  Values results = spread(body.output_values(), places, types.size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i]) results[i] = full(body, types[i], 0);
  }
  body.outputs.clear();
  return finish_region(std::move(body), results);
}

/// Which gradients a loop's body must pass on: those of the carried values that, over any number of
/// trips, both change with the variables and reach a result that has a gradient.
SplitRequest loop_request(const Graph& body, const Backward& op) {
  const size_t carried = op.outputs().size();
  const auto entering = [&](size_t i) { return body.inputs()[first_carried + i]; };
  const auto leaving = [&](size_t i) { return body.outputs[1 + i].value; };

  std::vector<bool> varied(body.nodes().size()), useful(body.nodes().size());
  const auto has = [](const std::vector<bool>& marks, Value value) {
    return is_float(value.dtype()) && marks[value.node().position];
  };
  bool changed = true;
  const auto mark = [&](std::vector<bool>& marks, Value value) {
    if (!is_float(value.dtype()) || has(marks, value)) return;
    marks[value.node().position] = true;
    changed = true;
  };
  for (size_t i = first_carried; i < op.inputs().size(); ++i) {
    if (op.needs(i)) mark(varied, body.inputs()[i]);
  }
  const auto is_seeded = [&](size_t i) {
    return op.output_gradient(i) || has(useful, entering(i));
  };
  while (std::exchange(changed, false)) {
    for (const auto& node : body.nodes()) {
      if (std::ranges::none_of(node->operands, [&](Value x) { return has(varied, x); })) continue;
      for (const Value result : node->results()) mark(varied, result);
    }
    for (size_t i = body.nodes().size(); i-- > 0;) {
      if (!useful[i]) continue;
      for (const Value operand : body.nodes()[i]->operands) mark(useful, operand);
    }
    for (size_t i = 0; i < carried; ++i) {
      if (has(varied, leaving(i))) mark(varied, entering(i));
      if (is_seeded(i)) mark(useful, leaving(i));
    }
  }

  SplitRequest request = {.seeded = {false}, .first_captured = first_carried + carried};
  for (size_t i = 0; i < carried; ++i)
    request.seeded.push_back(is_seeded(i) && has(varied, entering(i)));
  for (const Value input : body.inputs()) request.wanted.push_back(has(varied, input));
  return request;
}

/// Whether a value that the backward half reads differs from trip to trip in a way that only the
/// forward pass knows.
bool is_stacked(Split::Source source, size_t first_captured) {
  return source.kind == Kind::output ||
         (source.kind == Kind::input && first_carried <= source.index &&
          source.index < first_captured);
}

/// What a forward loop leaves for its backward pass.
struct Tape {
  Value trips_made;
  /// There is a stack for each source of the split that is stacked, and null for the others.
  Values stacks;
};

/// Makes the loop also carry a count of its trips, and a stack with a row for each trip for every
/// value that has to be saved.
Tape record_trips(const Backward& op, const Split& split, int64_t max_trips) {
  Graph& graph = op.output().graph();
  const size_t carried = op.outputs().size(), first_captured = first_carried + carried;
  const Values& models = split.forward->inputs();

  Values blank = {index_constant(graph, 0)};
  std::vector<size_t> stacked;
  for (size_t i = 0; i < split.sources.size(); ++i) {
    if (!is_stacked(split.sources[i], first_captured)) continue;
    const Value row = split.backward->inputs()[i];
    blank.push_back(full(graph, {row.dtype(), with_axis(row.shape(), 0, max_trips)}, 0));
    stacked.push_back(i);
  }

  Graph body = new_body(op, split.forward->name);
  const Values own = add_inputs_like(body, part_of(models, 0, first_captured));
  Values tape = add_inputs_like(body, blank);
  const Values inputs =
      joined({own, add_inputs_like(body, part_of(models, first_captured, models.size()))});
  const Values outputs = inline_region(body, *split.forward, inputs);
  const Values rows = split.backward_operands(inputs, outputs, Values(outputs.size()));
  const Value trip = inputs[0];
  tape[0] = trip + 1;
  for (size_t i = 0; i < stacked.size(); ++i)
    tape[1 + i] = emit(SetRow{}, tape[1 + i], trip, rows[stacked[i]]);

  const Loop loop = {
      finish_region(std::move(body), joined({part_of(outputs, 0, 1 + carried), tape})), max_trips};
  const Values results =
      op.augment(Op(loop), joined({part_of(op.inputs(), 0, first_captured), blank,
                                   part_of(op.inputs(), first_captured, models.size())}));
  return {results[carried],
          spread(part_of(results, carried + 1, results.size()), stacked, split.sources.size())};
}

/// A gradient that is a thin product a' b, as that of a recurrent weight is. Stacking a and b for
/// one product after the loop is far faster than adding up thin ones.
struct ThinProduct {
  /// This is null if the gradient is not such a product.
  Value product;
  bool is_transposed = false;

  explicit ThinProduct(Value x) {
    for (; x.defined_by<Transpose>() && x.defined_by<Transpose>()->perm == Ints{1, 0};
         x = x.operand(0))
      is_transposed = !is_transposed;
    if (x.defined_by<MatMul>() && x.rank() == 2 &&
        x.operand(0).size() + x.operand(1).size() <= x.size() / 2)
      product = x;
  }

  Value a() const { return transpose_matrices(product.operand(0)); }
  Value b() const { return product.operand(1); }
};

/// Runs the backward half once for each trip, last first. It carries a value for each of `targets`:
/// the gradient of a carried value, or the sum so far of those of a captured one, or the stacks of
/// its factors.
Gradients replay_trips(const Backward& op, const Split& split, const Tape& tape,
                       const std::vector<size_t>& targets, int64_t max_trips) {
  Graph& graph = op.output().graph();
  const size_t first_captured = first_carried + op.outputs().size();
  Graph body = new_body(op, split.backward->name);
  Values operands;
  const auto pass_in = [&](Value operand, const std::string& name = "") {
    operands.push_back(operand);
    return body.add_input(name, operand.type());
  };

  const Value trips_undone = pass_in(tape.trips_made);
  const Value go_on = pass_in(true_constant(graph));
  Gradients so_far(op.inputs().size());
  const Gradients models = spread(split.backward->output_values(), split.targets, so_far.size());
  std::vector<Values> stacks(so_far.size());
  for (const size_t i : targets) {
    if (const Value thin = i < first_captured ? Value() : ThinProduct(models[i]).product) {
      for (const int64_t columns : thin.shape()) {
        const TensorType type = {thin.dtype(), {max_trips, thin.operand(1).shape()[0], columns}};
        stacks[i].push_back(pass_in(full(graph, type, 0)));
      }
      continue;
    }
    const Value seed = i < first_captured ? op.output_gradient(i - first_carried) : Value();
    const Value forward = i < first_captured ? split.forward->outputs[i - 1].value : Value();
    so_far[i] = pass_in(seed ? seed : full_like(op.input(i), 0),
                        forward ? gradient_name(forward.name()) : "");
  }
  const Value trip = pass_in(tape.trips_made - 1) - trips_undone;

  Values arguments;
  for (size_t i = 0; i < split.sources.size(); ++i) {
    const auto [kind, index] = split.sources[i];
    const Value argument = tape.stacks[i]       ? gather(pass_in(tape.stacks[i]), trip, 0)
                           : kind == Kind::seed ? so_far[index + 1]
                           : index == 0         ? trip
                           : index == 1         ? go_on  // It held, or there was no such trip.
                                                : pass_in(op.input(index));
    argument.suggest_name(split.backward->inputs()[i].name());
    arguments.push_back(argument);
  }
  const Gradients gradients =
      spread(inline_region(body, *split.backward, arguments), split.targets, so_far.size());

  Values next = {go_on};
  for (const size_t i : targets) {
    if (!stacks[i].empty()) {
      const ThinProduct thin(gradients[i]);
      next.push_back(emit(SetRow{}, stacks[i][0], trip, thin.a()));
      next.push_back(emit(SetRow{}, stacks[i][1], trip, thin.b()));
      continue;
    }
    const Value gradient = gradients[i] ? gradients[i] : full_like(so_far[i], 0);
    next.push_back(i < first_captured ? gradient : so_far[i] + gradient);
  }
  const Values results = emit_all(Loop{finish_region(std::move(body), next)}, operands);

  Gradients found(so_far.size());
  auto result = results.begin();
  for (const size_t i : targets) {
    found[i] = *result++;
    if (stacks[i].empty()) continue;
    const auto rows = [](Value x) {
      return reshape(x, {x.shape()[0] * x.shape()[1], x.shape()[2]});
    };
    Value a = rows(found[i]), b = rows(*result++);
    if (ThinProduct(models[i]).is_transposed) std::swap(a, b);
    found[i] = matmul(transpose_matrices(a), b);
  }
  return found;
}

}  // namespace

// Every floating-point input is differentiated, so that sites share the halves whatever they need.
// The exception is a body with an unbounded loop, which may only be differentiated if it must be.
Gradients Call::gradient(const Backward& op) const {
  SplitRequest request = {.seeded = are_present(op.output_gradients())};
  const bool has_unbounded_loop = any_within(
      Op(*this), [](const Op& each) { return each.as<Loop>() && each.as<Loop>()->max_trips < 0; });
  for (size_t i = 0; i < op.inputs().size(); ++i) {
    request.wanted.push_back(has_unbounded_loop ? op.needs(i) : is_float(op.input(i).dtype()));
  }
  const Split& split = op.split(body, request);
  if (split.targets.empty()) return {};

  const Values outputs = op.augment(Op(Call{split.forward}), op.inputs());
  const Values operands = split.backward_operands(op.inputs(), outputs, op.output_gradients());
  return spread(call(op.output().graph(), split.backward, operands), split.targets,
                op.inputs().size());
}

Gradients If::gradient(const Backward& op) const {
  const Values arguments = part_of(op.inputs(), 1, op.inputs().size());
  SplitRequest request = {.seeded = are_present(op.output_gradients())};
  for (size_t i = 0; i < arguments.size(); ++i) request.wanted.push_back(op.needs(1 + i));
  const std::array splits = {&op.split(then_body, request), &op.split(else_body, request)};
  std::vector<size_t> targets;
  std::ranges::set_union(splits[0]->targets, splits[1]->targets, std::back_inserter(targets));
  if (targets.empty()) return {};

  Types types = types_of(op.outputs());
  const std::array places = {place_outputs(*splits[0]->forward, op.outputs().size(), types),
                             place_outputs(*splits[1]->forward, op.outputs().size(), types)};
  const Values results = op.augment(Op(If{padded(*splits[0]->forward, places[0], types),
                                          padded(*splits[1]->forward, places[1], types)}),
                                    op.inputs());

  // Both backward branches take all that either reads.
  std::array<Values, 2> reads;
  Values operands;
  std::unordered_map<Value, size_t> positions;
  for (const int side : {0, 1}) {
    Values outputs;
    for (const size_t place : places[side]) outputs.push_back(results[place]);
    reads[side] = splits[side]->backward_operands(arguments, outputs, op.output_gradients());
    for (const Value value : reads[side]) {
      if (positions.emplace(value, operands.size()).second) operands.push_back(value);
    }
  }

  const auto backward_branch = [&](int side) {
    const Graph& half = *splits[side]->backward;
    Graph body = new_body(op, half.name);
    for (const Value operand : operands) body.add_input("", operand.type());
    Values inputs;
    for (const Value value : reads[side]) {
      const std::string& name = half.inputs()[inputs.size()].name();
      inputs.emplace_back(body.inputs()[positions.at(value)]).suggest_name(name);
    }
    const Gradients found =
        spread(inline_region(body, half, inputs), splits[side]->targets, arguments.size());
    Values gradients;
    for (const size_t i : targets)
      gradients.push_back(found[i] ? found[i] : full(body, arguments[i].type(), 0));
    return finish_region(std::move(body), gradients);
  };
  const Values gradients =
      emit_all(If{backward_branch(0), backward_branch(1)}, joined({{op.input(0)}, operands}));
  return joined({{Value()}, spread(gradients, targets, arguments.size())});
}

Gradients Loop::gradient(const Backward& op) const {
  const SplitRequest request = loop_request(*body, op);
  std::vector<size_t> targets;
  for (size_t i = 0; i < op.outputs().size(); ++i) {
    if (request.seeded[1 + i]) targets.push_back(first_carried + i);
  }
  if (targets.empty()) return {};
  require<InputError>(max_trips >= 0,
                      "nothing limits the trips of this loop, so the memory for its backward pass "
                      "cannot be planned\n  hint: set max_trips to the most that it may make.");

  const Split& split = op.split(body, request);
  for (const size_t i : split.targets) {
    if (i >= first_carried + op.outputs().size()) targets.push_back(i);
  }
  const Tape tape = record_trips(op, split, max_trips);
  return replay_trips(op, split, tape, targets, max_trips);
}

}  // namespace taut
