// The logits of a chunk of rows are held transposed, in tiles of classes. So the weights are only
// ever read element by element, in whichever orientation they have, and are never packed.

#include "ops/projected_entropy.hpp"

#include <array>
#include <cfloat>
#include <cmath>

#include "base/bump_allocator.hpp"
#include "cpu/kernels.hpp"
#include "cpu/product.hpp"
#include "cpu/simd/amx.hpp"
#include "cpu/simd/simd.hpp"
#include "cpu/simd/tiles.hpp"

namespace taut::cpu {
namespace {

using simd::pack;
using simd::Source;
using simd::Target;

// AMX needs deeper products than vectors do, to pay for loading and storing its sums.
constexpr int64_t vector_tile_classes = 96, split_tile_classes = 192;
// Each chunk reads the weights twice and adds to their gradient, so fewer rows are slower. With a
// power of two, the rows of a tile would evict each other.
constexpr int64_t usual_chunk_rows = 192;
// A chunk is padded to whole cache lines, or every vector of a tile would straddle two.
constexpr int64_t line_floats = 16;

/// The chunks grow to take in a short remainder, which would cost its own passes over the weights.
int64_t chunk_for(int64_t rows) {
  const int64_t chunks = std::max<int64_t>((rows + usual_chunk_rows / 2) / usual_chunk_rows, 1);
  return std::min(rows, round_up(ceil_div(rows, chunks), 2 * line_floats));
}

struct EntropyProblem {
  int64_t rows, features, classes;
  bool is_gradient, with_weights;
  Ints x_strides, w_strides;
  simd::Multiply multiply;
  int64_t chunk = 0, tile = vector_tile_classes, workers = 1;
  bool splits = false, is_summary = false;
  /// The rows of a gradient's dlosses, and of its losses.
  int64_t terms = 1;
  /// The places of these operands, or 0 if they are absent.
  size_t class_weights = 0, total = 0;

  int64_t tiles() const { return ceil_div(classes, tile); }
  bool has_a_row_for_each_class() const { return w_strides[0] == 1; }
};

struct EntropyScratch {
  EntropyScratch(const EntropyProblem& problem, std::byte* block) {
    BumpAllocator allocator(block);
    const int64_t chunk = round_up(problem.chunk, line_floats), back = problem.is_gradient ? 1 : 0;
    const int64_t kept_tiles = problem.is_gradient ? problem.tiles() : problem.workers;
    logits = allocator.take<float>({kept_tiles, problem.tile, chunk});
    shifts = allocator.take<float>({back * kept_tiles, chunk});
    transposed_x = allocator.take<float>({problem.features, chunk});
    x = {allocator.take<float>({back * chunk, problem.features + 16}), problem.features + 16};
    largest = allocator.take<float>({problem.workers + 1, chunk});
    sums = allocator.take<float>({problem.workers + 1, chunk});
    scores = allocator.take<float>({chunk});
    weighted_sums = allocator.take<float>({problem.workers, chunk});
    earlier_largest = allocator.take<float>({problem.is_summary * problem.workers, chunk});
    best = allocator.take<int64_t>({problem.is_summary * problem.workers, chunk});
    transposed_dx = allocator.take<float>({back * problem.workers, problem.features, chunk});
    transposed_tiles = allocator.take<float>({back * problem.workers, problem.tile + 16, chunk});
    const auto split = [&](int64_t count, int64_t depth, int64_t columns) {
      const int64_t size =
          simd::amx::split_words(depth) * round_up(columns, simd::amx::split_strip);
      return Target{allocator.take<float>({problem.splits ? count : 0, size}), size};
    };
    split_turned_x = split(1, problem.features, chunk);
    split_x = split(back, chunk, problem.features);
    split_tiles = split(back * problem.workers, problem.tile, chunk);
    bytes = allocator.bytes();
  }

  /// By tile: exp(logit - shift), and then the logits' gradient.
  float *logits, *shifts;
  float* transposed_x;
  Target x = {};
  /// A row for each worker, and then one for all of them.
  float *largest, *sums;
  /// The logit of each label.
  float* scores;
  /// By worker: the sums of the logits times the class weights.
  float* weighted_sums;
  /// For a summary, by worker: the largest logits before a tile, and the classes of those so far.
  float* earlier_largest;
  int64_t* best;
  float *transposed_dx, *transposed_tiles;
  /// For AMX: the right operands, each in one row.
  Target split_turned_x = {}, split_x = {}, split_tiles = {};
  int64_t bytes;
};

class Chunk {
 public:
  Chunk(const EntropyProblem& problem, const Addresses& at, int64_t first)
      : problem_(problem),
        at_(at),
        memory_(problem, at.scratch),
        first_(first),
        rows_(std::min(problem.chunk, problem.rows - first)),
        width_(round_up(rows_, line_floats)),
        w_{at.in(1), problem.w_strides[0], problem.w_strides[1]},
        labels_(at.in<int64_t>(3) + first) {}

