// Each thread makes one element of the result. So a gradient looks for the windows that cover it.

#include "ops/pool.hpp"

#include "cuda/kernels.hpp"
#include "cuda/windows.hpp"

namespace taut::cuda {
namespace {

/// Returns the FirstLargest of the window at a position. It counts in x's row-major order.
Text first_largest(Code& code, const Window& window, const Array& x, const Texts& at,
                   const Texts& position) {
  const Array counted = {.strides = row_major_strides(x.shape)};
  const Text best = code.new_name();
  code.include("accumulators");
  code.line("auto {} = FirstLargest<{}>::none();", best, x.dtype);
  for_each_input(code, window, x.shape, position, [&](const Texts&, const Texts& element) {
    code.line("{}.add({{{}, {}}});", best, code.load(x, offset_in(code, x, at[0], at[1], element)),
              offset_in(code, counted, at[0], at[1], element));
  });
  return best;
}

/// Adds a launch in which `formula` gives each element of the result, from its coordinates.
void add_pool(const Node& node, KernelBuilder& builder,
              const std::function<Text(Code&, const Texts&)>& formula) {
  const Array y = builder.result_like(0, builder.operand(0));
  Code code(node.op.name());
  for_each_coordinates(code, y, [&](const Text& offset, const Texts& at) {
    code.store(y, offset, formula(code, at));
  });
  builder.add(code);
}

/// Adds up x over the other ends of the taps, where `counts` allows it.
Text sum_over(Code& code, decltype(for_each_input) for_each, const Window& window, const Array& x,
              const Texts& at, const std::function<Text(const Texts&)>& counts = nullptr) {
  code.line("Wide<{}> total = 0;", x.dtype);
  for_each(code, window, x.shape, spatial_part(at), [&](const Texts&, const Texts& other) {
    const Text condition = counts ? counts(other) : "true";
    code.line("if ({}) total += {};", condition,
              code.load(x, offset_in(code, x, at[0], at[1], other)));
  });
  return "total";
}

}  // namespace

bool build_pool(const Node& node, KernelBuilder& builder) {
  std::function<Text(Code&, const Texts&)> formula;
  const Array x = builder.operand(0);
  if (const auto* largest = node.op.as<MaxPool>()) {
    formula = [&, largest](Code& code, const Texts& at) {
      return first_largest(code, largest->window, x, at, spatial_part(at)) + ".best";
    };
  } else if (const auto* indices = node.op.as<MaxPoolIndices>()) {
    formula = [&, indices](Code& code, const Texts& at) {
      return code.let("{0}.index == bound_of<i64>(false) ? -1 : {0}.index",
                      first_largest(code, indices->window, x, at, spatial_part(at)));
    };
  } else if (const auto* gradient = node.op.as<MaxPoolGradient>()) {
    formula = [&, gradient](Code& code, const Texts& at) {
      const Text own = code.offset(at, row_major_strides(x.shape));
      return sum_over(code, for_each_position, gradient->window, builder.operand(1), at,
                      [&](const Texts& position) {
                        return first_largest(code, gradient->window, x, at, position) +
                               ".index == " + own;
                      });
    };
  } else if (const auto* sum = node.op.as<SumPool>()) {
    formula = [&, sum](Code& code, const Texts& at) {
      return sum_over(code, for_each_input, sum->window, x, at);
    };
  } else if (const auto* spread = node.op.as<SumPoolGradient>()) {
    formula = [&, spread](Code& code, const Texts& at) {
      return sum_over(code, for_each_position, spread->window, x, at);
    };
  }
  if (formula) add_pool(node, builder, formula);
  return formula != nullptr;
}

}  // namespace taut::cuda
