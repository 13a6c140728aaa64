#pragma once

#include <cstdint>
#include <span>

#include "ir/graph.hpp"

// Random numbers as a pure function of a key, which is an i64 scalar, and an element's row-major
// index. So they depend on no layout, thread count or order, and can be computed again.

namespace taut {

/// (key, number) -> a key that has nothing in common with the key for any other pair.
struct MixKey {
  static constexpr std::string_view name = "mix_key";

  TensorType infer(const TensorType& key, const TensorType& number) const;
  void evaluate(const Evaluation& op) const;
};

/// (key) -> f32 numbers, spread evenly from 0 up to 1.
/// (key, threshold) -> whether each of those is at least the f32 scalar; a quarter of the bytes.
struct Draw {
  static constexpr std::string_view name = "draw";
  Shape shape;

  Fields fields() { return {{"shape", &shape}}; }
  TensorType infer(const Types& operands) const;
  Gradients gradient(const Backward&) const { return {}; }
  void evaluate(const Evaluation& op) const;
};

/// (Draw's operands, rows i64[p]) -> [p, width]: those rows of a Draw whose elements are seen as
/// rows of `width`. It draws no others.
struct DrawRows {
  static constexpr std::string_view name = "draw_rows";
  int64_t width = 1;

  Fields fields() { return {{"width", &width}}; }
  TensorType infer(const Types& operands) const;
  Gradients gradient(const Backward&) const { return {}; }
  void evaluate(const Evaluation& op) const;
};

/// Returns the DrawRows for `dense`, which is the result of a Draw.
Value draw_rows(Value dense, Value rows, int64_t width);

uint64_t mix_key(uint64_t key, uint64_t number);
inline Value mix_key(Value key, Value number) { return emit(MixKey{}, key, number); }

/// Writes the numbers that Draw gives from the index `first` on.
void draw_uniform(uint64_t key, int64_t first, std::span<float> numbers);

}  // namespace taut
