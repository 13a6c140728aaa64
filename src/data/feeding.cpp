#include "taut/feeding.hpp"

#include <algorithm>

#include "data/inputs.hpp"

namespace taut {
namespace {

/// Returns the rows of the first input that must hold samples, or else of the first with rows.
int64_t samples_in(const Shapes& shapes, const std::vector<TensorInfo>& inputs) {
  const auto likeliest = std::ranges::max_element(inputs, {}, [&](const TensorInfo& input) {
    return std::pair(holds_samples(input, shapes), !shapes.at(input.name).empty());
  });
  return likeliest == inputs.end() || shapes.at(likeliest->name).empty()
             ? 0
             : shapes.at(likeliest->name)[0];
}

}  // namespace

Feeding choose_arrays(const Dataset& data, const std::vector<TensorInfo>& inputs,
                      const std::vector<TensorInfo>& optional_inputs) {
  const Shapes shapes = data.shapes();
  require_all_given(inputs, keys_of(shapes));
  const int64_t samples = samples_in(shapes, inputs);
  std::vector<std::string> cut, shared;
  const auto add = [&](const TensorInfo& input, bool may_be_samples) {
    const Shape& shape = shapes.at(input.name);
    const bool is_cut =
        holds_samples(input, shapes) || (may_be_samples && !shape.empty() && shape[0] == samples);
    (is_cut ? cut : shared).push_back(input.name);
  };
  for (const TensorInfo& input : inputs) add(input, true);
  for (const TensorInfo& input : optional_inputs) {
    if (shapes.contains(input.name)) add(input, fixed_batch(inputs).has_value());
  }
  return {data.selected(cut), data.selected(shared).load()};
}

}  // namespace taut
