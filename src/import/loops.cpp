#include "import/loops.hpp"

#include <algorithm>
#include <utility>

#include "import/sequence.hpp"
#include "ir/lineage.hpp"
#include "ir/rewrite.hpp"
#include "ops/constant.hpp"
#include "ops/control_flow.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

/// Exporters write a huge trip count, such as INT64_MAX, for a loop that has none.
constexpr int64_t endless_trips = INT32_MAX;
constexpr int64_t max_unrolled_trips = 10'000;

/// How many trips a loop must have room for.
struct Bound {
  /// This is -1 if the loop needs no room.
  int64_t trips = -1;
  /// Whether the loop makes exactly that many trips.
  bool is_exact = false;
};

Bound choose_bound(Body& body, const LoopDescription& loop, bool never_breaks) {
  const ImportOptions& options = body.options;
  if (loop.rows.empty() && !options.is_for_training && !options.max_trips) return {};
  // A count that is an input decides the shape of the scan outputs, like any other.
  const bool decides_shape = never_breaks && !loop.rows.empty() && !options.max_trips;
  std::optional<int64_t> own;
  if (body.is_constant(loop.trips) || decides_shape) {
    own = std::max<int64_t>(to_ints(body.evaluate(loop.trips))[0], 0);
  }
  if (own >= endless_trips) own.reset();

  if (own && never_breaks) return {*own, true};
  if (own || options.max_trips) {
    return {std::min(own.value_or(INT64_MAX), options.max_trips.value_or(INT64_MAX))};
  }
  if (loop.rows.empty()) return {};  // Autodiff asks for a bound if it comes this way.
  require<InputError>(!options.is_for_training,
                      "nothing limits the trips of this loop, so the memory for its scan outputs "
                      "cannot be planned\n  hint: set max_trips to the most that it may make.");
  return {options.provisional_trips};
}

/// Makes each scan output a carried stack, and if need be carries a count of the trips.
Values emit_loop(Body& outer, const LoopDescription& loop, Body& body, const Trip& trip,
                 Bound bound) {
  const size_t carried = loop.initial.size();
  const bool counts = !trip.rows.empty() && !bound.is_exact;
  Values added;
  for (const Value row : trip.rows) {
    const Shape shape = with_axis(row.shape(), 0, bound.trips);
    added.push_back(full(outer.graph, {row.dtype(), shape}, 0));
  }
  if (counts) added.push_back(index_constant(outer.graph, 0));

  const Region plain = body.finish(joined({{trip.goes_on}, trip.carried, trip.rows}));
  const auto first_captured = plain->inputs().begin() + first_carried + carried;

  Graph stacking;
  stacking.name = plain->name;
  stacking.origin = outer.graph.origin;
  const Values own = add_inputs_like(stacking, {plain->inputs().begin(), first_captured});
  const Values stacks = add_inputs_like(stacking, added);
  const Values inputs =
      joined({own, add_inputs_like(stacking, {first_captured, plain->inputs().end()})});
  Values outputs = inline_region(stacking, *plain, inputs);
  for (size_t i = 0; i < trip.rows.size(); ++i) {
    Value& row = outputs[1 + carried + i];
    row = emit(SetRow{}, stacks[i], inputs[0], row);
  }
  if (counts) outputs.push_back(inputs[0] + 1);

  const Values operands =
      joined({{loop.trips, loop.condition}, loop.initial, added, body.arguments()});
  Values results =
      emit_all(Loop{finish_region(std::move(stacking), outputs), bound.trips}, operands);
  for (size_t i = 0; counts && i < trip.rows.size(); ++i) {
    outer.extents.emplace(results[carried + i], Extent{results.back()});
  }
  results.resize(carried + trip.rows.size());
  return results;
}

