// A thread takes a block of queries at a time, with all the keys that they may see. So each softmax
// is over a whole row, and needs no running correction.

#include "ops/attention.hpp"

#include <algorithm>
#include <array>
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
/// A block takes or skips keys in runs of this many.
constexpr int64_t key_run = 16;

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
  /// How many neighbouring heads share their keys and values.
  int64_t group_size = 1;
  simd::Multiply multiply = multiply_for(op.rounds);
  /// With too few heads for the threads, the blocks of each are dealt to this many tasks.
  int64_t parts = 1;
  int64_t workers = 1;
  std::vector<Stack> operands, results;

  int64_t tasks_per_key_head() const { return group_size * parts; }
  int64_t first_task(int64_t worker) const { return heads * parts * worker / workers; }
  /// The head of keys that the worker shares with the one before it, or -1.
  int64_t shared_key_head(int64_t worker) const {
    const int64_t task = first_task(worker);
    return task % tasks_per_key_head() == 0 ? -1 : task / tasks_per_key_head();
  }
};

struct Range {
  int64_t first = 0, end = 0;

  int64_t size() const { return end - first; }
};

/// What the mask says of the keys of one block.
struct Extent {
  /// All others are hidden. It is empty until the mask has been searched.
  Range visible;
  /// The visible keys before this one have a bias of 0.
  int64_t plain_end = 0;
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
  Worker(const Problem& problem, const Addresses& at, int64_t index)
      : problem_(problem),
        at_(at),
        index_(index),
        memory_(problem, at.scratch + index * Scratch(problem, nullptr).bytes) {}

  /// A head of keys that an earlier worker has begun comes last, so its sums stay in the scratch.
  void run() {
    const int64_t first = problem_.first_task(index_), end = problem_.first_task(index_ + 1);
    const int64_t sharing = problem_.tasks_per_key_head(), own = round_up(first, sharing);
    for (int64_t task = own; task < end; task += sharing) {
      run_tasks({task, std::min(task + sharing, end)});
      if (problem_.is_gradient) store_gradients(task / sharing);
    }
    run_tasks({first, std::min(own, end)});
  }

  /// Adds what `run` has left in the scratch to what the earlier worker has stored.
  void add_gradients(int64_t key_head) const {
    pack(memory_.dk, problem_.keys, problem_.depth, memory_.dk, scale());
    const Target dk = result(1, key_head), dv = result(2, key_head);
    for (int64_t key = 0; key < problem_.keys; ++key) {
      simd::add_to(dk.row(key), memory_.dk.row(key), problem_.depth);
      simd::add_to(dv.row(key), memory_.dv.row(key), problem_.width);
    }
  }

 private:
  void multiply(simd::ProductSizes sizes, Source a, Source b, Target c,
                bool accumulates = false) const {
    problem_.multiply(sizes, a, b, c, accumulates, {});
  }
  float scale() const { return static_cast<float>(problem_.op.scale); }
  template <class Element = float>
  simd::Matrix<const Element> operand(size_t index) const {
    const bool is_shared = index == 1 || index == 2;
    return problem_.operands[index].of(at_.in<Element>(index),
                                       is_shared ? head_ / problem_.group_size : head_);
  }
  Target result(size_t index, int64_t head) const {
    return problem_.results[index].of(at_.out(index), head);
  }
  Target first_result() const { return result(0, head_).from(first_); }

  void load_keys() const {
    const int64_t keys = problem_.keys, depth = problem_.depth, width = problem_.width;
    pack(operand(1).transposed(), depth, keys, memory_.transposed_keys, scale());
    if (!problem_.is_gradient) return pack(operand(2), keys, width, memory_.values);
    pack(operand(1), keys, depth, memory_.keys, scale());
    pack(operand(2).transposed(), width, keys, memory_.turned_values);
    simd::fill(memory_.dk.data, keys * depth, 0);
    simd::fill(memory_.dv.data, keys * width, 0);
  }

  void store_gradients(int64_t key_head) const {
    pack(memory_.dk, problem_.keys, problem_.depth, result(1, key_head), scale());
    pack(memory_.dv, problem_.keys, problem_.width, result(2, key_head));
  }

  void load_mask() {
    const Attention& op = problem_.op;
    if (op.has_bias) bias_ = operand(Attention::bias_operand);
    if (op.has_spans) spans_ = operand<int64_t>(op.spans_operand());
    if (op.has_fill) fill_ = operand(op.fill_operand()).data;
    // Heads mostly share their mask, which is then searched once.
    const std::array<const void*, 3> mask = {bias_.data, spans_.data, fill_};
    if (std::exchange(searched_mask_, mask) != mask)
      std::fill_n(memory_.extents, ceil_div(problem_.queries, block_rows), Extent());
  }

