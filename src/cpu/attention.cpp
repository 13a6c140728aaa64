// A thread takes a block of queries at a time, with all the keys that they may see. So each softmax
// is over a whole row, and needs no running correction.

#include <algorithm>
#include <array>
#include <cmath>

#include "cpu/attention_mask.hpp"
#include "cpu/product.hpp"
#include "cpu/simd/random.hpp"
#include "cpu/simd/simd.hpp"
#include "cpu/softmax.hpp"

namespace taut::cpu {
namespace attention {
namespace {

using simd::pack;
using simd::Source;
using simd::Target;

/// One thread's. It holds the hull of a sample's keys, with zeros in the holes.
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
    numbers = matrix(problem.op.has_dropout ? block_rows : 0,
                     round_up(problem.keys + key_run + simd::draw_slack, 32) + 16);
    piece = allocator.take<float>(
        {problem.workers > 1 && problem.tasks_per_piece() > 1 ? problem.piece_size : 0});
    extents = allocator.take<Extent>({ceil_div(problem.queries, block_rows)});
    bytes = allocator.bytes();
  }

  Target transposed_keys = {}, weights = {}, values = {}, turned_values = {}, keys = {},
         dweights = {}, queries = {}, dy = {}, dk = {}, dv = {}, numbers = {};
  /// For the piece of the term's gradient that an earlier worker has begun.
  float* piece;
  Extent* extents;
  int64_t bytes;
};

class Worker {
 public:
  Worker(const Problem& problem, const Schedule& schedule, const Addresses& at, int64_t index)
      : problem_(problem),
        schedule_(schedule),
        at_(at),
        tasks_(schedule.tasks_of(index)),
        memory_(problem, at.scratch + index * Scratch(problem, nullptr).bytes) {}

  /// A head of keys that an earlier worker has begun comes last, so its sums stay in the scratch.
  void run() {
    if (problem_.piece_size > 0) clear_pieces();
    const int64_t sharing = problem_.tasks_per_key_head(), own = round_up(tasks_.first, sharing);
    for (int64_t task = own; task < tasks_.end; task += sharing) {
      run_tasks({task, std::min(task + sharing, tasks_.end)});
      if (problem_.is_gradient) store_gradients();
    }
    run_tasks({tasks_.first, std::min(own, tasks_.end)});
  }

  /// Adds what `run` has left in the scratch to what the earlier worker has stored.
  void add_gradients() {
    go_to(tasks_.first);
    const Target dk = result(1), dv = result(2);
    for_each_run_of_keys([&](int64_t row, int64_t key, int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        simd::add_to(dk.row(row + i), memory_.dk.row(key + i), problem_.depth);
        simd::add_to(dv.row(row + i), memory_.dv.row(key + i), problem_.width);
      }
    });
  }

  void add_piece() const {
    simd::add_to(stored_piece(tasks_.first), memory_.piece, problem_.piece_size);
  }

 private:
  float* stored_piece(int64_t task) const {
    return at_.out(3) + task / problem_.tasks_per_piece() * problem_.piece_size;
  }
  /// Returns where this worker sums the piece of the term's gradient to which a task adds.
  float* own_piece(int64_t task) const {
    return task - task % problem_.tasks_per_piece() < tasks_.first ? memory_.piece
                                                                   : stored_piece(task);
  }
  void clear_pieces() const {
    for (int64_t task = tasks_.first; task < tasks_.end;
         task = round_up(task + 1, problem_.tasks_per_piece()))
      simd::fill(own_piece(task), problem_.piece_size, 0);
  }

  void multiply(simd::ProductSizes sizes, Source a, Source b, Target c,
                bool accumulates = false) const {
    multiply_(sizes, a, b, c, accumulates, {});
  }
  float scale() const { return static_cast<float>(problem_.op.scale); }
  int64_t head_in(size_t index) const {
    return index == 1 || index == 2 ? head_ / problem_.group_size : head_;
  }
  Source operand(size_t index) const { return problem_.operand(at_, index, head_in(index)); }
  Target result(size_t index) const { return problem_.result(at_, index, head_in(index)); }

  void go_to(int64_t task) {
    head_ = problem_.head_of(task);
    sample_ = &schedule_.sample_of(head_);
    hull_ = sample_->keys.hull();
    if (problem_.piece_size == 0) return;
    dterm_ = result(3);
    dterm_.data = own_piece(task) + (dterm_.data - stored_piece(task));
  }

  /// Calls visit(the operand's row, the scratch's row, count).
  template <class Visit>
  void for_each_run_of_keys(const Visit& visit) const {
    sample_->keys.for_each_run([&](int64_t row, int64_t position, int64_t count) {
      visit(row, position - hull_.first, count);
    });
  }

