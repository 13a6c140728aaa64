#pragma once

#include "ir/graph.hpp"

// Pieces of the attention ops. Tensors in heads are [batch, heads, steps, size].

namespace taut {

/// Cuts [batch, steps, heads * size] into heads.
Value split_heads(Value x, int64_t heads);
Value join_heads(Value x);

/// a b for each head of a, where neighbouring heads may share one of b.
Value grouped_matmul(Value a, Value b);

/// Turns the first pairs of each head's features by angles that are [batch or 1, steps, pairs]. A
/// pair is two neighbours if `is_interleaved`, and otherwise one from each half of those features.
Value rotate_pairs(Value x, Value cosine, Value sine, bool is_interleaved);

}  // namespace taut