  void run(const Threads& threads) const {
    const int64_t features = problem_.features;
    const Source x = Source{at_.in(0), problem_.x_strides[0], problem_.x_strides[1]}.from(first_);
    if (rows_ < width_) simd::fill(memory_.transposed_x, features * width_, 0);
    pack(x.transposed(), features, rows_, {memory_.transposed_x, width_});
    const Source transposed_x =
        as_right({memory_.transposed_x, width_}, features, width_, memory_.split_turned_x);
    simd::fill(memory_.scores, width_, 0);
    threads.each_alone(problem_.workers, [&](int64_t worker) { forward(worker, transposed_x); });
    finish_losses();
    if (!problem_.is_gradient) return;

    pack(x, rows_, features, memory_.x, factor());
    const Source scaled_x = as_right(memory_.x, rows_, features, memory_.split_x);
    threads.each_alone(problem_.workers, [&](int64_t worker) { backward(worker, scaled_x); });
    for (int64_t worker = 1; worker < problem_.workers; ++worker)
      simd::add_to(transposed_dx(0).data, transposed_dx(worker).data, features * width_);
    pack(transposed_dx(0).transposed(), rows_, features,
         {at_.out(1) + first_ * features, features});
  }

 private:
  struct Tile {
    int64_t first, count;
    Target logits;
    float* shifts;
  };

  template <class Visit>
  void for_each_tile(int64_t worker, const Visit& visit) const {
    const int64_t tiles = problem_.tiles(), workers = problem_.workers;
    for (int64_t i = tiles * worker / workers; i < tiles * (worker + 1) / workers; ++i) {
      const int64_t first = i * problem_.tile, place = problem_.is_gradient ? i : worker;
      visit(Tile{first,
                 std::min(problem_.tile, problem_.classes - first),
                 {memory_.logits + place * problem_.tile * width_, width_},
                 problem_.is_gradient ? memory_.shifts + i * width_ : nullptr});
    }
  }

  /// Calls visit(row, its label's entry of the tile) for each label that lies in the tile.
  template <class Visit>
  void for_each_label(const Tile& tile, const Visit& visit) const {
    for (int64_t row = 0; row < rows_; ++row) {
      const int64_t label = labels_[row] - tile.first;
      if (0 <= label && label < tile.count) visit(row, tile.logits.row(label)[row]);
    }
  }

  /// Returns b in the form that the problem's products take as their right operand.
  Source as_right(Source b, int64_t depth, int64_t columns, Target room) const {
    if (!problem_.splits) return b;
    simd::amx::split(b, depth, columns, room.data);
    return room;
  }

  float factor() const { return problem_.total ? *at_.in(problem_.total + 1) : 1; }

  /// A tile's part of a matrix that lies as the weights do, for the products to prefetch.
  simd::Rows part_of(Source whole, int64_t first) const {
    const int64_t count = std::clamp<int64_t>(problem_.classes - first, 0, problem_.tile);
    const float* const data = whole.from(0, first).data;
    return problem_.has_a_row_for_each_class()
               ? simd::rows_of(data, count, problem_.features, whole.column_stride)
               : simd::rows_of(data, problem_.features, count, whole.row_stride);
  }
  /// Returns the weights and the logits of the next tile.
  simd::PrefetchList after(const Tile& tile) const {
    return {part_of(w_, tile.first + problem_.tile),
            simd::rows_of(tile.logits.row(problem_.tile), problem_.is_gradient ? problem_.tile : 0,
                          width_, width_)};
  }

  float* largest(int64_t worker) const { return memory_.largest + worker * width_; }
  float* sums(int64_t worker) const { return memory_.sums + worker * width_; }
  float* weighted_sums(int64_t worker) const { return memory_.weighted_sums + worker * width_; }
  /// Returns the tile's class weights as a column.
  Source class_weights(const Tile& tile) const {
    return {at_.in(problem_.class_weights) + tile.first, 1};
  }
  /// Returns the chunk's part of a row of dlosses. A single row serves for all terms.
  const float* dlosses(int64_t term) const {
    return at_.in(4) + std::min(term, problem_.terms - 1) * problem_.rows + first_;
  }
  Target transposed_dx(int64_t worker) const {
    return {memory_.transposed_dx + worker * problem_.features * width_, width_};
  }

