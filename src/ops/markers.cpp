#include "ops/markers.hpp"

#include "ops/rules.hpp"

namespace taut {

Gradients Marker::gradient(const Backward& op) const {
  return {stops_gradient ? Value() : op.output_gradient()};
}

void Marker::evaluate(const Evaluation& op) const { copy_elements(op.in[0], op.out[0]); }

TensorType StraightThrough::infer(const TensorType& value, const TensorType& stand_in) const {
  require_type(stand_in, value, "the stand-in");
  return value;
}

Gradients StraightThrough::gradient(const Backward& op) const { return {{}, op.output_gradient()}; }

void StraightThrough::evaluate(const Evaluation& op) const { copy_elements(op.in[0], op.out[0]); }

Value stop_gradient(Value x) { return emit(Marker{true}, x); }
Value watch(Value x) { return emit(Marker{false}, x); }

}  // namespace taut
