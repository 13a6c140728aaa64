// PopART's ops that read or write runs of entries, whose offsets are data.

#include "import/loops.hpp"
#include "import/lowerings/common.hpp"
#include "ops/checks.hpp"
#include "ops/indexing.hpp"

namespace taut {
namespace {

/// A window's extent along one axis.
struct Span {
  int axis;
  Value start;
  int64_t size;
};

std::vector<Span> read_window(const OnnxNode& node) {
  const Value x = node.input(0), offsets = node.input(1);
  const Ints axes = resolve_axes(node.attribute<Ints>("axes"), x.rank());
  const auto& sizes = node.attribute<Ints>("sizes");
  require(sizes.size() == axes.size() && offsets.size() == std::ssize(axes),
          "{} axes need as many sizes and offsets, but have {} and {}", axes.size(), sizes.size(),
          offsets.size());
  node.ignore("noOverlap");  // A promise that only makes PopART's gradient cheaper.
  std::vector<Span> spans;
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    const int64_t room = x.shape()[axes[i]];
    require(0 < sizes[i] && sizes[i] <= room, "a window of {} does not fit in axis {} of {}",
            sizes[i], axes[i], x.type());
    const Value start = pick(reshape(offsets, {offsets.size()}), 0, i);
    spans.push_back(
        {static_cast<int>(axes[i]), check_range(start, room - sizes[i], "offset"), sizes[i]});
  }
  return spans;
}

/// Checks the type of input 2, which may lack the window's axes of size 1.
void require_window(const OnnxNode& node, const Shape& window) {
  Shape given = node.input(2).shape(), needed = window;
  std::erase(given, 1);
  std::erase(needed, 1);
  require(given == needed && node.input(2).dtype() == node.input(0).dtype(),
          "the slice must be {}, but is {}", TensorType{node.input(0).dtype(), window},
          node.input(2).type());
}

Values lower_dynamic_slice(const OnnxNode& node) {
  Value x = node.input(0);
  for (const auto& [axis, start, size] : read_window(node))
    x = gather(x, start + iota(node.graph(), size), axis);
  if (!node.optional_input(2)) return {x};
  require_window(node, x.shape());
  return {reshape(x, node.input(2).shape())};
}

/// Which elements of input 0 lie in the window, and input 2 moved to there.
std::pair<Value, Value> place_window(const OnnxNode& node, bool has_slice) {
  const Value x = node.input(0);
  const std::vector<Span> spans = read_window(node);
  Shape window = x.shape();
  for (const Span& span : spans) window[span.axis] = span.size;
  if (has_slice) require_window(node, window);
  Value is_inside = true_constant(node.graph());
  Value moved = has_slice ? reshape(node.input(2), window) : Value();
  for (const auto& [axis, start, size] : spans) {
    const Value place = iota(node.graph(), x.shape()[axis]) - start;
    const Value nearest = clamp(place, 0, real(size - 1));
    is_inside = logical_and(is_inside, along_axis(equal(place, nearest), x, axis));
    if (moved) moved = gather(moved, nearest, axis);
  }
  return {is_inside, moved};
}

Values lower_dynamic_update(const OnnxNode& node) {
  const auto [is_inside, moved] = place_window(node, true);
  return {select(is_inside, moved, node.input(0))};
}

Values lower_dynamic_add(const OnnxNode& node) {
  const auto [is_inside, moved] = place_window(node, true);
  return {node.input(0) + select(is_inside, moved, 0)};
}

Values lower_dynamic_zero(const OnnxNode& node) {
  return {select(place_window(node, false).first, 0, node.input(0))};
}

/// Runs of rows in a tensor.
struct RowRuns {
  Value rows, offsets;
};

/// The target, with each run replaced by that of the source. The runs have the same `lengths`.
Value copy_runs(const RowRuns& source, const RowRuns& target, Value lengths) {
  require(source.rows.rank() > 0 && target.rows.rank() > 0 && source.rows.size() > 0 &&
              part_of(source.rows.shape(), 1) == part_of(target.rows.shape(), 1),
          "rows of {} cannot be copied to {}", source.rows.type(), target.rows.type());
  const Value counts = check_range(lengths, source.rows.shape()[0], "length");
  const auto ends_of = [&](const RowRuns& runs) {
    require(runs.offsets.rank() == 1 && runs.offsets.shape() == lengths.shape(),
            "the offsets and lengths must be vectors of one size, but are {} and {}",
            runs.offsets.type(), lengths.type());
    const int64_t room = runs.rows.shape()[0];
    const Value ends = check_range(runs.offsets, room, "offset") + counts;
    return unsqueeze(
        emit(CheckIndex{room + 1, "offset plus length", user_name(runs.offsets)}, ends), 1);
  };
  // [runs, rows of the target], counted back from the end of each run.
  const Value back = ends_of(target) - iota(lengths.graph(), target.rows.shape()[0]);
  const Value is_inside = logical_and(less(0, back), less_equal(back, unsqueeze(counts, 1)));
  const Value origins =
      pick(reduce(Reduction::max, select(is_inside, ends_of(source) - back, -1), {0}), 0, 0);
  return select(along_axis(less(origins, 0), target.rows, 0), target.rows,
                gather(source.rows, maximum(origins, 0), 0));
}

Values lower_sequence_slice(const OnnxNode& node) {
  const Value target = node.input(1);
  const Value rest = node.attribute("zeroUnused", false) ? full_like(target, 0) : target;
  return {copy_runs({node.input(0), node.input(3)}, {rest, node.input(4)}, node.input(2))};
}

/// `count` rows of zeros, like those of x.
Value zero_rows(Value x, int64_t count) {
  return full(x.graph(), {x.dtype(), with_axis(part_of(x.shape(), 1), 0, count)}, 0);
}

/// Pads the packed sequences, runs the callback on a few at a time, and packs its results. The
/// inputs are data, offsets and lengths for each argument, then the result's offsets and lengths.
Values lower_packed_data_block(const OnnxNode& node) {
  const auto& callback = node.attribute<onnx::Graph>("callback");
  const auto& longest = node.attribute<Ints>("maxSequenceLengths");
  const auto batch = node.attribute<int64_t>("callbackBatchSize");
  const size_t last = 3 * longest.size();
  const int64_t sequences = node.input(last, {.rank = 1}).size();
  require(batch > 0 && sequences % batch == 0, "{} sequences do not form batches of {}", sequences,
          batch);
  require(!longest.empty() && callback.outputs.size() == 1,
          "the callback must have an input, and one output");
  const auto starts = [&](int64_t length) { return iota(node.graph(), sequences) * real(length); };

  Scan loop = {.name = callback.name, .rows = callback.outputs};
  for (size_t i = 0; i < longest.size(); ++i) {
    const Value packed = node.input(3 * i, {.least_rank = 1});
    const Value lengths = check_range(node.input(3 * i + 2), longest[i], "length");
    const Value padded = copy_runs(
        {packed, node.input(3 * i + 1)},
        {zero_rows(packed, element_count({sequences, longest[i]})), starts(longest[i])}, lengths);
    loop.sequences.push_back(reshape(
        padded, joined({sequences / batch, batch, longest[i]}, part_of(packed.shape(), 1))));
  }
  loop.import_step = [&](Body& body, const Values& inputs) {
    return Scope(body, node.scope()).import_graph(callback, inputs);
  };
  const Value stacked = scan(node.body(), loop)[0];
  require(stacked.rank() >= 3 && stacked.shape()[1] == batch,
          "the callback must give {} sequences, but gives the shape {}", batch,
          to_string(part_of(stacked.shape(), 1)));

  const int64_t length = stacked.shape()[2];
  const Value rows =
      reshape(stacked, with_axis(part_of(stacked.shape(), 3), 0, sequences * length));
  const auto size = node.attribute<int64_t>("resultSize");
  return {copy_runs({rows, starts(length)},
                    {zero_rows(rows, element_count({size})), node.input(last)},
                    check_range(node.input(last + 1), length, "length"))};
}

constexpr Lowering rows[] = {
    {.op = "ai.graphcore.DynamicAdd", .since_opset = 0, .lower = lower_dynamic_add},
    {.op = "ai.graphcore.DynamicSlice", .since_opset = 0, .lower = lower_dynamic_slice},
    {.op = "ai.graphcore.DynamicUpdate", .since_opset = 0, .lower = lower_dynamic_update},
    {.op = "ai.graphcore.DynamicZero", .since_opset = 0, .lower = lower_dynamic_zero},
    {.op = "ai.graphcore.PackedDataBlock", .since_opset = 0, .lower = lower_packed_data_block},
    {.op = "ai.graphcore.SequenceSlice", .since_opset = 0, .lower = lower_sequence_slice},
};

}  // namespace

constinit const Lowerings dynamic_slice_ops = rows;

}  // namespace taut