  /// They all have one head of keys.
  void run_tasks(Range tasks) {
    for (int64_t task = tasks.first; task < tasks.end; ++task) {
      head_ = task / problem_.parts;
      if (task == tasks.first) load_keys();
      load_mask();
      run_blocks(task % problem_.parts);
    }
  }

  void run_blocks(int64_t part) {
    for (int64_t block = part; block * block_rows < problem_.queries; block += problem_.parts) {
      first_ = block * block_rows;
      rows_ = std::min(block_rows, problem_.queries - first_);
      Extent& extent = memory_.extents[block];
      if (extent.visible.size() == 0) extent = find_extent();
      columns_ = extent.visible;
      compute_weights(extent.plain_end);
      problem_.is_gradient ? backward() : forward();
    }
  }

  /// The part of these keys that lies in the span of a row of the block.
  Range inside(int64_t row, Range keys) const {
    if (!spans_.data) return keys;
    const int64_t* const span = spans_.row(first_ + row);
    const int64_t first = std::clamp(span[0], keys.first, keys.end);
    return {first, std::clamp(span[1], first, keys.end)};
  }

  /// The keys to which a row may give weight, provided that the fill hides.
  Range visible_keys(int64_t row) const {
    const Range all = {0, problem_.keys}, span = inside(row, all);
    Range seen = span;
    if (bias_.data) {
      const float* const bias = bias_.row(first_ + row);
      seen.end -=
          simd::count_trailing_below(bias + span.first, span.size(), Attention::hiding_bias);
      while (seen.size() > 0 && bias[seen.first] <= Attention::hiding_bias) ++seen.first;
    }
    if (seen.size() > 0) return seen;
    // Where all keys are hidden, the least hidden share the weight, or else all weights are NaN.
    return fill_ || problem_.op.guard == static_cast<int>(Softmax::Guard::none) ? all : span;
  }

  Extent find_extent() const {
    const int64_t keys = problem_.keys;
    Range hull = {keys - 1, 0};
    if (fill_ && simd::count_trailing_below(fill_, keys, Attention::hiding_bias) < keys)
      hull = {0, keys};
    for (int64_t row = 0; row < rows_ && hull.size() < keys; ++row) {
      if (const Range seen = visible_keys(row); seen.size() > 0)
        hull = {std::min(hull.first, seen.first), std::max(hull.end, seen.end)};
    }
    hull = {hull.first / key_run * key_run,
            std::min(round_up(std::max(hull.end, hull.first + 1), key_run), keys)};
    int64_t plain = hull.size();
    for (int64_t row = 0; bias_.data && row < rows_; ++row)
      plain = simd::count_leading_zeros(bias_.row(first_ + row) + hull.first, plain);
    return {hull, hull.first + (plain == hull.size() ? plain : plain / key_run * key_run)};
  }

  /// Calls visit(x's part, the mask there, count, whether it is inside the span) for the three
  /// parts of a row, where the bias counts from the key `from` on. A mask that is absent is null.
  template <class Visit>
  void for_each_part(int64_t row, float* x, int64_t from, const Visit& visit) const {
    const Range span = inside(row, columns_);
    const auto part = [&](Range keys, const float* mask, bool is_inside) {
      if (keys.size() > 0)
        visit(x + keys.first - columns_.first, mask ? mask + keys.first : mask, keys.size(),
              is_inside);
    };
    part({columns_.first, span.first}, fill_, false);
    if (bias_.data) part({std::max(span.first, from), span.end}, bias_.row(first_ + row), true);
    part({span.end, columns_.end}, fill_, false);
  }

  /// In a row of the scores or of their gradients.
  void clear_replaced(int64_t row, float* scores) const {
    if (problem_.op.replaces == Attention::none) return;
    for_each_part(row, scores, 0, [&](float* x, const float* mask, int64_t count, bool is_inside) {
      if (problem_.op.replaces == Attention::hidden && mask) {
        for (int64_t i = 0; i < count; ++i) x[i] = mask[i] <= Attention::hiding_bias ? 0 : x[i];
      } else if (!is_inside) {
        simd::fill(x, count, 0);
      }
    });
  }

  void compute_weights(int64_t plain_end) const {
    pack(operand(0).from(first_), rows_, problem_.depth, memory_.queries);
    multiply({rows_, columns_.size(), problem_.depth}, memory_.queries,
             memory_.transposed_keys.from(0, columns_.first), memory_.weights);
    for (int64_t row = 0; row < rows_; ++row) {
      float* const weights = memory_.weights.row(row);
      clear_replaced(row, weights);
      for_each_part(row, weights, plain_end, [](float* x, const float* mask, int64_t count, bool) {
        mask ? simd::add_bias(x, mask, count) : simd::fill(x, count, -INFINITY);
      });
      guarded_softmax(static_cast<Softmax::Guard>(problem_.op.guard), weights, columns_.size(),
                      weights);
    }
  }