/// Imports the loop as one node. Returns nothing if a shape changes from trip to trip, a sequence
/// is carried, or the body updates running statistics.
std::optional<Values> loop_with_region(Body& outer, const LoopDescription& loop) {
  if (!all_tensors(loop.initial)) return std::nullopt;
  Body body(outer, loop.name, outer.opset);
  const Value number = body.trip = body.graph.add_input("", loop.trips.type());
  const Value condition = body.graph.add_input("", loop.condition.type());
  Values carried;
  for (const Value initial : loop.initial)
    carried.push_back(body.graph.add_input("", initial.type()));

  Trip trip;
  try {
    trip = loop.import_trip(body, number, condition, carried);
  } catch (const VariesByTrip& error) {
    if (error.body != &body) throw;
    return std::nullopt;
  }
  if (types_of(trip.carried) != types_of(carried) || !all_tensors(trip.carried) ||
      !body.observations.empty())
    return std::nullopt;

  const Value goes_on = skip_all<Reshape>(trip.goes_on);
  const bool never_breaks =
      outer.is_constant(loop.condition) && outer.holds(loop.condition) &&
      (goes_on == condition || (body.is_constant(goes_on) && body.holds(goes_on)));
  return emit_loop(outer, loop, body, trip, choose_bound(outer, loop, never_breaks));
}

/// Makes a scan output for zero trips, whose type only the declaration gives.
Value empty_stack(Graph& graph, const onnx::ValueInfo& row) {
  const TensorInfo declared = onnx::tensor_info(row);
  Shape shape = {0};
  for (const Dim& dim : declared.shape.value_or(std::vector<Dim>())) {
    shape.push_back(std::holds_alternative<int64_t>(dim) ? std::get<int64_t>(dim) : 0);
  }
  return full(graph, {declared.dtype, shape}, 0);
}

Values unroll(Body& body, const LoopDescription& loop) {
  const int64_t trips = to_ints(body.evaluate(loop.trips))[0];
  const bool is_counted = body.is_constant(loop.trips) && trips < endless_trips;
  Trip trip = {loop.condition, loop.initial};
  std::vector<Values> rows(loop.rows.size());
  for (int64_t number = 0; number < trips && body.holds(trip.goes_on); ++number) {
    if (!is_counted) require_trip_allowed(number, body.options.max_trips.value_or(-1));
    require<UnsupportedError>(number < max_unrolled_trips,
                              "a shape changes from one trip to the next, so each trip must be "
                              "compiled on its own, but there are more than {}",
                              max_unrolled_trips);
    trip = loop.import_trip(body, index_constant(body.graph, number), true_constant(body.graph),
                            trip.carried);
    for (size_t i = 0; i < rows.size(); ++i) {
      rows[i].push_back(trip.rows[i]);
      require(trip.rows[i].type() == rows[i][0].type(),
              "the scan output \"{}\" is {} in the first trip, but {} in trip {}",
              loop.rows[i].name, rows[i][0].type(), trip.rows[i].type(), number + 1);
    }
  }
  Values results = trip.carried;
  for (size_t i = 0; i < rows.size(); ++i) {
    results.push_back(rows[i].empty() ? empty_stack(body.graph, loop.rows[i]) : stack(rows[i]));
  }
  return results;
}

}  // namespace

Values iterate(Body& body, const LoopDescription& loop) {
  std::optional<Values> results = loop_with_region(body, loop);
  return results ? *std::move(results) : unroll(body, loop);
}

Values scan(Body& body, const Scan& scan) {
  const int64_t length = scan.sequences[0].shape()[0];
  for (const Value sequence : scan.sequences) {
    require(sequence.shape()[0] == length, "the scanned axes have different sizes, {} and {}",
            length, sequence.shape()[0]);
  }
  const auto import_trip = [&](Body& inner, Value number, Value goes_on, Values inputs) {
    for (size_t i = 0; i < scan.sequences.size(); ++i) {
      const bool is_reversed = i < scan.are_reversed.size() && scan.are_reversed[i] != 0;
      const Value index = is_reversed ? static_cast<double>(length - 1) - number : number;
      inputs.push_back(gather(inner.capture(scan.sequences[i]), index, 0));
    }
    const Values outputs = scan.import_step(inner, inputs);
    const auto first_row = outputs.begin() + std::ssize(scan.states);
    return Trip{goes_on, {outputs.begin(), first_row}, {first_row, outputs.end()}};
  };
  return iterate(body, {scan.name, index_constant(body.graph, length), true_constant(body.graph),
                        scan.states, import_trip, scan.rows});
}

}  // namespace taut
