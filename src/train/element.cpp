#include "train/element.hpp"

#include <cmath>

#include "ir/rewrite.hpp"
#include "ir/search.hpp"
#include "ops/elementwise.hpp"

namespace taut {
namespace {

Value wide_square(Value x) {
  const Value wide = cast(x, DType::f64);
  return wide * wide;
}

}  // namespace

Value finite_part(Value weight) { return select(less(abs(weight), INFINITY), weight, 0); }

Value Element::operator[](const Source& source) {
  Value& input = inputs_[source];
  const DType dtype = source == Source(Measure::is_finite) ? DType::boolean : dtype_;
  if (!input) input = graph_.add_input("", TensorType{dtype, {}});
  return input;
}

Value Element::set(const Source& target, Value value) {
  targets_.push_back(target);
  return results_.emplace_back(value);
}

Value Element::clip(ClipPoint point, Value x) {
  if (point == ClipPoint::gradient || point == clip_point_) measured_ = x;
  if (point != clip_point_) return x;
  const Value root = (*this)[Measure::clip_root];
  return x * root * root;
}

Value Element::trust_ratio(Value direction) {
  direction_ = direction;
  return (*this)[Measure::trust_ratio];
}

Element::Pass Element::update(bool may_skip) {
  Values results = results_;
  for (size_t i = 0; may_skip && i < results.size(); ++i) {
    results[i] = select((*this)[Measure::is_finite], results[i], (*this)[targets_[i]]);
  }
  return cut(results);
}

Element::Pass Element::square_for_norm() { return cut({wide_square(measured_)}); }

Element::Pass Element::squares_for_trust() {
  return direction_ ? cut({wide_square(finite_part(weight())), wide_square(direction_)}) : Pass{};
}

Element::Pass Element::cut(const Values& results) {
  graph_.outputs.clear();
  for (const Value result : results) graph_.outputs.push_back({"", result});
  const std::vector<bool> needed = needed_nodes(graph_);

  Pass pass;
  Values inputs;
  for (const auto& [source, input] : inputs_) {
    if (!needed[input.node().position]) continue;
    pass.operands.push_back(source);
    inputs.push_back(input);
  }
  pass.body = std::make_shared<const Graph>(extract(graph_, inputs, results));
  return pass;
}

}  // namespace taut
