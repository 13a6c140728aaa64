// A thread takes a block of queries at a time, with all the keys that they may see. So each softmax
// is over a whole row, and needs no running correction.

#include "ops/attention.hpp"

#include <cmath>
#include <utility>

#include "base/bump_allocator.hpp"
#include "cpu/kernels.hpp"
#include "cpu/product.hpp"
#include "cpu/simd/simd.hpp"
#include "cpu/simd/tiles.hpp"
#include "cpu/softmax.hpp"
#include "cpu/walk.hpp"
#include "ops/random.hpp"
#include "ops/shape.hpp"

namespace taut::cpu {
namespace {

using simd::pack;
using simd::Source;
using simd::Target;

constexpr int64_t block_rows = 48;

/// Where the matrices of one operand or result lie.
struct Stack {
  Stack(const Shape& shape, const Ints& strides)
      : heads(part_of(shape, 0, static_cast<int>(shape.size()) - 2),
              {strides.begin(), strides.end() - 2}),
        row_stride(strides.end()[-2]),
        column_stride(shape.back() == 1 ? 1 : strides.back()) {}

  template <class Element>
  simd::Matrix<Element> of(Element* data, int64_t head) const {
    return {data + heads.offsets(head).first, row_stride, column_stride};
  }

  Walk heads;
  int64_t row_stride, column_stride;
};

struct Problem {
  Attention op;
  bool is_gradient;
  int64_t heads, queries, keys, depth, width;
  simd::Multiply multiply = multiply_for(op.rounds);
  /// With too few heads for the threads, the blocks of each are dealt to this many tasks.
  int64_t groups = 1;
  std::vector<Stack> operands, results;
};

/// What the bias says of the keys of one block.
struct Extent {
  /// So many at the start have no bias.
  int64_t plain = 0;
  /// The rest are hidden, as by a causal mask. It is 0 until the bias has been searched.
  int64_t visible = 0;
};

/// One thread's.
struct Scratch {
  Scratch(const Problem& problem, std::byte* block) {
    BumpAllocator allocator(block);
    const auto matrix = [&](int64_t rows, int64_t stride) {
      return Target{allocator.take<float>({rows, stride}), stride};
    };
    // An odd number of cache lines, so that the rows of a tile do not evict each other.
    const int64_t long_row = round_up(problem.keys, 32) + 16, back = problem.is_gradient ? 1 : 0;
    transposed_keys = matrix(problem.depth, long_row);
    weights = matrix(block_rows, long_row);
    values = matrix((1 - back) * problem.keys, problem.width);
    turned_values = matrix(back * problem.width, long_row);
    keys = matrix(back * problem.keys, problem.depth);
    dweights = matrix(back * block_rows, long_row);
    queries = matrix(block_rows, problem.depth);
    dy = matrix(back * block_rows, problem.width);
    dk = matrix(back * problem.keys, problem.depth);
    dv = matrix(back * problem.keys, problem.width);
    gains = allocator.take<float>({problem.op.has_dropout ? long_row : 0});
    extents = allocator.take<Extent>({ceil_div(problem.queries, block_rows)});
    bytes = allocator.bytes();
  }

  Target transposed_keys = {}, weights = {}, values = {}, turned_values = {}, keys = {},
         dweights = {}, queries = {}, dy = {}, dk = {}, dv = {};
  float* gains;
  Extent* extents;
  int64_t bytes;
};

class Worker {
 public:
  Worker(const Problem& problem, const Addresses& at, int64_t thread)
      : problem_(problem),
        at_(at),
        memory_(problem, at.scratch + thread * Scratch(problem, nullptr).bytes) {}

  const Scratch& memory() const { return memory_; }

  void run(int64_t task) {
    head_ = task / problem_.groups;
    load_head();
    for (int64_t block = task % problem_.groups; block * block_rows < problem_.queries;
         block += problem_.groups) {
      first_ = block * block_rows;
      rows_ = std::min(block_rows, problem_.queries - first_);
      Extent& extent = memory_.extents[block];
      if (extent.visible == 0) extent = find_extent();
      columns_ = extent.visible;
      compute_weights(extent.plain);
      problem_.is_gradient ? backward() : forward();
    }
  }

  /// What `run` has summed over the blocks.
  void store_gradients(int64_t head) const {
    pack(memory_.dk, problem_.keys, problem_.depth, problem_.results[1].of(at_.out(1), head),
         scale());
    pack(memory_.dv, problem_.keys, problem_.width, problem_.results[2].of(at_.out(2), head));
  }