  void forward(int64_t worker, Source transposed_x) const {
    // The start is finite, so that a tile of nothing but -inf gives zeros.
    simd::fill(largest(worker), width_, -FLT_MAX);
    simd::fill(sums(worker), width_, 0);
    simd::fill(weighted_sums(worker), width_, 0);
    for_each_tile(worker, [&](const Tile& tile) {
      for (int64_t i = 0; i < tile.count; ++i)
        simd::fill(tile.logits.row(i), width_, at_.in(2)[tile.first + i]);
      problem_.multiply({tile.count, width_, problem_.features},
                        w_.from(0, tile.first).transposed(), transposed_x, tile.logits, true,
                        after(tile));
      for_each_label(tile, [&](int64_t row, float logit) { memory_.scores[row] = logit; });
      if (problem_.class_weights)
        simd::multiply({1, width_, tile.count}, class_weights(tile).transposed(), tile.logits,
                       {weighted_sums(worker), width_}, true);
      if (problem_.is_summary)
        std::copy_n(largest(worker), width_, memory_.earlier_largest + worker * width_);
      simd::exponentiate_columns(tile.logits.data, tile.count, width_, largest(worker),
                                 sums(worker));
      if (tile.shifts) std::copy_n(largest(worker), width_, tile.shifts);
      if (problem_.is_summary) note_best(worker, tile);
    });
  }

  /// Few tiles hold a row's largest logit so far, and only those are searched.
  void note_best(int64_t worker, const Tile& tile) const {
    for (int64_t row = 0, at = worker * width_; row < rows_; ++row, ++at) {
      if (tile.first > 0 && largest(worker)[row] == memory_.earlier_largest[at]) continue;
      int64_t best = 0;
      for (int64_t i = 1; i < tile.count; ++i) {
        if (tile.logits.row(i)[row] > tile.logits.row(best)[row]) best = i;
      }
      memory_.best[at] = tile.first + best;
    }
  }

  float weighted_sum(int64_t row) const {
    float total = 0;
    for (int64_t worker = 0; worker < problem_.workers; ++worker)
      total += weighted_sums(worker)[row];
    return total;
  }

  void summarize(int64_t row, float top) const {
    int64_t worker = 0;
    while (worker + 1 < problem_.workers && largest(worker)[row] < top) ++worker;
    at_.out(1)[first_ + row] = memory_.scores[row];
    at_.out(2)[first_ + row] = top;
    at_.out<int64_t>(3)[first_ + row] = memory_.best[worker * width_ + row];
    if (problem_.class_weights) at_.out(4)[first_ + row] = weighted_sum(row);
  }

  /// Leaves the largest logit of each row, and in place of its sum the weight of its exponentials.
  void finish_losses() const {
    const int64_t all = problem_.workers;
    simd::fill(largest(all), width_, 0);
    simd::fill(sums(all), width_, 0);
    for (int64_t row = 0; row < rows_; ++row) {
      float top = -FLT_MAX, sum = 0;
      for (int64_t worker = 0; worker < all; ++worker) top = std::max(top, largest(worker)[row]);
      for (int64_t worker = 0; worker < all; ++worker)
        sum += sums(worker)[row] * std::exp(largest(worker)[row] - top);
      float* const loss = at_.out() + first_ + row;
      const bool is_plain = !problem_.is_summary && problem_.terms == 1;
      *loss = (is_plain ? top - memory_.scores[row] : top) + std::log(sum);
      if (problem_.terms > 1) loss[problem_.rows] = -memory_.scores[row];
      if (problem_.terms > 2) loss[2 * problem_.rows] = weighted_sum(row);
      if (problem_.is_summary) summarize(row, top);
      const float weight = problem_.is_gradient ? dlosses(0)[row] : 0;
      largest(all)[row] = top;
      sums(all)[row] = weight == 0 ? 0 : weight / sum;
    }
  }

  void backward(int64_t worker, Source scaled_x) const {
    const int64_t all = problem_.workers;
    simd::fill(transposed_dx(worker).data, problem_.features * width_, 0);
    for_each_tile(worker, [&](const Tile& tile) {
      simd::rescale_columns(tile.logits.data, tile.count, width_, sums(all), tile.shifts,
                            largest(all));
      for_each_label(tile, [&](int64_t row, float& slope) { slope -= dlosses(1)[row]; });
      if (problem_.class_weights)
        simd::multiply({tile.count, rows_, 1}, class_weights(tile), {dlosses(2), width_},
                       tile.logits, true);

      std::array<float, split_tile_classes> dbias;
      simd::reduce_rows(Reduction::sum, tile.logits.data, tile.count, width_, dbias.data());
      if (first_ == 0) simd::fill(at_.out(2) + tile.first, tile.count, 0);
      simd::add_to(at_.out(2) + tile.first, dbias.data(), tile.count);

      const simd::PrefetchList ahead =
          problem_.with_weights ? simd::PrefetchList{part_of(dw(), tile.first)} : after(tile);
      problem_.multiply({problem_.features, width_, tile.count}, w_.from(0, tile.first),
                        as_right(tile.logits, tile.count, width_, memory_.split_tiles.from(worker)),
                        transposed_dx(worker), true, ahead);
      if (problem_.with_weights && factor() != 0) add_to_weights(worker, tile, scaled_x);
    });
  }

