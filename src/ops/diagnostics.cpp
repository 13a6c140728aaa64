#include "ops/diagnostics.hpp"

#include "ir/names.hpp"
#include "ops/rules.hpp"

namespace taut {

Gradients Print::gradient(const Backward& op) const {
  const Value dy = op.output_gradient();
  return {prints_gradient ? emit(Print{prefixed(prefix::gradient, title)}, dy) : dy};
}

void Print::evaluate(const Evaluation& op) const {
  constexpr int64_t most_shown = 1000, shown_at_each_end = 3;
  const In& x = op.in[0];
  std::string numbers;
  for (int64_t i = 0, count = x.size(); i < count; ++i) {
    if (i > 0) numbers += ", ";
    if (count > most_shown && i == shown_at_each_end) {
      numbers += "..., ";
      i = count - shown_at_each_end;
    }
    numbers += is_float(x.dtype()) ? fmt::format("{:g}", x.real(i)) : std::to_string(x.integer(i));
  }
  fmt::print(stderr, "{}: {} {{{}}}\n", title, *x.type, numbers);
  copy_elements(x, op.out[0]);
}

TensorType Abort::infer(const TensorType& condition) const {
  require_type(condition, {DType::boolean, {}}, "the condition");
  return condition;
}

void Abort::evaluate(const Evaluation& op) const {
  require<InputError>(op.in[0].integer(0) == 0, "the run was stopped by {}", subject);
  copy_elements(op.in[0], op.out[0]);
}

}  // namespace taut
