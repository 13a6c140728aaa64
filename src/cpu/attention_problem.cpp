#include "cpu/attention_problem.hpp"

#include <algorithm>
#include <numeric>

#include "ops/shape.hpp"

namespace taut::cpu::attention {
namespace {

Problem dense_problem(const Attention& op, const Site& site) {
  const Shape &q = site.shape(0), &v = site.shape(2);
  return {.op = op,
          .heads = element_count(part_of(q, 0, static_cast<int>(q.size()) - 2)),
          .queries = q.end()[-2],
          .keys = v.end()[-2],
          .depth = q.back(),
          .width = v.back(),
          .group_size = group_size(q, v)};
}

Problem packed_problem(const PackedAttention& op, const Site& site) {
  const Shape &q = site.shape(0), &v = site.shape(2);
  return {.op = op.dense,
          .heads = op.samples * q[1],
          .queries = op.scores.end()[-2],
          .keys = op.scores.back(),
          .depth = q[2],
          .width = v[2],
          .group_size = q[1] / v[1],
          .samples = op.samples,
          .packed_queries = q[0],
          .packed_keys = v[0]};
}

std::optional<Problem> sizes_of(const Site& site) {
  const Op& op = site.node.op;
  if (const auto* own = op.as<Attention>()) return dense_problem(*own, site);
  if (const auto* own = op.as<AttentionGradient>()) return dense_problem(own->forward, site);
  if (const auto* own = op.as<PackedAttention>()) return packed_problem(*own, site);
  if (const auto* own = op.as<PackedAttentionGradient>()) return packed_problem(own->forward, site);
  return std::nullopt;
}

/// For q, k, v, the output, or the gradient of one of them.
Stack activations(const Problem& problem, const Shape& shape, const Ints& strides) {
  if (!problem.is_packed()) return {shape, strides};
  return {{problem.samples, shape[1], shape[0], shape[2]}, {0, strides[1], strides[0], strides[2]}};
}

/// For a mask, the term or its gradient. What has the size 1 serves all heads or all queries.
Stack shared(const Shape& dense_heads, const Shape& shape, const Ints& strides) {
  const Broadcast all = {joined(dense_heads, {shape.end()[-2], shape.back()})};
  Stack stack(all.shape, all.strides(shape, strides));
  if (shape.end()[-2] == 1) stack.row_stride = 0;
  return stack;
}

Shape dense_heads(const Site& site) {
  const auto* gradient = site.node.op.as<PackedAttentionGradient>();
  const auto* packed = gradient ? &gradient->forward : site.node.op.as<PackedAttention>();
  const Shape& shape = packed ? packed->scores : site.shape(0);
  return part_of(shape, 0, static_cast<int>(shape.size()) - 2);
}

/// Brings together the heads that add to the same part of the term's gradient, so that a worker
/// shares at most one piece with the worker before it.
void order_by_piece(const Shape& term, Problem& problem) {
  const bool varies_by_head = term.size() > 2 && term.end()[-3] > 1;
  problem.piece_size = (varies_by_head ? problem.group_size : 1) * term.end()[-2] * term.back();
  problem.key_heads_per_piece = problem.key_heads() / (element_count(term) / problem.piece_size);
  problem.order.resize(problem.key_heads());
  std::iota(problem.order.begin(), problem.order.end(), 0);
  std::ranges::stable_sort(problem.order, {}, [&](int64_t key_head) {
    return problem.results[3].heads.offsets(key_head * problem.group_size).first;
  });
}

void lay_out(const Site& site, Problem& problem, Kernel& kernel) {
  const int last = static_cast<int>(site.shape(0).size()) - 1;
  for (size_t i = 0; i < site.strides.size(); ++i) {
    const Shape& shape = site.shape(i);
    const Ints& given = site.strides[i];
    Ints& strides = kernel.operand_strides[i];
    if (shape.size() < 2) {
      problem.operands.push_back(Stack({1, 1}, {1, 1}));
    } else if (i < Attention::bias_operand ||
               (problem.is_gradient && i + 1 == site.strides.size())) {
      if (given[last] == 1 || given[problem.is_packed() ? 0 : last - 1] == 1) strides = given;
      problem.operands.push_back(activations(problem, shape, strides));
    } else {
      if (given.back() == 1) strides = given;
      problem.operands.push_back(shared(dense_heads(site), shape, strides));
    }
  }
  for (size_t i = 0; i < (problem.is_gradient ? 3 : 1); ++i) {
    const Shape& shape = site.result_shape(i);
    // In the order of the operands, so that joining the heads again moves nothing.
    if (!problem.is_packed())
      kernel.result_strides[i] = dense_like(shape, kernel.operand_strides[i], {last});
    problem.results.push_back(activations(problem, shape, kernel.result_strides[i]));
  }
  if (site.node.types.size() < 4) return;
  problem.results.push_back(
      shared(dense_heads(site), site.result_shape(3), kernel.result_strides[3]));
  order_by_piece(site.result_shape(3), problem);
}

}  // namespace

Stack::Stack(const Shape& shape, const Ints& strides)
    : heads(part_of(shape, 0, static_cast<int>(shape.size()) - 2),
            {strides.begin(), strides.end() - 2}),
      row_stride(strides.end()[-2]),
      column_stride(shape.back() == 1 ? 1 : strides.back()) {}

std::optional<Problem> describe(const Site& site, Kernel& kernel) {
  std::optional<Problem> found = sizes_of(site);
  if (!found || !site.is_f32()) return std::nullopt;
  Problem& problem = *found;
  problem.is_gradient = site.node.types.size() > 1;
  kernel = site.row_major();
  lay_out(site, problem, kernel);

  // The lengths of packed samples are data, so the estimates take them to be equal.
  const auto mean_length = [&](int64_t packed, int64_t dense) {
    return problem.is_packed() ? std::min(ceil_div(packed, problem.samples), dense) : dense;
  };
  const int64_t queries = mean_length(problem.packed_queries, problem.queries),
                keys = mean_length(problem.packed_keys, problem.keys);
  kernel.flops =
      2 * problem.heads * queries * keys *
      (problem.is_gradient ? 3 * problem.depth + 2 * problem.width : problem.depth + problem.width);
  const int64_t threads =
      site.threads.parts(problem.heads * ceil_div(queries, block_rows), 8 * block_rows * keys);
  // One packed sample may be most of the work, however many heads the others have.
  problem.parts = std::clamp<int64_t>(problem.is_packed() ? threads : threads / problem.heads, 1,
                                      ceil_div(problem.queries, block_rows));
  problem.workers = std::min(threads, problem.heads * problem.parts);
  return found;
}

}  // namespace taut::cpu::attention
