#include "ops/checks.hpp"

#include <cmath>

#include "ir/search.hpp"
#include "ops/control_flow.hpp"
#include "ops/ctc.hpp"
#include "ops/diagnostics.hpp"
#include "ops/elementwise.hpp"
#include "ops/rules.hpp"
#include "ops/shape.hpp"

namespace taut {

TensorType CheckIndex::infer(const TensorType& indices) const {
  require(is_integer(indices.dtype), "\"{}\" must hold integers, but is {}", subject, indices);
  return {DType::i64, indices.shape};
}

void CheckIndex::evaluate(const Evaluation& op) const {
  const In& indices = op.in[0];
  for (int64_t i = 0, count = indices.size(); i < count; ++i) {
    const int64_t index = indices.integer(i);
    if (index < lowest(indices.dtype()) || index >= size) {
      require<InputError>(kind != "label",
                          "\"{}\" holds the label {}, which is out of range: the model has {} "
                          "classes, 0 to {}",
                          subject, index, size, size - 1);
      require<InputError>(kind == "index", "\"{}\" holds the {} {}, which must be from 0 to {}",
                          subject, kind, index, size - 1);
      fail<InputError>("\"{}\" holds the index {}, which is out of range for {} entries", subject,
                       index, size);
    }
    op.out[0].set_integer(i, index < 0 ? index + size : index);
  }
}

TensorType CheckFinite::infer(const TensorType& x) const {
  require_float(x);
  return x;
}

void CheckFinite::evaluate(const Evaluation& op) const {
  for (int64_t i = 0, count = op.in[0].size(); i < count; ++i) {
    const double value = op.in[0].real(i);
    require<InputError>(std::isfinite(value),
                        "{} is {}, so no weight was changed\n  hint: look for NaN or infinity in "
                        "the data, or lower the learning rate.",
                        subject, std::isnan(value) ? "NaN" : "infinite");
  }
  copy_elements(op.in[0], op.out[0]);
}

bool checks_its_operands(const Op& op) {
  return any_within(op, [](const Op& each) {
    return each.as<CheckIndex>() || each.as<CheckTargets>() || each.as<Abort>() ||
           (each.as<Loop>() && each.as<Loop>()->max_trips >= 0);
  });
}

std::string user_name(Value x) {
  std::string nearest = x.name();
  while (is_view(x.node().op) || x.defined_by<Cast>()) {
    x = x.operand(0);
    if (nearest.empty()) nearest = x.name();
  }
  return x.defined_by<Input>() ? x.name() : nearest;
}

Value check_index(Value indices, int64_t size) {
  // A byte cannot miss a table that has a row for each.
  if (size > UINT8_MAX && indices.defined_by<Cast>() && indices.operand(0).dtype() == DType::u8 &&
      indices.dtype() == DType::i64)
    return indices;
  // Indices that repeat are checked once, and passes can still see that they repeat.
  const bool repeats = indices.defined_by<Broadcast>() && indices.size() > 0;
  const Value stored = repeats ? indices.operand(0) : indices;
  return broadcast_to(emit(CheckIndex{size, "index", user_name(indices)}, stored), indices.shape());
}

Value check_range(Value numbers, int64_t most, std::string kind) {
  require(most < INT64_MAX, "the largest {} cannot be {}", kind, most);
  return emit(CheckIndex{most + 1, std::move(kind), user_name(numbers)}, numbers);
}

Value check_labels(Value labels, int64_t classes, std::string subject) {
  return emit(CheckIndex{classes, "label", std::move(subject)}, labels);
}

Value check_finite(Value x, std::string subject) {
  return emit(CheckFinite{std::move(subject)}, x);
}

}  // namespace taut
