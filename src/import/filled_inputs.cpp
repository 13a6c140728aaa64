#include "import/filled_inputs.hpp"

#include <algorithm>

#include "import/scope.hpp"
#include "ops/constant.hpp"
#include "ops/cumulative.hpp"
#include "ops/elementwise.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

bool has(const std::vector<TensorInfo>& all, std::string_view name) {
  return std::ranges::find(all, name, &TensorInfo::name) != all.end();
}

/// Whether it holds keys or values of earlier tokens, as [batch, heads, tokens, size].
bool is_cache(const TensorInfo& input) {
  return input.name.starts_with("past_key_values.") && input.shape && input.shape->size() == 4 &&
         !std::holds_alternative<int64_t>((*input.shape)[2]);
}

bool is_own_cache(const TensorInfo& input) {
  return is_cache(input) && input.name.find(".encoder.") == std::string::npos;
}

Shape empty_cache(const TensorInfo& cache, int64_t batch) {
  Shape shape;
  for (const Dim& dim : *cache.shape)
    shape.push_back(
        std::holds_alternative<int64_t>(dim) ? std::max<int64_t>(std::get<int64_t>(dim), 0) : 0);
  return with_size(shape, 0, batch);
}

/// A token's position is the number of real tokens before it, wherever the padding lies.
Value positions_in(Value mask, int64_t steps) {
  const Value counts = emit(Cumulative{Reduction::sum, 1}, cast(mask, DType::f32));
  return slice_axis(maximum(counts - 1, 0), 1, mask.shape()[1] - steps, steps);
}

}  // namespace

bool is_filled_in(const TensorInfo& input, const std::vector<TensorInfo>& all) {
  const std::string& name = input.name;
  // Only a decoder with no branch for the first token needs the encoder's keys and values.
  if (is_cache(input))
    return has(all, "input_ids") && (is_own_cache(input) || has(all, "use_cache_branch"));
  if (name == "token_type_ids") return has(all, "input_ids");
  // An encoder would attend to padding without its mask, and may count positions in its own way.
  return (name == "attention_mask" || name == "position_ids" || name == "use_cache_branch" ||
          name == "num_logits_to_keep") &&
         has(all, "input_ids") && std::ranges::any_of(all, is_own_cache);
}

void fill_in_inputs(const std::vector<TensorInfo>& all, Scope& scope) {
  Graph& graph = scope.body().graph;
  const Value tokens = scope.find("input_ids");
  require<InputError>(tokens.rank() == 2,
                      "the input \"input_ids\" must be [batch, tokens], but is {}", tokens.type());
  const int64_t batch = tokens.shape()[0], steps = tokens.shape()[1];
  const auto cache = std::ranges::find_if(all, is_own_cache);
  const int64_t past =
      cache != all.end() && scope.defines(cache->name) ? scope.find(cache->name).shape()[2] : 0;
  const Value mask = scope.defines("attention_mask")
                         ? scope.find("attention_mask")
                         : full(graph, {DType::f32, {batch, past + steps}}, 1);

  const auto value_of = [&](const TensorInfo& input) {
    if (is_cache(input)) {
      require<InputError>(past == 0, "the data has the cache \"{}\", but lacks \"{}\"", cache->name,
                          input.name);
      return full(graph, {input.dtype, empty_cache(input, batch)}, 0);
    }
    if (input.name == "attention_mask") return mask;
    if (input.name == "token_type_ids") return full_like(tokens, 0);
    if (input.name == "position_ids") {
      require<InputError>(
          mask.shape() == Shape{batch, past + steps},
          "\"position_ids\" cannot be filled in, since \"attention_mask\" is {} for "
          "{} cached and {} new tokens",
          mask.type(), past, steps);
      return positions_in(mask, steps);
    }
    // A num_logits_to_keep of 0 keeps them all.
    const Shape one_element(input.shape ? input.shape->size() : 0, 1);
    return full(graph, {input.dtype, one_element}, input.name == "use_cache_branch" && past > 0);
  };
  for (const TensorInfo& input : all) {
    if (!scope.defines(input.name)) scope.define(input.name, cast(value_of(input), input.dtype));
  }
}

}  // namespace taut
