#pragma once

#include <vector>

#include "cpu/kernels.hpp"
#include "cpu/simd/tiles.hpp"
#include "cpu/walk.hpp"
#include "ops/attention.hpp"

// What the attention kernel knows before it runs: the sizes, and where each matrix lies.

namespace taut::cpu::attention {

inline constexpr int64_t block_rows = 48;
/// A block takes or skips keys in runs of this many.
inline constexpr int64_t key_run = 16;

struct Range {
  int64_t first = 0, end = 0;

  int64_t size() const { return end - first; }
};

/// Where the matrices of one operand or result lie.
struct Stack {
  Stack(const Shape& shape, const Ints& strides);

  template <class Element>
  simd::Matrix<Element> of(Element* data, int64_t head) const {
    return {data + heads.offsets(head).first, row_stride, column_stride};
  }

  Walk heads;
  int64_t row_stride, column_stride;
};

/// Heads are numbered through all samples. A dense op counts as one sample. The matrix of a packed
/// operand has the rows of all samples.
struct Problem {
  Attention op;
  bool is_gradient = false;
  /// These are the sizes of the dense op.
  int64_t heads = 0, queries = 0, keys = 0, depth = 0, width = 0;
  /// How many neighbouring heads share their keys and values.
  int64_t group_size = 1;
  int64_t samples = 1;
  /// The lengths of the lists of rows, with their fillers. They are 0 for a dense op.
  int64_t packed_queries = 0, packed_keys = 0;
  /// The blocks of each head are dealt in turn to this many tasks, so that threads can share it.
  int64_t parts = 1;
  int64_t workers = 1;
  std::vector<Stack> operands, results;

  /// The term's gradient is summed in pieces of this many elements. It is 0 if there is none.
  int64_t piece_size = 0;
  /// How many heads of keys add to each piece, and to no other.
  int64_t key_heads_per_piece = 1;
  /// If it is not empty, the heads of keys are taken in this order, which is that of their pieces.
  std::vector<int64_t> order;

  bool is_packed() const { return packed_queries > 0; }
  int64_t key_heads() const { return heads / group_size; }
  int64_t tasks_per_key_head() const { return group_size * parts; }
  int64_t tasks_per_piece() const { return key_heads_per_piece * tasks_per_key_head(); }
  int64_t head_of(int64_t task) const {
    const int64_t turn = task / tasks_per_key_head();
    return (order.empty() ? turn : order[turn]) * group_size + task / parts % group_size;
  }
  /// The list of the keys' rows follows this one.
  size_t query_rows_operand() const { return operands.size() - (is_gradient ? 3 : 2); }

  template <class Element = float>
  simd::Matrix<const Element> operand(const Addresses& at, size_t index, int64_t head) const {
    return operands[index].of(at.in<Element>(index), head);
  }
  simd::Target result(const Addresses& at, size_t index, int64_t head) const {
    return results[index].of(at.out(index), head);
  }
};

/// Returns nothing unless the node is a form of attention in f32. Otherwise it also sets the
/// kernel's strides and flops.
std::optional<Problem> describe(const Site& site, Kernel& kernel);

}  // namespace taut::cpu::attention
