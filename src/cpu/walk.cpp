#include "cpu/walk.hpp"

namespace taut::cpu {

Walk::Walk(const Shape& shape, const Ints& first, const Ints& second) {
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) continue;
    Axis axis = {shape[i], first[i], second[i]};
    if (!axes.empty() && inner().first == axis.size * axis.first &&
        inner().second == axis.size * axis.second) {
      axis.size *= inner().size;
      axes.pop_back();
    }
    axes.push_back(axis);
  }
  if (axes.empty()) axes.push_back({1, 0, 0});
}

int64_t Walk::size() const {
  int64_t count = 1;
  for (const Axis& axis : axes) count *= axis.size;
  return count;
}

}  // namespace taut::cpu