  /// Copies k or v to the scratch, as it is or transposed.
  void load(size_t index, int64_t features, Target to, bool transposes, float factor) const {
    // Transposed rows end with a whole run of keys, of which the last may be zeros.
    const bool has_holes = sample_->keys.count < hull_.size();
    if (transposes) {
      const int64_t first = has_holes ? 0 : hull_.size() / key_run * key_run;
      simd::fill_rows(to.from(0, first), features, round_up(hull_.size(), key_run) - first, 0);
    } else if (has_holes) {
      simd::fill_rows(to, hull_.size(), features, 0);
    }
    const Source x = operand(index);
    for_each_run_of_keys([&](int64_t row, int64_t key, int64_t count) {
      transposes ? pack(x.from(row).transposed(), features, count, to.from(0, key), factor)
                 : pack(x.from(row), count, features, to.from(key), factor);
    });
  }

  void load_keys() const {
    const int64_t depth = problem_.depth, width = problem_.width;
    if (problem_.is_gradient) {
      simd::fill(memory_.dk.data, hull_.size() * depth, 0);
      simd::fill(memory_.dv.data, hull_.size() * width, 0);
    }
    if (sample_->queries.count == 0) return;
    load(1, depth, memory_.transposed_keys, true, 1);
    if (!problem_.is_gradient) return load(2, width, memory_.values, false, 1);
    load(1, depth, memory_.keys, false, scale());
    load(2, width, memory_.turned_values, true, 1);
  }

  void store_gradients() const {
    const Target dk = result(1), dv = result(2);
    for_each_run_of_keys([&](int64_t row, int64_t key, int64_t count) {
      pack(memory_.dk.from(key), count, problem_.depth, dk.from(row));
      pack(memory_.dv.from(key), count, problem_.width, dv.from(row));
    });
  }

  void load_mask() {
    const Mask mask(problem_, at_, head_, hull_);
    if (searched_sample_ != sample_ || !mask.is_same(mask_))
      std::fill_n(memory_.extents, ceil_div(sample_->queries.count, block_rows), Extent());
    searched_sample_ = sample_;
    mask_ = mask;
  }

  /// They all have one head of keys.
  void run_tasks(Range tasks) {
    for (int64_t task = tasks.first; task < tasks.end; ++task) {
      go_to(task);
      if (task == tasks.first) load_keys();
      const int64_t part = task % problem_.parts, queries = sample_->queries.count;
      for (int64_t block = part; block * block_rows < queries; block += problem_.parts) {
        if (block == part) load_mask();
        run_block(block);
      }
    }
  }

  void run_block(int64_t block) {
    const int64_t first = block * block_rows;
    block_ = sample_->queries.part(first, std::min(block_rows, sample_->queries.count - first));
    if (hull_.size() == 0)
      return simd::fill_rows(first_result(), block_.count,
                             problem_.is_gradient ? problem_.depth : problem_.width, 0);
    Extent& extent = memory_.extents[block];
    if (extent.visible.size() == 0) extent = mask_.find_extent(block_);
    columns_ = extent.visible;
    compute_weights(extent);
    draw();
    problem_.is_gradient ? backward() : forward();
  }

  Target first_result() const { return result(0).from(block_.first); }
  /// Where the block's first column lies in the scratch.
  int64_t first_key() const { return columns_.first - hull_.first; }

  /// Rows of scores are filled up with hidden keys, since a part of a vector takes longer than all.
  int64_t padded_columns() const { return round_up(columns_.size(), key_run); }

  // Each step is done for all rows before the next, so that the processor can overlap short rows.

  void compute_weights(const Extent& extent) const {
    const int64_t rows = block_.count, keys = columns_.size(), padded = padded_columns();
    const Target weights = memory_.weights;
    pack(operand(0).from(block_.first), rows, problem_.depth, memory_.queries, scale());
    multiply({rows, padded, problem_.depth}, memory_.queries,
             memory_.transposed_keys.from(0, first_key()), weights);
    simd::fill_rows(weights.from(0, keys), rows, padded - keys, -INFINITY);
    for (int64_t row = 0; row < rows; ++row)
      mask_.apply(block_.position(row), extent, weights.row(row));
    const auto guard = static_cast<Softmax::Guard>(problem_.op.guard);
    for (int64_t row = 0; row < rows; ++row)
      guarded_softmax(guard, weights.row(row), padded, weights.row(row));
  }

  std::span<const int64_t> first_draws() const {
    return std::span(first_draws_).first(block_.count);
  }

  void draw() {
    if (!problem_.op.has_dropout) return;
    for (int64_t row = 0; row < block_.count; ++row)
      first_draws_[row] =
          (head_ * problem_.queries + block_.position(row)) * problem_.keys + columns_.first;
    simd::draw_tile(*at_.in<uint64_t>(problem_.op.key_operand()), first_draws(), padded_columns(),
                    memory_.numbers);
  }

  void drop(Target x) const {
    if (!problem_.op.has_dropout) return;
    const size_t key = problem_.op.key_operand();
    simd::drop_tile(memory_.numbers, first_draws(), padded_columns(), *at_.in(key + 1),
                    *at_.in(key + 2), x);
  }

  void forward() const {
    drop(memory_.weights);
    multiply({block_.count, problem_.width, columns_.size()}, memory_.weights,
             memory_.values.from(first_key()), first_result());
  }

