// In each step, a thread multiplies for a strip of the units and runs the cell on the sums while
// they are in its cache. It has the same strips in every step, and so keeps their weights too.

#include "ops/recurrence.hpp"

#include "base/bump_allocator.hpp"
#include "cpu/kernels.hpp"
#include "cpu/simd/tiles.hpp"
#include "cpu/tile_program.hpp"
#include "ops/shape.hpp"

namespace taut::cpu {
namespace {

using simd::Source;
using simd::Target;

constexpr int64_t strip = 64, most_rows = 48;

struct RecurrenceProblem {
  RecurrenceSizes n;
  bool is_gradient, runs_backwards, keeps;
  std::vector<Ints> strides;
  TileProgram cell;
  int64_t cell_inputs, cell_outputs;
  bool is_packed = false;
  int64_t strips = ceil_div(n.units, strip), bands = ceil_div(n.batch, most_rows), workers = 1;

  int64_t width() const { return n.gates * n.units; }
  int64_t strip_size() const { return width() * strip; }
  int64_t time(int64_t step) const { return runs_backwards ? n.steps - 1 - step : step; }
};

struct RecurrenceScratch {
  RecurrenceScratch(const RecurrenceProblem& problem, std::byte* block, int64_t worker) {
    BumpAllocator allocator(block);
    const RecurrenceSizes& n = problem.n;
    weights = allocator.take<float>({problem.is_packed ? 0 : problem.strips, problem.strip_size()});
    states = allocator.take<float>({problem.is_gradient ? 0 : 2 * n.states, n.batch, n.units});
    const int64_t count = problem.cell_inputs + problem.cell_outputs,
                  size = std::min(n.batch, most_rows) * strip;
    const int64_t own = round_up(count * 8, 64) + count * size * 4 + problem.cell.scratch_bytes();
    auto* const all = allocator.take<std::byte>({problem.workers, own});
    bytes = allocator.bytes();
    if (!block) return;
    tiles = reinterpret_cast<std::byte**>(all + worker * own);
    std::byte* const first_tile = all + worker * own + round_up(count * 8, 64);
    for (int64_t i = 0; i < count; ++i) tiles[i] = first_tile + i * size * 4;
    cell = first_tile + count * size * 4;
  }

  float* weights;
  /// The states that a step reads, and the states that it writes.
  float* states;
  /// The cell's operands, and then its results.
  std::byte** tiles = nullptr;
  std::byte* cell = nullptr;
  int64_t bytes;
};

/// Forwards a strip is a matrix for each gate, and backwards it is one.
void pack_strip(const RecurrenceProblem& problem, const float* weights, int64_t index, float* all) {
  const int64_t units = problem.n.units, first = index * strip,
                columns = std::min(strip, units - first);
  const Source from = {weights, problem.strides[1][0], problem.strides[1][1]};
  const Target to = {all + index * problem.strip_size(), strip};
  if (problem.is_gradient) return simd::pack(from.from(0, first), problem.width(), columns, to);
  for (int64_t gate = 0; gate < problem.n.gates; ++gate)
    simd::pack(from.from(gate * units + first).transposed(), units, columns, to.from(gate * units));
}

/// One strip of one band of the batch.
class BatchStrip {
 public:
  BatchStrip(const RecurrenceProblem& problem, const Addresses& at, const RecurrenceScratch& memory,
             int64_t item)
      : problem_(problem),
        n_(problem.n),
        at_(at),
        memory_(memory),
        row_(item % problem.bands * most_rows),
        unit_(item / problem.bands * strip),
        rows_(std::min(most_rows, n_.batch - row_)),
        columns_(std::min(strip, n_.units - unit_)),
        weights_{(problem.is_packed ? at.in(1) : memory.weights) +
                     item / problem.bands * problem.strip_size(),
                 strip} {}

  void start() const {
    for (int64_t i = 0; i < n_.states; ++i)
      copy(operand(2 + i), own(problem_.is_gradient ? result(1 + i) : state(i, 0)));
  }

  void forward(int64_t step) const {
    const int64_t time = problem_.time(step), kept = 1 + n_.states;
    for (int64_t gate = 0; gate < n_.gates; ++gate) {
      copy(operand(0, time, gate), tile(gate));
      simd::multiply({rows_, columns_, n_.units}, state(0, step).from(row_),
                     weights_.from(gate * n_.units), tile(gate), true);
      if (problem_.keeps) copy(tile(gate), own(sums(kept, time), gate));
    }
    for (int64_t i = 0; i < n_.states; ++i) {
      copy(own(state(i, step)), tile(n_.gates + i));
      if (problem_.keeps) copy(tile(n_.gates + i), own(result(kept + 1 + i, time)));
    }
    run_cell(time);
    copy(output(0), own(result(0, time)));
    for (int64_t i = 0; i < n_.states; ++i)
      copy(output(1 + i), own(step + 1 < n_.steps ? state(i, step + 1) : result(1 + i)));
  }

