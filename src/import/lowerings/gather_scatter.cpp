// Ops that read or write the places that a tensor of indices names.

#include <algorithm>

#include "import/lowerings/common.hpp"
#include "import/preparation/pytorch.hpp"
#include "ops/checks.hpp"
#include "ops/indexing.hpp"
#include "ops/markers.hpp"

namespace taut {
namespace {

/// The row that pads a PyTorch embedding gets no gradient.
Values lower_gather(const OnnxNode& node) {
  const Value x = node.input(0);
  const int axis = node.axis(x, 0);
  const Value indices = check_index(node.input(1), x.shape()[axis]), y = gather(x, indices, axis);
  const std::optional<int64_t> padding = padding_index(node.proto());
  if (!padding || !node.body().options.is_for_training || axis != 0 || x.rank() != 2) return {y};
  const Value is_padding = unsqueeze(equal(indices, real(*padding)), indices.rank());
  return {emit(StraightThrough{}, y, select(is_padding, 0, y))};
}

Values lower_gather_elements(const OnnxNode& node) {
  const Value x = node.input(0), indices = node.input(1, {.rank = x.rank()});
  const int axis = node.axis(x, 0);
  // Along the other axes, the indices may cover only the start of x.
  const Shape covered = with_size(indices.shape(), axis, x.shape()[axis]);
  const Value part = slice(x, {Ints(x.rank(), 0), Ints(x.rank(), 1)}, covered);
  return {gather_elements(part, check_index(indices, covered[axis]), axis)};
}

/// x with its first axes joined into one, and for each tuple of indices the row that it names.
struct AddressedRows {
  Value table, indices;
};

/// The first `batch` axes of x and of the tuples go together.
AddressedRows address_rows(Value x, Value tuples, int batch) {
  const int last = tuples.rank() - 1;
  const int64_t length = tuples.shape()[last];
  require(0 <= batch && batch <= last && length <= x.rank() - batch &&
              part_of(x.shape(), 0, batch) == part_of(tuples.shape(), 0, batch),
          "{} cannot index {} with {} batch axes", tuples.type(), x.type(), batch);
  const int end = batch + static_cast<int>(length);
  Shape batches = part_of(x.shape(), 0, batch);
  batches.resize(last, 1);
  Value row = reshape(iota(x.graph(), element_count(batches)), batches);
  for (int axis = batch; axis < end; ++axis) {
    const int64_t size = x.shape()[axis];
    row = row * real(size) + check_index(pick(tuples, last, axis - batch), size);
  }
  return {
      reshape(x, with_axis(part_of(x.shape(), end), 0, element_count(part_of(x.shape(), 0, end)))),
      broadcast_to(row, part_of(tuples.shape(), 0, last))};
}

Values lower_gather_nd(const OnnxNode& node) {
  const int64_t batch = std::clamp<int64_t>(node.attribute("batch_dims", 0), -1, INT32_MAX);
  const AddressedRows rows =
      address_rows(node.input(0), node.input(1, {.least_rank = 1}), static_cast<int>(batch));
  return {gather(rows.table, rows.indices, 0)};
}

/// Takes the mean of each element and its updates. For integers it is rounded down.
Value scatter_mean(const AddressedRows& rows, Value updates) {
  const DType dtype = updates.dtype();
  const DType wide = is_float(dtype)      ? widen(updates).dtype()
                     : is_unsigned(dtype) ? DType::u64
                                          : DType::i64;
  const Value x = cast(rows.table, wide), terms = cast(updates, wide);
  const auto total = [&](Value own, Value added) {
    return scatter_add(own, rows.indices, added, 0);
  };
  const Value counts = total(full_like(x, 1), full_like(terms, 1));
  // Each term is divided first, so that no sum overflows.
  const Value divisors = gather(counts, rows.indices, 0),
              quotient = total(x / counts, terms / divisors);
  if (is_float(dtype)) return cast(quotient, dtype);
  const Value rest = total(x % counts, terms % divisors);
  return cast(quotient + rest / counts - cast(less(rest % counts, 0), wide), dtype);
}

std::string_view reduction_of(const OnnxNode& node) {
  return node.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
}

Value scatter_rows(std::string_view how, const AddressedRows& rows, Value updates) {
  if (how == "add") return scatter_add(rows.table, rows.indices, updates, 0);
  if (how == "mean") return scatter_mean(rows, updates);
  const Combine combine = how == "none"  ? Combine::replace
                          : how == "mul" ? Combine::product
                          : how == "max" ? Combine::max
                                         : Combine::min;
  return scatter(combine, rows.table, rows.indices, updates);
}

Values lower_scatter_nd(const OnnxNode& node) {
  const Value x = node.input(0);
  const AddressedRows rows = address_rows(x, node.input(1, {.least_rank = 1}), 0);
  return {reshape(scatter_rows(reduction_of(node), rows, node.input(2)), x.shape())};
}

/// `indices` are checked. They have the first axes of the updates, and move the others as a whole.
Value scatter_elements(std::string_view how, Value x, Value indices, Value updates, int axis) {
  const int64_t rows = element_count(part_of(x.shape(), 0, indices.rank()));
  const DType dtype = counting_type(rows);
  Value place = full(x.graph(), {dtype, {}}, 0);
  for (int i = 0; i < indices.rank(); ++i) {
    const int64_t count = updates.shape()[i];
    require(i == axis || count <= x.shape()[i], "the updates {} do not fit into {}", updates.type(),
            x.type());
    place =
        place * real(x.shape()[i]) +
        (i == axis ? cast(indices, dtype) : along_axis(iota(x.graph(), count, dtype), indices, i));
  }
  const Value table = reshape(x, with_axis(part_of(x.shape(), indices.rank()), 0, rows));
  return reshape(scatter_rows(how, {table, cast(place, DType::i64)}, updates), x.shape());
}

Values lower_scatter_elements(const OnnxNode& node) {
  const Value x = node.input(0), updates = node.input(2, {.rank = x.rank()});
  const int axis = node.axis(x, 0);
  const Value indices = check_index(node.input(1), x.shape()[axis]);
  require_type(updates.type(), {x.dtype(), indices.shape()}, "the updates");
  const std::string_view how = reduction_of(node);
  if (how == "add" && without_axis(x.shape(), axis) == without_axis(indices.shape(), axis)) {
    return {scatter_add_elements(x, indices, updates, axis)};
  }
  return {scatter_elements(how, x, indices, updates, axis)};
}

/// Writes each sample's update into its cache, from its own place along `axis` on.
Values lower_tensor_scatter(const OnnxNode& node) {
  const Value cache = node.input(0, {.least_rank = 2}),
              update = node.input(1, {.rank = cache.rank()});
  const int axis = node.axis(cache, -2);
  const int64_t room = cache.shape()[axis], length = update.shape()[axis];
  require(axis > 0 && length <= room &&
              without_axis(cache.shape(), axis) == without_axis(update.shape(), axis),
          "{} cannot be written along axis {} of {}", update.type(), axis, cache.type());
  const bool wraps = node.choice("mode", {"linear", "circular"}) == "circular";
  Value places = reshape(iota(node.graph(), length), joined(Shape(axis, 1), {length}));
  if (const Value starts = node.optional_input(2)) {
    require_type(starts.type(), {DType::i64, {cache.shape()[0]}}, "the write indices");
    const Value checked = check_range(starts, wraps ? INT64_MAX / 2 : room - length, "position");
    places = (places + along_axis(checked, places, 0)) % real(room);
  }
  return {scatter_elements("none", cache, places, update, axis)};
}

/// Reverses the first `length` steps of each sample.
Values lower_reverse_sequence(const OnnxNode& node) {
  const Value x = node.input(0, {.least_rank = 2});
  const int batch = resolve_axis(node.attribute("batch_axis", 1), 2);
  require(node.attribute("time_axis", 0) == 1 - batch, "batch_axis and time_axis must be 0 and 1");
  const Value by_sample = move_axis(x, batch, 0);
  const int64_t samples = by_sample.shape()[0], steps = by_sample.shape()[1];
  require_type(node.input(1).type(), {DType::i64, {samples}}, "the lengths");
  const Value lengths = unsqueeze(check_range(node.input(1), steps, "length"), 1),
              time = iota(node.graph(), steps);
  const Value sources = select(less(time, lengths), lengths - 1 - time, time);
  const AddressedRows rows = address_rows(by_sample, unsqueeze(sources, 2), 1);
  return {move_axis(gather(rows.table, rows.indices, 0), 0, batch)};
}

/// Whether axis 0 of the node's inputs runs over groups.
bool is_grouped(const OnnxNode& node, int axis) {
  const int64_t groups = node.attribute("group_size", 1);
  const auto has_groups = [&](Value x) { return x.rank() > 0 && x.shape()[0] == groups; };
  require(groups == 1 || (axis > 0 && has_groups(node.input(0)) && has_groups(node.input(1))),
          "with group_size={}, both inputs need that size along axis 0, and another axis must be "
          "indexed",
          groups);
  return groups > 1;
}

Values lower_grouped_gather(const OnnxNode& node) {
  const Value x = node.input(0), indices = node.input(1);
  const int axis = node.axis(x, 0), rank = indices.rank();
  if (!is_grouped(node, axis)) return lower_gather(node);
  const AddressedRows rows = address_rows(move_axis(x, axis, 1), unsqueeze(indices, rank), 1);
  Ints order = indices_up_to(rank + x.rank() - 2);
  std::rotate(order.begin() + 1, order.begin() + rank, order.begin() + rank + axis - 1);
  return {transpose(gather(rows.table, rows.indices, 0), order)};
}

/// A vector of indices runs along `axis`, after any axis of groups. Others lack their last axes.
Value indices_like(Value indices, Value updates, int axis, bool has_groups) {
  Shape shape = indices.shape();
  if (indices.rank() == 1 + has_groups) shape.insert(shape.end() - 1, axis - has_groups, 1);
  require(std::ssize(shape) <= updates.rank(), "the indices {} have more axes than {}",
          indices.type(), updates.type());
  shape.resize(updates.rank(), 1);
  return broadcast_to(reshape(indices, shape), updates.shape());
}

/// Without initial values, a place that nothing is written to is 0, or 1 for a product.
Values lower_scatter_reduce(const OnnxNode& node) {
  const Value updates = node.input(0), initial = node.optional_input(2);
  const int axis = node.axis(updates, -1);
  TensorType type = updates.type();
  type.shape[axis] = node.attribute<int64_t>("axis_size");
  require(type.shape[axis] > 0, "axis_size must be positive, but is {}", type.shape[axis]);
  if (initial) require_type(initial.type(), type, "the initial values");
  node.ignore("enable_index_broadcast");
  const Value indices = indices_like(check_index(node.input(1), type.shape[axis]), updates, axis,
                                     is_grouped(node, axis));

  const std::string_view how = node.choice("reduction", {"sum", "max", "min", "mul", "none"});
  const Value start = initial ? initial : full(node.graph(), type, how == "mul" ? 1 : 0);
  if (how == "sum") return {scatter_add_elements(start, indices, updates, axis)};
  if (initial || how == "mul" || how == "none")
    return {scatter_elements(how, start, indices, updates, axis)};
  // A place that is written starts from a number that cannot win, nor tie and take a gradient.
  const Value loser =
      is_float(type.dtype) ? full_like(updates, how == "max" ? -INFINITY : INFINITY) : updates;
  return {scatter_elements(how, scatter_elements("none", start, indices, loser, axis), indices,
                           updates, axis)};
}

constexpr Lowering rows[] = {
    {.op = "Gather", .since_opset = 1, .lower = lower_gather},
    {.op = "GatherElements", .since_opset = 11, .lower = lower_gather_elements},
    {.op = "GatherND", .since_opset = 11, .lower = lower_gather_nd},
    {.op = "ReverseSequence", .since_opset = 10, .lower = lower_reverse_sequence},
    {.op = "Scatter", .since_opset = 9, .lower = lower_scatter_elements},
    {.op = "ScatterElements", .since_opset = 11, .lower = lower_scatter_elements},
    {.op = "ScatterND", .since_opset = 11, .lower = lower_scatter_nd},
    {.op = "TensorScatter", .since_opset = 24, .lower = lower_tensor_scatter},
    {.op = "ai.graphcore.GroupedGather", .since_opset = 0, .lower = lower_grouped_gather},
    {.op = "ai.graphcore.ScatterReduce", .since_opset = 0, .lower = lower_scatter_reduce},
};

}  // namespace

constinit const Lowerings gather_scatter_ops = rows;

}  // namespace taut
