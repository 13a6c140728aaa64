// Any convolution, as a sum over the taps of its window. Along one axis of the activations, the
// positions at which a tap misses the padding are evenly spaced. So their channels are the rows of
// a matrix as they lie, and each tap takes one product with no copy.

#include <algorithm>

#include "cpu/conv.hpp"
#include "cpu/simd/simd.hpp"
#include "cpu/simd/tiles.hpp"
#include "cpu/strided_copy.hpp"

namespace taut::cpu {
namespace {

using Result = Convolution::Result;
using simd::Source;
using simd::Target;

/// Cuts the positions of x or of y into runs along one axis.
class TapRuns {
 public:
  /// Evenly spaced positions of x and of y, which one tap connects. Offsets count elements.
  struct Pairs {
    int64_t x = 0, y = 0, count = 0;
  };

  explicit TapRuns(const Convolution& conv) : cuts_x_(conv.result == Result::x) {
    const Window& window = conv.op.window;
    const Ints x = channels_last_strides(conv.x), y = channels_last_strides(conv.y);
    axes_.push_back({conv.x[0], conv.y[0], x[0], y[0]});
    for (size_t i = 0; i < window.size.size(); ++i) {
      axes_.push_back({conv.x[i + 2], conv.y[i + 2], x[i + 2], y[i + 2], window.size[i],
                       window.strides[i], window.dilations[i], window.pads_before[i]});
    }
    // Later axes are closer in memory, so the last one that is long enough is best.
    const auto merit = [](const Axis& axis) { return std::min<int64_t>(axis.y_size, 24); };
    Axis& along = *std::ranges::max_element(axes_.rbegin(), axes_.rend(), {}, merit);
    along.run_length = std::min(most_rows * (cuts_x_ ? along.stride : 1), size_of(along));
    pitch_ = cuts_x_ ? along.x_pitch : along.y_pitch;
    x_step_ = along.stride * along.x_pitch;
    y_step_ = along.y_pitch;
    for (const Axis& axis : axes_) count_ *= ceil_div(size_of(axis), axis.run_length);
  }

  int64_t count() const { return count_; }
  /// How far apart the positions of some Pairs lie.
  int64_t x_step() const { return x_step_; }
  int64_t y_step() const { return y_step_; }

  /// Sets the channels of each position of the run to zero.
  void clear(int64_t run, float* tensor, int64_t channels) const {
    int64_t length = 1;
    for (auto axis = axes_.rbegin(); axis != axes_.rend(); ++axis) {
      const auto [begin, end] = take_range(*axis, run);
      tensor += begin * (cuts_x_ ? axis->x_pitch : axis->y_pitch);
      length *= end - begin;
    }
    for (int64_t i = 0; i < length; ++i) simd::fill(tensor + i * pitch_, channels, 0);
  }

  Pairs pairs(int64_t run, int64_t tap) const {
    Pairs pairs = {.count = 1};
    for (auto axis = axes_.rbegin(); axis != axes_.rend(); ++axis) {
      const auto [begin, end] = take_range(*axis, run);
      // Position p of y reads position p * stride + shift of x.
      const int64_t shift = tap % axis->taps * axis->dilation - axis->pad;
      tap /= axis->taps;
      const auto first_to_reach = [&](int64_t x) {
        return std::min(ceil_div(std::max<int64_t>(x - shift, 0), axis->stride), axis->y_size);
      };
      const int64_t first = cuts_x_ ? first_to_reach(begin) : std::max(first_to_reach(0), begin);
      const int64_t last =
          cuts_x_ ? first_to_reach(end) : std::min(first_to_reach(axis->x_size), end);
      if (first >= last) return {};
      pairs.x += (first * axis->stride + shift) * axis->x_pitch;
      pairs.y += first * axis->y_pitch;
      pairs.count *= last - first;
    }
    return pairs;
  }

 private:
  /// The batch is an axis with one tap.
  struct Axis {
    int64_t x_size, y_size, x_pitch, y_pitch;
    int64_t taps = 1, stride = 1, dilation = 1, pad = 0;
    int64_t run_length = 1;
  };
  static constexpr int64_t most_rows = 96;

  int64_t size_of(const Axis& axis) const { return cuts_x_ ? axis.x_size : axis.y_size; }

  /// The run's positions along the innermost of its axes, which is then taken out of its number.
  std::pair<int64_t, int64_t> take_range(const Axis& axis, int64_t& run) const {
    const int64_t count = ceil_div(size_of(axis), axis.run_length);
    const int64_t begin = run % count * axis.run_length;
    run /= count;
    return {begin, std::min(begin + axis.run_length, size_of(axis))};
  }

  bool cuts_x_;
  std::vector<Axis> axes_;
  int64_t count_ = 1, pitch_, x_step_, y_step_;
};

/// The weights in a layout in which those of one tap and one group are a matrix [out, in], whose
/// rows or whose columns have no gaps.
struct TapWeights {
  TapWeights(const Convolution& conv, bool has_out_innermost)
      : groups(conv.op.groups),
        in(conv.w[1]),
        out(conv.w[0] / groups),
        taps(element_count(spatial_axes(conv.w))),
        type{DType::f32, {groups, out, in, taps}},
        strides(
            dense_strides(type.shape, has_out_innermost ? Ints{0, 3, 2, 1} : Ints{0, 3, 1, 2})) {}

