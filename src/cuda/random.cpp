#include "ops/random.hpp"

#include "cuda/kernels.hpp"

namespace taut::cuda {
namespace {

void build_mix_key(KernelBuilder& builder) {
  Code code(MixKey::name);
  code.include("random");
  for_each_element(code, {}, builder.operands(), {Ints()}, [&](const Texts& x, const Texts& at) {
    code.store(builder.result(), at[0], fmt::format("mix_key({})", join(x)));
  });
  builder.add(code);
}

}  // namespace

bool build_random(const Node& node, KernelBuilder& builder) {
  if (node.op.as<MixKey>()) return build_mix_key(builder), true;
  const auto* by_rows = node.op.as<DrawRows>();
  if (!by_rows && !node.op.as<Draw>()) return false;
  const Array y = builder.result();
  // Philox gives four numbers at a time, so a thread takes four neighbours.
  const int64_t width = by_rows ? by_rows->width : y.size(), runs = ceil_div(width, 4);
  Code code(node.op.name());
  code.include("random");
  const std::vector<Ints> strides = {{runs, 1}, {1, 0}, {0, 4}};
  for_each_element(code, {y.size() / width, runs}, {}, strides, [&](const Texts&, const Texts& at) {
    const Array rows = builder.operands().back();
    const Text length = code.number(width);
    const Text row =
        by_rows ? code.let("{}", code.load(rows, code.offset({at[1]}, rows.strides))) : "i64(0)";
    code.line("Draws draws = {{u64({})}};", code.load(builder.operand(0), "0"));
    code.open("for (Index j = {0}; j < {0} + 4 && j < {1}; ++j)", at[2], length);
    Text value = fmt::format("draws[{} * {} + j]", row, length);
    if (y.dtype == DType::boolean) value += " >= " + code.load(builder.operand(1), "0");
    code.store(y, fmt::format("{} * {} + j", at[1], length), value);
    code.close();
  });
  builder.add(code);
  return true;
}

}  // namespace taut::cuda