  Target dw() const {
    return problem_.has_a_row_for_each_class() ? Target{at_.out(3), 1, problem_.features}
                                               : Target{at_.out(3), problem_.classes};
  }

  void add_to_weights(int64_t worker, const Tile& tile, Source scaled_x) const {
    const int64_t features = problem_.features;
    const bool adds = first_ > 0 || problem_.total;
    const simd::PrefetchList ahead = after(tile);
    const Target own = dw().from(0, tile.first);
    if (problem_.has_a_row_for_each_class())
      return problem_.multiply({tile.count, features, rows_}, tile.logits, scaled_x,
                               own.transposed(), adds, ahead);
    const Target turned = {memory_.transposed_tiles + worker * (problem_.tile + 16) * width_,
                           problem_.tile + 16};
    pack(tile.logits.transposed(), rows_, tile.count, turned, factor());
    problem_.multiply({features, tile.count, rows_}, {memory_.transposed_x, width_},
                      as_right(turned, rows_, tile.count, memory_.split_tiles.from(worker)), own,
                      adds, ahead);
  }

  const EntropyProblem& problem_;
  const Addresses& at_;
  EntropyScratch memory_;
  /// The tiles have `width_` columns, of which the first `rows_` are the chunk's rows.
  int64_t first_, rows_, width_;
  Source w_;
  const int64_t* labels_;
};

}  // namespace

MaybeKernel projected_entropy_kernel(const Site& site) {
  const auto* gradient = site.node.op.as<ProjectedEntropyGradient>();
  const auto* entropy = site.node.op.as<ProjectedEntropy>();
  const auto* summary = site.node.op.as<ProjectedSummary>();
  if ((!gradient && !entropy && !summary) || !site.is_f32()) return std::nullopt;
  Kernel kernel = site.row_major();
  kernel.operand_strides[0] = site.strides[0];
  if (std::ranges::count(site.strides[1], 1) > 0) kernel.operand_strides[1] = site.strides[1];
  EntropyProblem problem = {site.shape(0)[0],
                            site.shape(0)[1],
                            site.shape(1)[1],
                            gradient != nullptr,
                            gradient && gradient->with_weights,
                            site.strides[0],
                            kernel.operand_strides[1],
                            multiply_for(gradient  ? gradient->rounds
                                         : entropy ? entropy->rounds
                                                   : summary->rounds)};
  problem.is_summary = summary != nullptr;
  const size_t operands = site.strides.size();
  if (gradient && site.shape(4).size() == 2) problem.terms = site.shape(4)[0];
  if (summary ? operands > 4 : problem.terms > 2) problem.class_weights = summary ? 4 : 5;
  if (problem.with_weights && problem.has_a_row_for_each_class())
    kernel.result_strides[3] = {1, problem.features};
  if (operands > 6) {
    problem.total = operands - 2;
    kernel.operand_strides[problem.total] = kernel.result_strides[3];
    kernel.in_place = {{3, problem.total}};
  }

  problem.chunk = chunk_for(problem.rows);
  if (gradient && gradient->chunk > 0) problem.chunk = std::min(problem.chunk, gradient->chunk);
  problem.splits = problem.multiply == simd::multiply &&
                   simd::amx::pays_to_split({problem.classes, problem.chunk, problem.features});
  if (problem.splits) {
    problem.multiply = simd::amx::multiply_split;
    problem.tile = split_tile_classes;
  }
  problem.workers = site.threads.parts(
      problem.tiles(), problem.tile * problem.chunk * ceil_div(problem.features, 16));
  kernel.flops = 2 * problem.rows * problem.features * problem.classes *
                 (problem.with_weights ? 3
                  : gradient           ? 2
                                       : 1);
  kernel.scratch_bytes = EntropyScratch(problem, nullptr).bytes;
  kernel.run = [problem, threads = site.threads](const Addresses& at) {
    if (problem.total && at.in(problem.total) != at.out(3))
      std::copy_n(at.in(problem.total), problem.features * problem.classes, at.out(3));
    for (int64_t first = 0; first < problem.rows; first += problem.chunk)
      Chunk(problem, at, first).run(threads);
  };
  return kernel;
}

}  // namespace taut::cpu
