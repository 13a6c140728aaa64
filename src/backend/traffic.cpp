#include "backend/traffic.hpp"

#include "base/strides.hpp"
#include "ops/shape.hpp"

namespace taut {

Traffic traffic_of(const Node& node) {
  Traffic traffic;
  for (const Value x : node.operands) {
    traffic.strides.push_back(row_major_strides(x.shape()));
    if (!x.defined_by<Broadcast>()) traffic.bytes += x.type().byte_size();
  }
  for (const TensorType& y : node.types) traffic.bytes += y.byte_size();
  return traffic;
}

}  // namespace taut
