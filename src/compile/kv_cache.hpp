#pragma once

// The graph's side of generating. A model takes its earlier keys and values as inputs, and returns
// them with the new ones. A program holds them as state instead, and writes only the new rows.

#include <string>

#include "base/dense_map.hpp"
#include "compile/job.hpp"

namespace taut {

/// The inputs that such a program has beside the model's. Each is a vector of i64.
namespace cache_feed {
/// The row of the state that each of the model's earlier positions gets.
inline constexpr const char* rows_read = "CacheRowsRead___";
/// Where each new token lies in what the model returns, and the row of the state that it goes to.
inline constexpr const char *new_places = "CacheNewPlaces___",
                            *rows_written = "CacheRowsWritten___";
/// If it is given, each output has only this position along its axis 1.
inline constexpr const char* position = "OutputPosition___";
}  // namespace cache_feed

/// State keeps its type for good once it has a place in a file, so each capacity has its own.
inline std::string cache_state(const KvCache& cache, const KvCache::Tensor& tensor) {
  return fmt::format("Cache{}___{}", cache.capacity, tensor.input);
}

/// Adds the shapes of the model's inputs for the cache, unless it has no earlier positions.
Shapes with_cache_shapes(const KvCache& cache, Shapes given);

/// Makes the imported graph read and update the state, and keep only the wanted position.
void hold_cache(Graph& graph, const KvCache& cache, const Shapes& given,
                const DenseMap<std::string, Value>& tensors);

}  // namespace taut