  /// For each weight of a row, 0 or dropout's gain; null without dropout.
  const float* draw_gains(int64_t row) const {
    if (!problem_.op.has_dropout) return nullptr;
    const size_t key = problem_.op.key_operand();
    const int64_t index =
                      (head_ * problem_.queries + first_ + row) * problem_.keys + columns_.first,
                  lead = index % 4;
    const std::span<float> numbers(memory_.gains, lead + columns_.size());
    draw_uniform(*at_.in<uint64_t>(key), index - lead, numbers);
    const float threshold = *at_.in(key + 1), gain = *at_.in(key + 2);
    for (float& number : numbers) number = number >= threshold ? gain : 0;
    return memory_.gains + lead;
  }

  void drop(const float* gains, float* x) const {
    if (gains) std::transform(x, x + columns_.size(), gains, x, std::multiplies());
  }

  void forward() const {
    for (int64_t row = 0; row < rows_; ++row) drop(draw_gains(row), memory_.weights.row(row));
    multiply({rows_, problem_.width, columns_.size()}, memory_.weights,
             memory_.values.from(columns_.first), first_result());
  }

  void backward() const {
    const int64_t depth = problem_.depth, width = problem_.width;
    const int64_t key = columns_.first, keys = columns_.size();
    const Target dscores = memory_.dweights;
    pack(operand(problem_.operands.size() - 1).from(first_), rows_, width, memory_.dy);
    multiply({rows_, keys, width}, memory_.dy, memory_.turned_values.from(0, key), dscores);
    for (int64_t row = 0; row < rows_; ++row) {
      const float* const gains = draw_gains(row);
      drop(gains, dscores.row(row));
      simd::softmax_gradient(memory_.weights.row(row), dscores.row(row), 1, keys, dscores.row(row));
      clear_replaced(row, dscores.row(row));
      drop(gains, memory_.weights.row(row));
    }
    multiply({rows_, depth, keys}, dscores, memory_.keys.from(key), first_result());
    multiply({keys, depth, rows_}, dscores.transposed(), memory_.queries, memory_.dk.from(key),
             true);
    multiply({keys, width, rows_}, memory_.weights.transposed(), memory_.dy, memory_.dv.from(key),
             true);
  }

  const Problem& problem_;
  const Addresses& at_;
  int64_t index_;
  Scratch memory_;
  Source bias_ = {};
  simd::Matrix<const int64_t> spans_ = {};
  const float* fill_ = nullptr;
  std::optional<std::array<const void*, 3>> searched_mask_;
  int64_t head_ = 0, first_ = 0, rows_ = 0;
  Range columns_;
};

void run(const Problem& problem, const Threads& threads, const Addresses& at) {
  threads.each_alone(problem.workers, [&](int64_t index) { Worker(problem, at, index).run(); });
  if (!problem.is_gradient || problem.tasks_per_key_head() == 1) return;
  // One thread adds all the sums for a head of keys, so that their order is fixed.
  threads.each_alone(problem.workers, [&](int64_t first) {
    const int64_t head = problem.shared_key_head(first);
    if (head < 0 || problem.shared_key_head(first - 1) == head) return;
    for (int64_t index = first; problem.shared_key_head(index) == head; ++index)
      Worker(problem, at, index).add_gradients(head);
  });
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
                     v[last],     group_size(q, v)};

  Kernel kernel = site.row_major();
  for (size_t i = 0; i < site.strides.size(); ++i) {
    const Ints& strides = site.strides[i];
    const bool is_mask = Attention::bias_operand <= i && i < op->key_operand();
    if (!strides.empty() && (strides.back() == 1 || (!is_mask && strides[last - 1] == 1)))
      kernel.operand_strides[i] = strides;
    problem.operands.push_back(strides.empty() ? Stack({1, 1}, {1, 1})
                                               : Stack(site.shape(i), kernel.operand_strides[i]));
    if (is_mask && site.shape(i)[last - 1] == 1) problem.operands[i].row_stride = 0;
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
  problem.parts = std::clamp<int64_t>(threads / problem.heads, 1, blocks);
  problem.workers = std::min(threads, problem.heads * problem.parts);
  kernel.scratch_bytes = problem.workers * Scratch(problem, nullptr).bytes;
  kernel.run = [=, threads = site.threads](const Addresses& at) { run(problem, threads, at); };
  return kernel;
}

}  // namespace taut::cpu
