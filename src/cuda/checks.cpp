#include "ops/checks.hpp"

#include "cuda/kernels.hpp"
#include "ops/diagnostics.hpp"

namespace taut::cuda {

// One block does the whole check, so that it can tell the first bad element without a second
// launch.
bool build_check(const Node& node, KernelBuilder& builder) {
  const auto* index = node.op.as<CheckIndex>();
  if (!index && !node.op.as<CheckFinite>() && !node.op.as<Abort>()) return false;
  builder.kernel.check = node.op;
  const int64_t count = node.types[0].size();
  const Array x = builder.row_major_operand(0).reshaped({count}),
              y = builder.result().reshaped({count});
  Code code(node.op.name());
  // All threads must have read the status before one of them writes it.
  code.line("__syncthreads();");
  Lines lines(code, {count}, {0}, {{1}});
  const Text first_bad = lines.total("Extreme<i64, false>", [&](const Texts& at) {
    const Text value = code.let("{}", code.element(x, at[0]));
    Text result = value;
    Text passes =
        node.op.as<Abort>() ? "!" + value : fmt::format("wide({0}) - wide({0}) == 0", value);
    if (index) {
      const Text own = code.let("convert<i64>({})", value),
                 size = code.constant(Tensor({}, Ints{index->size}));
      result = code.let("{0} < 0 ? op_add({0}, {1}) : {0}", own, size);
      passes = fmt::format("{0} <= {1} && {1} < {2}",
                           code.constant(Tensor({}, Ints{index->lowest(x.dtype)})), own, size);
    }
    code.store(y, at[0], result);
    return fmt::format("{} ? {} : {}", passes, code.number(count), at[0]);
  }) + ".value()";
  lines.once([&] {
    code.line("if ({} < {}) *status = {{given, same_bits<i64>({})}};", first_bad,
              code.number(count), code.element(x, first_bad));
  });
  builder.add(code);
  return true;
}

}  // namespace taut::cuda
