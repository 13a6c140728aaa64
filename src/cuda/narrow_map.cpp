// A team of threads takes each block of narrow_block elements, with one element for each thread.

#include "ops/narrow_map.hpp"

#include "cuda/kernels.hpp"
#include "ops/shape.hpp"

namespace taut::cuda {
namespace {

static_assert(narrow_block == block_threads);

/// The operands of a NarrowMap. Those of its body are seen as matrices.
class Narrow {
 public:
  Narrow(const NarrowMap& op, const Node& node, KernelBuilder& builder)
      : places(op.places(types_of(node.operands))), op_(op) {
    const Shape& whole = node.operands[0].shape();
    shape = {whole.size() > 1 ? whole[0] : 1, row_length(whole)};
    for (size_t i = 0; i < op.body->inputs().size(); ++i) {
      const std::optional<Array> view = builder.operand(i).view(Op(Reshape{shape}));
      operands.push_back(view ? *view : builder.row_major_operand(i).reshaped(shape));
    }
    while (operands.size() < node.operands.size())
      operands.push_back(builder.operand(operands.size()));
  }

  Text scale_offset(Code& code, const Array& scales, const Texts& at) const {
    return code.offset({at[0], code.let("{} / {}", at[1], narrow_block)}, scales.strides);
  }

  /// Reads the element at this row and column. Each operand's is in `stored`, and each narrow one's
  /// scale in `scales`. Returns the body's results.
  Texts run(Code& code, const Texts& at, Texts& stored, Texts& scales) const {
    code.include("narrow");
    for (size_t i = 0; i < op_.body->inputs().size(); ++i)
      stored.push_back(
          code.let("{}", code.element(operands[i], code.offset(at, operands[i].strides))));
    Texts x = stored;
    for (const NarrowMap::Places& each : places) {
      const Array* const own = each.scales < 0 ? nullptr : &operands[each.scales];
      scales.push_back(own ? code.let("{}", code.element(*own, scale_offset(code, *own, at)))
                           : "1");
      x[each.operand] = code.let("decode({}, {})", stored[each.operand], scales.back());
    }
    return inline_body(code, *op_.body, x);
  }

  std::vector<NarrowMap::Places> places;
  Shape shape;
  Arrays operands;

 private:
  const NarrowMap& op_;
};

void build_sums(const Narrow& narrow, size_t count, KernelBuilder& builder) {
  Arrays results;
  while (results.size() < count) results.push_back(builder.result(results.size()));
  Reducer reducer = sums_into(results);
  reducer.term = [&](Code& code, const Texts& at) {
    Texts stored, scales;
    return fmt::format("wide({})",
                       join(narrow.run(code, {at[1], at[2]}, stored, scales), "), wide("));
  };
  reduce(builder, narrow.shape, {0, 1}, {row_major_strides(narrow.shape), {1, 0}, {0, 1}}, reducer);
}

void build_update(const NarrowMap& op, const Narrow& narrow, KernelBuilder& builder) {
  const int64_t columns = narrow.shape[1], blocks = ceil_div(columns, narrow_block);
  Code code(NarrowMap::name);
  code.include("accumulators");
  code.blocks = narrow.shape[0] * blocks;
  const Texts block = code.coordinates("blockIdx.x", {narrow.shape[0], blocks});
  const Text column = code.let("{} * {} + Index(threadIdx.x)", block[1], narrow_block);
  const Text exists = code.let("{} < {}", column, code.number(columns));
  // A thread past the row's end repeats the block's first, so that it cannot change the scale.
  const Texts at = {block[0],
                    code.let("{} ? {} : {} * {}", exists, column, block[1], narrow_block)};
  Texts stored, scales;
  Texts y = narrow.run(code, at, stored, scales);
  const Text applies = code.let("{}", code.element(narrow.operands.back(), "0"));
  const Text of_count =
      code.let("scramble(convert<u32>({}))", code.element(narrow.operands.end()[-2], "0"));
  const Text index =
      code.let("{} + u32({}) * {} + u32({})",
               code.constant(Tensor({}, std::vector{static_cast<uint32_t>(op.first)})), at[0],
               code.constant(Tensor({}, std::vector{static_cast<uint32_t>(op.pitch)})), at[1]);
  code.line("__syncthreads();");

  for (size_t i = 0; i < narrow.places.size(); ++i) {
    const auto [operand, old_scales, result, new_scales] = narrow.places[i];
    if (result < 0) continue;
    Text scale = "1";
    if (new_scales >= 0) {
      scale = code.let("team_total<{}, 1>(Extreme<f32, true>{{finite_magnitude({})}}).value()",
                       narrow_block, y[result]);
      const Array to = builder.result(new_scales);
      code.open("if (threadIdx.x == 0)");
      code.store(to, narrow.scale_offset(code, to, at),
                 code.let("{} ? {} : {}", applies, scale, scales[i]));
      code.close();
      builder.kernel.in_place.push_back(
          {static_cast<size_t>(new_scales), static_cast<size_t>(old_scales)});
    }
    const Text noise = code.let("scramble(scramble({} + {}) + {})", of_count, result, index);
    y[result] = code.let("{} ? encode<{}>({}, {}, {}) : {}", applies,
                         narrow.operands[operand].dtype, y[result], scale, noise, stored[operand]);
  }
  code.line("if (!{}) return;", exists);
  for (size_t i = 0; i < y.size(); ++i) {
    const Array to = builder.result(i).reshaped(narrow.shape);
    code.store(to, code.offset(at, to.strides), y[i]);
    builder.kernel.in_place.push_back({i, static_cast<size_t>(op.replaces[i])});
  }
  builder.add(code);
}

}  // namespace

bool build_narrow_map(const Node& node, KernelBuilder& builder) {
  const auto* op = node.op.as<NarrowMap>();
  if (!op) return false;
  const Narrow narrow(*op, node, builder);
  op->replaces.empty() ? build_sums(narrow, node.types.size(), builder)
                       : build_update(*op, narrow, builder);
  return true;
}

}  // namespace taut::cuda
