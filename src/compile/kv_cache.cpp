#include "compile/kv_cache.hpp"

#include "ir/rewrite.hpp"
#include "ops/constant.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/shape.hpp"
#include "ops/tables.hpp"

namespace taut {

Shapes with_cache_shapes(const KvCache& cache, Shapes given) {
  const auto read = given.find(cache_feed::rows_read);
  if (read == given.end()) return given;
  for (const KvCache::Tensor& each : cache.tensors)
    given[each.input] = {1, each.row.shape[0], read->second[0], each.row.shape[1]};
  return given;
}

void hold_cache(Graph& graph, const KvCache& cache, const Shapes& given,
                const DenseMap<std::string, Value>& tensors) {
  const OriginScope scope(graph, "the KV cache");
  const auto feed = [&](const char* name) {
    return given.contains(name) ? graph.add_input(name, TensorType{DType::i64, given.at(name)})
                                : Value();
  };
  if (const Value position = feed(cache_feed::position)) {
    for (Output& output : graph.outputs) output.value = gather(output.value, position, 1);
  }
  const Value read = feed(cache_feed::rows_read), places = feed(cache_feed::new_places),
              written = feed(cache_feed::rows_written);
  Replacements pasts;
  for (const auto& each : cache.tensors) {
    const int64_t heads = each.row.shape[0], size = each.row.shape[1];
    // This is the role of state that starts as zeros and is no part of the model.
    const Value state = graph.add_input(cache_state(cache, each),
                                        TensorType{each.row.dtype, {heads * cache.capacity, size}},
                                        Role::optimizer_state);
    const Value fresh = gather(pick(tensors.at(each.output), 0, 0), places, 1);
    const Value rows =
        unsqueeze(iota(graph, heads), 1) * static_cast<double>(cache.capacity) + written;
    graph.updates.push_back({state, scatter(Combine::replace, state, reshape(rows, {rows.size()}),
                                            reshape(fresh, {rows.size(), size}))});
    if (!read) continue;
    const Value past = *std::ranges::find(graph.inputs(), each.input, &Value::name);
    pasts[past] =
        cast(gather(reshape(state, {1, heads, cache.capacity, size}), read, 2), past.dtype());
    // An input cannot be removed, but a fixed one that nothing reads is neither fed nor stored.
    past.node().op = Op(Input{past.type(), Role::fixed});
  }
  replace_values(graph, pasts);
}

}  // namespace taut