 private:
  void multiply(simd::ProductSizes sizes, Source a, Source b, Target c,
                bool accumulates = false) const {
    problem_.multiply(sizes, a, b, c, accumulates, {});
  }
  float scale() const { return static_cast<float>(problem_.op.scale); }
  Source operand(size_t index) const { return problem_.operands[index].of(at_.in(index), head_); }
  Target first_result() const { return problem_.results[0].of(at_.out(), head_).from(first_); }

  void load_head() {
    const int64_t keys = problem_.keys, depth = problem_.depth, width = problem_.width;
    // Heads mostly share their mask, which is then searched once.
    const float* const bias = problem_.op.has_bias ? operand(3).data : at_.in(0);
    if (std::exchange(searched_bias_, bias) != bias)
      std::fill_n(memory_.extents, ceil_div(problem_.queries, block_rows), Extent());
    pack(operand(1).transposed(), depth, keys, memory_.transposed_keys, scale());
    if (!problem_.is_gradient) return pack(operand(2), keys, width, memory_.values);
    pack(operand(1), keys, depth, memory_.keys, scale());
    pack(operand(2).transposed(), width, keys, memory_.turned_values);
    simd::fill(memory_.dk.data, keys * depth, 0);
    simd::fill(memory_.dv.data, keys * width, 0);
  }

  Extent find_extent() const {
    const int64_t keys = problem_.keys;
    if (problem_.op.horizon >= 0) {
      const int64_t visible = std::min(round_up(first_ + rows_ + problem_.op.horizon, 16), keys);
      return {visible, visible};
    }
    if (!problem_.op.has_bias) return {keys, keys};
    Extent extent = {keys, 0};
    for (int64_t row = 0; row < rows_; ++row) {
      const float* const bias = operand(3).row(first_ + row);
      const int64_t hidden = simd::count_trailing_below(bias, keys, Attention::hiding_bias);
      extent.plain = simd::count_leading_zeros(bias, extent.plain);
      extent.visible = std::max(extent.visible, hidden == keys ? keys : keys - hidden);
    }
    return {extent.plain / 16 * 16, std::min(round_up(extent.visible, 16), keys)};
  }

  void compute_weights(int64_t plain) const {
    pack(operand(0).from(first_), rows_, problem_.depth, memory_.queries);
    multiply({rows_, columns_, problem_.depth}, memory_.queries, memory_.transposed_keys,
             memory_.weights);
    const Source bias = plain < columns_ ? operand(3).from(first_, plain) : Source();
    for (int64_t row = 0; row < rows_; ++row) {
      float* const weights = memory_.weights.row(row);
      const int64_t seen = first_ + row + problem_.op.horizon + 1;
      if (problem_.op.horizon >= 0 && seen < columns_)
        simd::fill(weights + seen, columns_ - seen, -INFINITY);
      if (bias.data) simd::add_bias(weights + plain, bias.row(row), columns_ - plain);
      guarded_softmax(static_cast<Softmax::Guard>(problem_.op.guard), weights, columns_, weights);
    }
  }

  /// For each weight of a row, 0 or dropout's gain; null without dropout.
  const float* draw_gains(int64_t row) const {
    if (!problem_.op.has_dropout) return nullptr;
    const size_t key = problem_.op.key_operand();
    const int64_t index = (head_ * problem_.queries + first_ + row) * problem_.keys,
                  lead = index % 4;
    const std::span<float> numbers(memory_.gains, lead + columns_);
    draw_uniform(*at_.in<uint64_t>(key), index - lead, numbers);
    const float threshold = *at_.in(key + 1), gain = *at_.in(key + 2);
    for (float& number : numbers) number = number >= threshold ? gain : 0;
    return memory_.gains + lead;
  }

  void drop(const float* gains, float* x) const {
    if (gains) std::transform(x, x + columns_, gains, x, std::multiplies());
  }

  void forward() const {
    for (int64_t row = 0; row < rows_; ++row) drop(draw_gains(row), memory_.weights.row(row));
    multiply({rows_, problem_.width, columns_}, memory_.weights, memory_.values, first_result());
  }

