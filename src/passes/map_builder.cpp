#include "passes/map_builder.hpp"

#include <algorithm>

#include "ir/rewrite.hpp"
#include "ops/constant.hpp"
#include "ops/elementwise.hpp"
#include "ops/regions.hpp"
#include "ops/rules.hpp"
#include "passes/passes.hpp"

namespace taut {

bool is_fusible(const Node& node) {
  if (!node.op.as<Elementwise>() && !node.op.as<Cast>() && !node.op.as<Map>()) return false;
  const auto fits = [](DType dtype) { return dtype == DType::f32 || dtype == DType::boolean; };
  return std::ranges::all_of(node.operands, fits, &Value::dtype) &&
         std::ranges::all_of(
             node.types, [&](const TensorType& y) { return fits(y.dtype) || is_half(y.dtype); });
}

Value MapBuilder::scalar_for(Value value) {
  Value& scalar = scalars_[value];
  if (scalar) return scalar;
  if (const std::optional<double> number = uniform_value(value)) {
    return scalar = full(body_, {value.dtype(), {}}, *number);
  }
  operands_.push_back(value);
  return scalar = body_.add_input("", TensorType{value.dtype(), {}});
}

void MapBuilder::add(Node& node) {
  Values arguments;
  for (const Value operand : node.operands) arguments.push_back(scalar_for(operand));
  const Map* map = node.op.as<Map>();
  const Values results =
      map ? inline_region(body_, *map->body, arguments) : body_.add(node.op, arguments).results();
  for (size_t i = 0; i < results.size(); ++i) scalars_[node.result(i)] = results[i];
}

Region MapBuilder::finish(const Values& results) && {
  for (const Value result : results) body_.outputs.push_back({"", scalars_.at(result)});
  merge_duplicates(body_);
  remove_dead_code(body_);
  return std::make_shared<Graph>(std::move(body_));
}

}  // namespace taut
