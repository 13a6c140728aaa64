// Products of seeded random shapes, in guarded memory. They are the evidence for which shapes
// oneDNN is given.

#include <algorithm>

#include "kernels/matching.hpp"
#include "support/guarded.hpp"

namespace taut {
namespace {

class Dice {
 public:
  explicit Dice(std::mt19937& random) : random_(random) {}

  int64_t from(int64_t least, int64_t most) {
    return least + random_below(most - least + 1, random_);
  }
  bool one_in(int64_t count) { return from(1, count) == 1; }
  template <class T = int64_t>
  T among(std::initializer_list<std::type_identity_t<T>> values) {
    return values.begin()[from(0, std::ssize(values) - 1)];
  }

  /// Sizes below, at and between the multiples of a vector.
  int64_t width() { return among({from(1, 4), from(1, 20), 16 * from(1, 5), from(1, 80)}); }
  /// Now and then it is so large that a kernel cuts it into blocks.
  int64_t any_width() { return one_in(8) ? among({from(81, 1100), 64 * from(2, 16)}) : width(); }
  /// Many threads are slow on few cores, so they are drawn less often.
  int threads() { return static_cast<int>(from(1, among({1, 4, 16}))); }

 private:
  std::mt19937& random_;
};

struct Geometry {
  Conv conv;
  TensorType x, w;
};

/// It is like those of common models, which oneDNN takes, or else has any mix of settings.
void add_axis(Window& window, int64_t most_taps, bool is_common, Dice& dice) {
  const int64_t size = dice.among({1, 1, 2, 3, 3, 3, dice.from(4, 7), dice.from(1, most_taps)});
  const int64_t dilation = dice.one_in(is_common ? 8 : 3) ? dice.from(2, 5) : 1;
  const int64_t span = (size - 1) * dilation + 1;
  const int64_t usual = dice.among({0, span / 2, (span - 1) / 2});
  const auto pad = [&] {
    return is_common ? dice.among({usual, usual, usual, dice.from(0, span / 2)})
                     : dice.among({0, span - 1, dice.from(0, span), dice.from(0, span + 3)});
  };
  window.size.push_back(size);
  window.dilations.push_back(dilation);
  window.strides.push_back(is_common ? dice.among({1, 1, 2, 2, size, dice.from(1, size)})
                                     : dice.from(1, 5));
  window.pads_before.push_back(pad());
  window.pads_after.push_back(pad());
}

Geometry any_geometry(int64_t rank, Dice& dice) {
  Conv conv;
  Window& window = conv.window;
  const bool is_square = dice.one_in(2), is_common = !dice.one_in(3);
  for (int64_t axis = 0; axis < (is_square ? 1 : rank); ++axis)
    add_axis(window, rank == 1 ? dice.among({20, 130}) : 20, is_common, dice);
  for (const Field& field : window.fields()) {
    Ints& values = *std::get<Ints*>(field.value);
    values.resize(rank, int64_t{values[0]});
  }
  const bool is_depthwise = dice.one_in(8);
  conv.groups = is_depthwise ? dice.width() : dice.one_in(4) ? dice.from(2, 5) : 1;
  const int64_t in = is_depthwise ? 1 : dice.any_width();
  const int64_t out = is_depthwise ? dice.among({1, 1, 2}) : dice.any_width();
  Shape x = {dice.among({1, 1, 2, dice.from(1, 9)}), conv.groups * in}, w = {conv.groups * out, in};
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t span = (window.size[axis] - 1) * window.dilations[axis] + 1;
    const int64_t least =
        std::max<int64_t>(span - window.pads_before[axis] - window.pads_after[axis], 1);
    x.push_back(dice.among({dice.from(least, span + 1), dice.from(span, span + 12),
                            dice.from(least, span + (rank == 1 ? 400 : 64))}));
    w.push_back(window.size[axis]);
  }
  return {conv, f32(x), f32(w)};
}

/// One for which the reference evaluation is quick.
Geometry small_geometry(Dice& dice) {
  const int64_t rank = dice.among({1, 1, 1, 2, 2, 2, 2, 2, 2, 3, 3, 3, 4});
  const int64_t most_terms = dice.one_in(8) ? 4'000'000 : 500'000;
  while (true) {
    Geometry of = any_geometry(rank, dice);
    const int64_t y = of.conv.infer(of.x, of.w).size();
    if (y * (of.w.size() / of.w.shape[0]) + 20 * (y + of.x.size() + of.w.size()) <= most_terms)
      return of;
  }
}

/// A transposed convolution is the gradient of the input, and its gradients are the other two.
void expect_all_three_match(const Geometry& of, DType dtype, int threads, std::mt19937& random) {
  const auto& [conv, x, w] = of;
  const TensorType y = conv.infer(x, w);
  EXPECT_TRUE(matches_when_guarded(Op(conv), {x, w}, dtype, threads, random));
  EXPECT_TRUE(
      matches_when_guarded(Op(ConvInputGradient{conv, x.shape}), {y, w}, dtype, threads, random));
  EXPECT_TRUE(matches_when_guarded(Op(ConvWeightGradient{conv}), {x, y}, dtype, threads, random));
}

TEST(Sweep, Convolutions) {
  for_each_seed(500, [](std::mt19937& random) {
    Dice dice(random);
    const Geometry geometry = small_geometry(dice);
    const auto dtype = dice.among<DType>(
        {DType::f32, DType::f32, DType::f32, DType::bf16, DType::bf16, DType::bf16, DType::f16});
    expect_all_three_match(geometry, dtype, dice.threads(), random);
  });
}

TEST(Sweep, ConvolutionsThatOneDnnGetsWrong) {
  const struct {
    Shape x, w;
    Ints strides, dilations, pads;
  } cases[] = {
      {{1, 3, 56, 56}, {16, 3, 1, 1}, {2, 2}, {1, 1}, {0, 0}},
      {{1, 2, 300}, {1, 2, 1}, {2}, {1}, {0}},
      {{1, 1, 2, 43}, {1, 1, 1, 1}, {1, 1}, {5, 5}, {0, 0}},
      {{1, 2, 2, 61}, {66, 2, 1, 12}, {3, 2}, {1, 4}, {0, 22}},
      {{1, 48, 2, 11, 2}, {20, 48, 2, 2, 2}, {2, 2, 2}, {1, 1, 1}, {1, 1, 1}},
      {{1, 17, 9, 41}, {4, 17, 3, 2}, {1, 1}, {2, 1}, {2, 0}},
      {{1, 1003, 2, 8}, {58, 1003, 2, 2}, {1, 1}, {1, 1}, {0, 0}},
      {{2, 3, 15}, {44, 3, 17}, {1}, {1}, {8}},
      {{2, 3, 5, 6}, {564, 3, 3, 3}, {1, 1}, {1, 1}, {0, 0}},
      {{1, 704, 1, 6}, {2, 704, 7, 7}, {1, 1}, {1, 1}, {3, 3}},
      {{7, 4, 4, 10, 3}, {2, 4, 3, 3, 3}, {3, 3, 3}, {1, 1, 1}, {1, 1, 1}},
  };
  std::mt19937 random(1);
  for (const auto& [x, w, strides, dilations, pads] : cases) {
    const Conv conv = {{spatial_axes(w), strides, dilations, pads, pads}};
    for (const DType dtype : {DType::f32, DType::bf16}) {
      for (const int threads : {1, 5})
        expect_all_three_match({conv, f32(x), f32(w)}, dtype, threads, random);
    }
  }
}

TEST(Sweep, StacksOfProducts) {
  for_each_seed(100, [](std::mt19937& random) {
    Dice dice(random);
    const int64_t count = dice.from(2, 6), rows = dice.width(), columns = dice.width();
    const int64_t depth = dice.any_width();
    const auto dtype = dice.among<DType>({DType::f32, DType::bf16, DType::bf16, DType::bf16});
    EXPECT_TRUE(matches_when_guarded(Op(MatMul{}),
                                     {f32({count, rows, depth}), f32({count, depth, columns})},
                                     dtype, dice.threads(), random));
  });
}

}  // namespace
}  // namespace taut