  void backward() const {
    const int64_t depth = problem_.depth, width = problem_.width, rows = block_.count;
    const int64_t key = first_key(), keys = columns_.size(), padded = padded_columns();
    const Target dscores = memory_.dweights;
    pack(operand(problem_.operands.size() - 1).from(block_.first), rows, width, memory_.dy);
    multiply({rows, padded, width}, memory_.dy, memory_.turned_values.from(0, key), dscores);
    drop(dscores);
    for (int64_t row = 0; row < rows; ++row)
      simd::softmax_gradient(memory_.weights.row(row), dscores.row(row), 1, padded,
                             dscores.row(row));
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t query = block_.position(row);
      if (dterm_.data)
        mask_.add_unless_hidden(query, columns_, dscores.row(row),
                                dterm_.row(query) + columns_.first);
      mask_.clear_replaced(query, columns_, dscores.row(row));
    }
    drop(memory_.weights);
    multiply({rows, depth, keys}, dscores, memory_.keys.from(key), first_result());
    multiply({keys, depth, rows}, dscores.transposed(), memory_.queries, memory_.dk.from(key),
             true);
    multiply({keys, width, rows}, memory_.weights.transposed(), memory_.dy, memory_.dv.from(key),
             true);
  }

  const Problem& problem_;
  const Schedule& schedule_;
  const Addresses& at_;
  simd::Multiply multiply_ = multiply_for(problem_.op.rounds);
  Range tasks_;
  Scratch memory_;
  int64_t head_ = 0;
  const Sample *sample_ = nullptr, *searched_sample_ = nullptr;
  Mask mask_;
  Target dterm_ = {};
  Segment block_;
  /// For each row of the block, the index in the dense op's dropout of its first column.
  std::array<int64_t, block_rows> first_draws_ = {};
  /// These are positions of keys: all of the sample's, and those that the block sees.
  Range hull_, columns_;
};

/// Packed results are row-major, so a filler's heads lie together.
void write_fillers(const Problem& problem, const Schedule& schedule, const Addresses& at) {
  for (size_t i = 0; i < (problem.is_gradient ? 3 : 1); ++i) {
    const Range fillers = i == 0 ? schedule.query_fillers : schedule.key_fillers;
    const Target all = problem.result(at, i, 0);
    if (problem.is_gradient) {
      simd::fill(all.row(fillers.first), fillers.size() * all.row_stride, 0);
    } else {
      pack({all.row(fillers.first - 1), 0}, fillers.size(), all.row_stride,
           all.from(fillers.first));
    }
  }
}

/// A sum that runs over `tasks` neighbouring tasks may be begun by one worker and continued by
/// others. This calls add(worker) for those. One thread does so for each sum, so the order is
/// fixed.
template <class Add>
void join_sums(const Schedule& schedule, const Threads& threads, int64_t tasks, const Add& add) {
  const auto continued = [&](int64_t worker) {
    const int64_t task = worker < schedule.workers() ? schedule.tasks_of(worker).first : 0;
    return task % tasks == 0 ? -1 : task / tasks;
  };
  if (tasks == 1) return;
  threads.each_alone(schedule.workers(), [&](int64_t first) {
    const int64_t sum = continued(first);
    if (sum < 0 || continued(first - 1) == sum) return;
    for (int64_t worker = first; continued(worker) == sum; ++worker) add(worker);
  });
}

/// The workers' scratch comes first, and the schedule's tables follow it.
int64_t workers_bytes(const Problem& problem) {
  return problem.workers * Scratch(problem, nullptr).bytes;
}

int64_t scratch_bytes(const Problem& problem) {
  BumpAllocator counter;
  const Schedule schedule(problem, counter);
  return workers_bytes(problem) + counter.bytes();
}

void run(const Problem& problem, const Threads& threads, const Addresses& at) {
  BumpAllocator allocator(at.scratch + workers_bytes(problem));
  Schedule schedule(problem, allocator);
  schedule.make(at);
  const auto worker = [&](int64_t index) { return Worker(problem, schedule, at, index); };
  threads.each_alone(schedule.workers(), [&](int64_t index) { worker(index).run(); });
  if (problem.is_packed()) write_fillers(problem, schedule, at);
  if (!problem.is_gradient) return;
  join_sums(schedule, threads, problem.tasks_per_key_head(),
            [&](int64_t index) { worker(index).add_gradients(); });
  if (problem.piece_size == 0) return;
  join_sums(schedule, threads, problem.tasks_per_piece(),
            [&](int64_t index) { worker(index).add_piece(); });
}

}  // namespace
}  // namespace attention

MaybeKernel attention_kernel(const Site& site) {
  Kernel kernel;
  const std::optional<attention::Problem> problem = attention::describe(site, kernel);
  if (!problem) return std::nullopt;
  kernel.scratch_bytes = attention::scratch_bytes(*problem);
  kernel.run = [problem = *problem, threads = site.threads](const Addresses& at) {
    attention::run(problem, threads, at);
  };
  return kernel;
}

}  // namespace taut::cpu