  template <class Element>
  simd::Matrix<Element> matrix(Element* all, int64_t group, int64_t tap) const {
    return {all + (group * taps + tap) * in * out, strides[1], strides[2]};
  }

  int64_t groups, in, out, taps;
  TensorType type;
  Ints strides;
};

/// The work of a convolution, in the units of Threads::parts.
int64_t cost_of(const Convolution& conv) {
  return ceil_div(element_count(conv.y), 16) * (element_count(conv.w) / conv.w[0]);
}

void install_for_activations(const Convolution& conv, const Site& site, Kernel& kernel) {
  const bool is_forward = conv.result == Result::y;
  const TapRuns runs(conv);
  const TapWeights w(conv, is_forward);
  const StridedCopy pack(w.type, row_major_strides(w.type.shape), w.strides, site.threads);
  const auto compute = [=](const float* operand, const float* weights, float* result, int64_t run) {
    runs.clear(run, result, w.groups * (is_forward ? w.out : w.in));
    for (int64_t tap = 0; tap < w.taps; ++tap) {
      const auto [x, y, count] = runs.pairs(run, tap);
      for (int64_t group = 0; count > 0 && group < w.groups; ++group) {
        const Source matrix = w.matrix(weights, group, tap);
        const int64_t x_at = x + group * w.in, y_at = y + group * w.out;
        is_forward ? simd::multiply({count, w.out, w.in}, {operand + x_at, runs.x_step()},
                                    matrix.transposed(), {result + y_at, runs.y_step()}, true)
                   : simd::multiply({count, w.in, w.out}, {operand + y_at, runs.y_step()}, matrix,
                                    {result + x_at, runs.x_step()}, true);
      }
    }
  };
  if (site.may_pack) {
    kernel.packing = {fmt::format("taps {} {}", to_string(w.type.shape), to_string(w.strides)),
                      w.type.byte_size(), pack};
  } else {
    kernel.scratch_bytes = w.type.byte_size();
  }
  kernel.run = [=, cost = ceil_div(cost_of(conv), runs.count()), is_packed = site.may_pack,
                threads = site.threads](const Addresses& at) {
    if (!is_packed) pack(at.operands[1], at.scratch);
    const float* weights = is_packed ? at.in(1) : reinterpret_cast<const float*>(at.scratch);
    threads.for_each(runs.count(), cost,
                     [&](int64_t run) { compute(at.in(0), weights, at.out(), run); });
  };
}

void install_for_weights(const Convolution& conv, const Site& site, Kernel& kernel) {
  const bool has_out_innermost = conv.w[0] / conv.op.groups > conv.w[1];
  const TapRuns runs(conv);
  const TapWeights w(conv, has_out_innermost);
  const StridedCopy unpack(w.type, w.strides, row_major_strides(w.type.shape), site.threads);
  // Threads share out the matrices. If those are too few, each part of the runs has its own sums.
  const int64_t matrices = w.groups * w.taps, size = w.type.size();
  const int64_t workers = site.threads.parts(cost_of(conv), 1),
                shares = std::min(workers, matrices);
  const int64_t parts = std::min(workers / shares, runs.count());
  const auto add = [=](const Addresses& at, int64_t run, int64_t matrix, float* sums) {
    const int64_t group = matrix / w.taps, tap = matrix % w.taps;
    const auto [x_at, y_at, count] = runs.pairs(run, tap);
    if (count == 0) return;
    const Source x = {at.in(0) + x_at + group * w.in, runs.x_step()};
    const Source y = {at.in(1) + y_at + group * w.out, runs.y_step()};
    const Target dw = w.matrix(sums, group, tap);
    has_out_innermost
        ? simd::multiply({w.in, w.out, count}, x.transposed(), y, dw.transposed(), true)
        : simd::multiply({w.out, w.in, count}, y.transposed(), x, dw, true);
  };
  kernel.scratch_bytes = parts * w.type.byte_size();
  kernel.run = [=, threads = site.threads](const Addresses& at) {
    auto* const totals = reinterpret_cast<float*>(at.scratch);
    threads.each_alone(parts * shares, [&](int64_t i) {
      const int64_t part = i / shares, share = i % shares;
      const int64_t first = matrices * share / shares, end = matrices * (share + 1) / shares;
      float* const sums = totals + part * size;
      simd::fill(sums + first * w.in * w.out, (end - first) * w.in * w.out, 0);
      for (int64_t run = runs.count() * part / parts; run < runs.count() * (part + 1) / parts;
           ++run) {
        for (int64_t matrix = first; matrix < end; ++matrix) add(at, run, matrix, sums);
      }
    });
    for (int64_t part = 1; part < parts; ++part) simd::add_to(totals, totals + part * size, size);
    unpack(at.scratch, at.results[0]);
  };
}

}  // namespace

void install_tapwise(const Convolution& conv, const Site& site, Kernel& kernel) {
  (conv.result == Result::w ? install_for_weights : install_for_activations)(conv, site, kernel);
}

}  // namespace taut::cpu