  void backward() const {
    const int64_t depth = problem_.depth, width = problem_.width;
    const Target dscores = memory_.dweights;
    pack(operand(problem_.operands.size() - 1).from(first_), rows_, width, memory_.dy);
    multiply({rows_, columns_, width}, memory_.dy, memory_.turned_values, dscores);
    for (int64_t row = 0; row < rows_; ++row) {
      const float* const gains = draw_gains(row);
      drop(gains, dscores.row(row));
      simd::softmax_gradient(memory_.weights.row(row), dscores.row(row), 1, columns_,
                             dscores.row(row));
      drop(gains, memory_.weights.row(row));
    }
    multiply({rows_, depth, columns_}, dscores, memory_.keys, first_result());
    multiply({columns_, depth, rows_}, dscores.transposed(), memory_.queries, memory_.dk, true);
    multiply({columns_, width, rows_}, memory_.weights.transposed(), memory_.dy, memory_.dv, true);
  }

  const Problem& problem_;
  const Addresses& at_;
  Scratch memory_;
  const float* searched_bias_ = nullptr;
  int64_t head_ = 0, first_ = 0, rows_ = 0, columns_ = 0;
};

/// With several groups, each task had a thread of its own, whose scratch still holds its sums.
void join_groups(const Problem& problem, const Addresses& at, int64_t head) {
  const Worker first(problem, at, head * problem.groups);
  for (int64_t group = 1; group < problem.groups; ++group) {
    const Worker other(problem, at, head * problem.groups + group);
    simd::add_to(first.memory().dk.data, other.memory().dk.data, problem.keys * problem.depth);
    simd::add_to(first.memory().dv.data, other.memory().dv.data, problem.keys * problem.width);
  }
  first.store_gradients(head);
}

void run(const Problem& problem, const Threads& threads, int64_t workers, const Addresses& at) {
  const int64_t tasks = problem.heads * problem.groups;
  threads.each_alone(workers, [&](int64_t thread) {
    Worker worker(problem, at, thread);
    for (int64_t task = tasks * thread / workers; task < tasks * (thread + 1) / workers; ++task) {
      worker.run(task);
      if (problem.is_gradient && problem.groups == 1) worker.store_gradients(task);
    }
  });
  if (problem.is_gradient && problem.groups > 1)
    threads.each_alone(problem.heads, [&](int64_t head) { join_groups(problem, at, head); });
}

}  // namespace

MaybeKernel attention_kernel(const Site& site) {
  const auto* gradient = site.node.op.as<AttentionGradient>();
  const Attention* op = gradient ? &gradient->forward : site.node.op.as<Attention>();
  if (!op || !site.is_f32()) return std::nullopt;
  const Shape &q = site.shape(0), &v = site.shape(2);
  const int last = static_cast<int>(q.size()) - 1;
  Problem problem = {*op,         gradient != nullptr, element_count(part_of(q, 0, last - 1)),
                     q[last - 1], v[last - 1],         q[last],
                     v[last]};

  Kernel kernel = site.row_major();
  for (size_t i = 0; i < site.strides.size(); ++i) {
    const Ints& strides = site.strides[i];
    const bool is_bias = op->has_bias && i == 3;
    if (!strides.empty() && (strides.back() == 1 || (!is_bias && strides[last - 1] == 1)))
      kernel.operand_strides[i] = strides;
    problem.operands.push_back(strides.empty() ? Stack({1, 1}, {1, 1})
                                               : Stack(site.shape(i), kernel.operand_strides[i]));
  }
  // In the order of the operands, so that joining the heads again moves nothing.
  for (size_t i = 0; i < site.node.types.size(); ++i) {
    kernel.result_strides[i] = dense_like(site.result_shape(i), kernel.operand_strides[i], {last});
    problem.results.emplace_back(site.result_shape(i), kernel.result_strides[i]);
  }

  const int64_t scores = problem.heads * problem.queries * problem.keys;
  kernel.flops = 2 * scores *
                 (gradient ? 3 * problem.depth + 2 * problem.width : problem.depth + problem.width);
  const int64_t blocks = ceil_div(problem.queries, block_rows);
  const int64_t threads = site.threads.parts(problem.heads * blocks, 8 * block_rows * problem.keys);
  problem.groups = std::clamp<int64_t>(threads / problem.heads, 1, blocks);
  const int64_t workers = std::min(threads, problem.heads * problem.groups);
  kernel.scratch_bytes = workers * Scratch(problem, nullptr).bytes;
  kernel.run = [=, threads = site.threads](const Addresses& at) {
    run(problem, threads, workers, at);
  };
  return kernel;
}

}  // namespace taut::cpu
