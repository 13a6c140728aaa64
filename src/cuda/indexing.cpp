#include "ops/indexing.hpp"

#include "cuda/kernels.hpp"
#include "ops/dequantize.hpp"
#include "ops/shape.hpp"

namespace taut::cuda {
namespace {

/// How the elements that are picked from a table, or added to it, find their places in it.
struct Picking {
  /// The indices, spread over the shape of the picked elements.
  Array indices;
  /// The table's strides over that shape, without the axis that the indices choose along.
  Ints strides;
  int64_t index_stride;

  Picking(const Array& table, const Array& own, int axis, bool picks_slices)
      : indices(own),
        strides(with_size(table.strides, axis, 0)),
        index_stride(table.strides[axis]) {
    if (!picks_slices) return;
    const auto around = [&](const Ints& outside, const Ints& inside) {
      return joined(taut::joined(part_of(outside, 0, axis), inside), part_of(outside, axis + 1));
    };
    indices.shape = around(table.shape, own.shape);
    indices.strides = around(Ints(table.rank(), 0), own.strides);
    strides = around(table.strides, Ints(own.rank(), 0));
  }

  Text offset(Code& code, const Text& start, const Text& index) const {
    return code.let("{} + Index({}) * {}", start, index, code.number(index_stride));
  }
};

void build_gather(int axis, bool picks_slices, KernelBuilder& builder) {
  const Array x = builder.operand(0).as_bits(), y = builder.result().as_bits();
  const Picking picking(x, builder.operand(1), axis, picks_slices);
  Code code(Gather::name);
  for_each_element(code, y.shape, {picking.indices}, {y.strides, picking.strides},
                   [&](const Texts& index, const Texts& at) {
                     code.store(y, at[0], code.element(x, picking.offset(code, at[1], index[0])));
                   });
  builder.add(code);
}

void build_dequantize(KernelBuilder& builder) {
  const Array bytes = builder.operand(0), levels = builder.operand(1), zeros = builder.operand(2),
              scales = builder.operand(3);
  const int64_t groups = scales.shape[0], run = bytes.shape[0] / groups, codes = levels.shape[1];
  const Array y = builder.result().reshaped({groups, run, bytes.shape[1], codes});
  const auto spread = [&](const Array& x) {
    const int64_t column = x.shape.size() == 2 ? x.strides[1] : 0;
    return Ints{x.strides[0], 0, codes * column, column};
  };
  const std::vector<Ints> strides = {
      y.strides,
      {run * bytes.strides[0], bytes.strides[0], bytes.strides[1], 0},
      along(4, 3, levels.strides[1]),
      spread(zeros),
      spread(scales)};
  Code code(Dequantize::name);
  for_each_element(code, y.shape, {}, strides, [&](const Texts&, const Texts& at) {
    const Text level = code.let("{} + (Index({}) & 255) * {}", at[2], code.element(bytes, at[1]),
                                code.number(levels.strides[0]));
    code.store(y, at[0],
               fmt::format("({} - {}) * {}", code.load(levels, level), code.load(zeros, at[3]),
                           code.load(scales, at[4])));
  });
  builder.add(code);
}

using Change = std::function<void(Code&, const Text& element, const Text& update,
                                  const Texts& index_and_number)>;

/// Starts the result as the table, and writes change() for each update.
void add_scatter(std::string_view name, int axis, bool picks_slices, KernelBuilder& builder,
                 const Change& change) {
  const Array y = builder.result(), indices = builder.operand(1), updates = builder.operand(2);
  builder.kernel.in_place = {{0, 0}};
  builder.copy(builder.operand(0), y);
  const Picking picking(y, indices, axis, picks_slices);
  const Array numbers = {.shape = indices.shape, .strides = row_major_strides(indices.shape)};
  const std::vector strides = {row_major_strides(updates.shape), picking.strides,
                               Picking(y, numbers, axis, picks_slices).indices.strides};
  Code code(name);
  code.include("atomics");
  for_each_element(
      code, updates.shape, {picking.indices, updates}, strides,
      [&](const Texts& x, const Texts& at) {
        change(code, code.element(y, picking.offset(code, at[1], x[0])), x[1], {x[0], at[2]});
      });
  builder.add(code);
}

void build_scatter_add(int axis, bool picks_slices, KernelBuilder& builder) {
  add_scatter(ScatterAdd::name, axis, picks_slices, builder,
              [](Code& code, const Text& element, const Text& update, const Texts&) {
                code.line("add_atomically(&{}, {});", element, update);
              });
}

/// The last update of a row must win, so a first launch finds out which that is.
void build_replacement(KernelBuilder& builder) {
  const Array indices = builder.operand(1),
              last = builder.scratch(DType::u64, {builder.operand(0).shape[0]});
  builder.zero(last);
  Code code("last_updates");
  for_each_element(code, indices.shape, {indices}, {row_major_strides(indices.shape)},
                   [&](const Texts& index, const Texts& at) {
                     code.line("atomicMax(&{}, u64({}));", code.element(last, index[0]), at[0]);
                   });
  builder.add(code);
  add_scatter("scatter", 0, true, builder,
              [&](Code& own, const Text& element, const Text& update, const Texts& which) {
                own.line("if ({} == u64({})) {} = {};", own.element(last, which[0]), which[1],
                         element, update);
              });
}

void build_scatter(const Scatter& op, KernelBuilder& builder) {
  if (op.combine == Combine::replace) return build_replacement(builder);
  const char* const function = op.combine == Combine::product ? "mul"
                               : op.combine == Combine::max   ? "max"
                                                              : "min";
  add_scatter(op.name(), 0, true, builder,
              [&](Code& code, const Text& element, const Text& update, const Texts&) {
                code.line("update_atomically(&{}, [&](auto x) {{ return op_{}(x, wide({})); }});",
                          element, function, update);
              });
}

}  // namespace

bool build_indexing(const Node& node, KernelBuilder& builder) {
  const Op& op = node.op;
  if (const auto* own = op.as<Gather>()) return build_gather(own->axis, true, builder), true;
  if (const auto* own = op.as<GatherElements>())
    return build_gather(own->axis, false, builder), true;
  if (const auto* own = op.as<ScatterAdd>())
    return build_scatter_add(own->axis, true, builder), true;
  if (const auto* own = op.as<ScatterAddElements>())
    return build_scatter_add(own->axis, false, builder), true;
  if (op.as<Dequantize>()) return build_dequantize(builder), true;
  if (const auto* own = op.as<Scatter>()) return build_scatter(*own, builder), true;
  return false;
}

}  // namespace taut::cuda