  /// The step after the last only adds what passes the weights.
  void backward(int64_t step) const {
    if (step > 0)
      simd::multiply({rows_, columns_, problem_.width()},
                     sums(0, problem_.time(step - 1)).from(row_), weights_, own(result(1)), true);
    if (step == n_.steps) return;
    const int64_t time = problem_.time(step);
    for (int64_t gate = 0; gate < n_.gates; ++gate) copy(operand(0, time, gate), tile(gate));
    for (int64_t i = 0; i < n_.states; ++i) copy(own(result(1 + i)), tile(n_.gates + i));
    run_cell(time);
    for (int64_t gate = 0; gate < n_.gates; ++gate) copy(output(gate), own(sums(0, time), gate));
    for (int64_t i = 0; i < problem_.cell_outputs - n_.gates; ++i)
      copy(output(n_.gates + i), own(result(1 + i, i < n_.states ? 0 : time)));
  }

 private:
  void run_cell(int64_t time) const {
    for (int64_t i = n_.states; i < n_.states + n_.sequences; ++i)
      copy(operand(2 + i, time), tile(n_.gates + i));
    TileRun(problem_.cell, memory_.tiles, memory_.tiles + problem_.cell_inputs, memory_.cell)
        .range(0, rows_ * columns_);
  }

  void copy(Source from, Target to) const { simd::pack(from, rows_, columns_, to); }
  Target own(Target whole, int64_t gate = 0) const {
    return whole.from(row_, gate * n_.units + unit_);
  }
  Source operand(int64_t index, int64_t time = 0, int64_t gate = 0) const {
    const Ints& strides = problem_.strides[index];
    return Source{at_.in(index) + time * strides[0], strides.end()[-2], strides.back()}.from(
        row_, gate * n_.units + unit_);
  }
  Target result(int64_t index, int64_t time = 0) const {
    return {at_.out(index) + time * n_.batch * n_.units, n_.units};
  }
  Target sums(int64_t index, int64_t time) const {
    return {at_.out(index) + time * n_.batch * problem_.width(), problem_.width()};
  }
  Target state(int64_t index, int64_t step) const {
    return {memory_.states + (2 * index + step % 2) * n_.batch * n_.units, n_.units};
  }
  Target tile(int64_t index) const {
    return {reinterpret_cast<float*>(memory_.tiles[index]), columns_};
  }
  Target output(int64_t index) const { return tile(problem_.cell_inputs + index); }

  const RecurrenceProblem& problem_;
  const RecurrenceSizes& n_;
  const Addresses& at_;
  const RecurrenceScratch& memory_;
  int64_t row_, unit_, rows_, columns_;
  Source weights_;
};

void run(const RecurrenceProblem& problem, const Threads& threads, const Addresses& at) {
  const int64_t items = problem.strips * problem.bands;
  threads.in_rounds(problem.workers, 1 + problem.n.steps + problem.is_gradient,
                    [&](int64_t worker, int64_t round) {
                      const RecurrenceScratch memory(problem, at.scratch, worker);
                      for (int64_t i = items * worker / problem.workers;
                           i < items * (worker + 1) / problem.workers; ++i) {
                        const BatchStrip piece(problem, at, memory, i);
                        if (round > 0) {
                          problem.is_gradient ? piece.backward(round - 1)
                                              : piece.forward(round - 1);
                          continue;
                        }
                        piece.start();
                        if (!problem.is_packed && i % problem.bands == 0)
                          pack_strip(problem, at.in(1), i / problem.bands, memory.weights);
                      }
                    });
}

}  // namespace

MaybeKernel recurrence_kernel(const Site& site) {
  const auto* forward = site.node.op.as<Recurrence>();
  const auto* gradient = site.node.op.as<RecurrenceGradient>();
  if ((!forward && !gradient) || !site.is_f32()) return std::nullopt;
  const Graph& cell = forward ? *forward->cell : *gradient->cell;
  if (!TileProgram::can_run(cell)) return std::nullopt;

  const RecurrenceSizes n(types_of(site.node.operands));
  const std::vector walks(cell.inputs().size(), Walk({most_rows * strip}, {1}));
  RecurrenceProblem problem = {n,
                               gradient != nullptr,
                               forward ? forward->is_reversed : !gradient->is_reversed,
                               forward && forward->keeps,
                               site.strides,
                               {cell, walks},
                               std::ssize(cell.inputs()),
                               std::ssize(cell.outputs),
                               forward && site.may_pack};
  problem.workers =
      site.threads.parts(problem.strips * problem.bands,
                         std::clamp<int64_t>(n.batch, 4, most_rows) * problem.strip_size() / 32);

  Kernel kernel = site.row_major();
  kernel.operand_strides = site.strides;
  if (gradient || problem.keeps)
    kernel.in_place = {{gradient ? 0 : 1 + static_cast<size_t>(n.states), 0}};
  kernel.flops = 2 * n.steps * n.batch * problem.width() * n.units;
  kernel.scratch_bytes = RecurrenceScratch(problem, nullptr, 0).bytes;
  kernel.run = std::bind_front(run, problem, site.threads);
  if (!problem.is_packed) return kernel;
  kernel.packing = {"gates " + to_string(joined(site.shape(1), site.strides[1])),
                    4 * problem.strips * problem.strip_size(),
                    [problem](const std::byte* from, std::byte* to) {
                      for (int64_t i = 0; i < problem.strips; ++i)
                        pack_strip(problem, reinterpret_cast<const float*>(from), i,
                                   reinterpret_cast<float*>(to));
                    }};
  return kernel;
}

}  // namespace taut::cpu
