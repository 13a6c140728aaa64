// The lines of a layer or RMS norm are short, so one kernel takes a line's statistics and uses
// them. A channel of a batch norm is as long as the batch, so its statistics have launches of their
// own.

#include "ops/norm.hpp"

#include "cuda/kernels.hpp"
#include "ops/shape.hpp"

namespace taut::cuda {
namespace {

/// Spreads the vectors of a norm over the shape of x.
class Grouping {
 public:
  Grouping(const Norm& op, const Array& x)
      : op_(op),
        shape_(x.shape),
        feature_axis_(is_batch() ? 1 : x.rank() - 1),
        real_(x.dtype == DType::f64 ? DType::f64 : DType::f32) {}

  bool is_batch() const { return op_.kind == NormKind::batch; }
  Ints other_axes() const { return without_axis(indices_up_to(std::ssize(shape_)), feature_axis_); }
  Ints line_axes() const { return is_batch() ? other_axes() : Ints{feature_axis_}; }

  Array by_feature(const Array& vector) const {
    return {vector.place, vector.dtype, shape_,
            along(static_cast<int>(shape_.size()), feature_axis_, vector.strides[0])};
  }
  Array by_line(const Array& vector) const {
    return is_batch() ? by_feature(vector)
                      : vector.reshaped(with_size(shape_, feature_axis_, 1)).broadcast(shape_);
  }

  /// Returns a sum over a line, divided by the line's length.
  Text average(Code& code, const Text& sum) const {
    const auto length = static_cast<double>(element_count(permute(shape_, line_axes())));
    return code.let("{} * {}", sum, code.constant(DType::f64, 1 / length));
  }
  /// The same, for a term that comes from the mean, which an RMS norm lacks.
  Text mean(Code& code, const Text& sum) const {
    return op_.kind == NormKind::rms ? "0.0" : average(code, sum);
  }
  Text real(const Text& x) const { return fmt::format("{}({})", real_, x); }
  Text inverse_deviation(Code& code, const Text& variance) const {
    return code.let("rsqrt({} + {})", real(variance), code.constant(real_, op_.epsilon));
  }

 private:
  Norm op_;
  Shape shape_;
  int feature_axis_;
  DType real_;
};

void build_forward(const Norm& op, KernelBuilder& builder) {
  const Array x = builder.operand(0), y = builder.result_like(0, x);
  const Grouping of(op, x);
  const Array scale = of.by_feature(builder.operand(1)), bias = of.by_feature(builder.operand(2));
  const Array mean = of.by_line(builder.result(1)), variance = of.by_line(builder.result(2));
  const std::vector<Ints> strides = strides_of({x, y, scale, bias, mean});
  builder.kernel.in_place = {{0, 0}};

  // In f64, the mean's square can be taken from the mean square without cancelling an f32's digits.
  const auto powers = [&](Code& code, const Texts& at) {
    return fmt::format("{0}, {0} * {0}", code.let("f64({})", code.load(x, at[0])));
  };
  const auto statistics = [&](Code& code, const Text& total) {
    const Text centre = of.mean(code, total + ".of[0]");
    return Texts{centre,
                 code.let("op_relu({0} - {1} * {1})", of.average(code, total + ".of[1]"), centre)};
  };
  const auto store = [&](Code& code, const Texts& own, const Texts& at) {
    code.store(mean, at[4], own[0]), code.store(variance, at[4], own[1]);
  };
  const auto normalize = [&](Code& code, const Text& value, const Text& centre, const Text& inverse,
                             const Texts& at) {
    code.store(y, at[1],
               code.let("({} - {}) * {} * {} + {}", value, of.real(centre), inverse,
                        code.load(scale, at[2]), code.load(bias, at[3])));
  };

  Code code(op.name());
  if (of.is_batch()) {
    const auto finish = [&](Code& own, const Text& total, const Texts& at) {
      store(own, statistics(own, total), at);
    };
    reduce(builder, x.shape, of.line_axes(), strides,
           {"batch_statistics", "Sums<f64, 2>", powers, finish});
    for_each_element(
        code, x.shape, {x, mean, variance}, strides, [&](const Texts& own, const Texts& at) {
          normalize(code, "wide(" + own[0] + ")", own[1], of.inverse_deviation(code, own[2]), at);
        });
    return builder.add(code);
  }
  Lines lines(code, x.shape, of.line_axes(), strides);
  const Texts own = statistics(
      code, lines.total("Sums<f64, 2>", [&](const Texts& at) { return powers(code, at); }));
  lines.once([&] { store(code, own, lines.line()); });
  const Text inverse = of.inverse_deviation(code, own[1]);
  lines.for_each(
      [&](const Texts& at) { normalize(code, code.load(x, at[0]), own[0], inverse, at); });
  builder.add(code);
}

// With u = (x - mean) / deviation and g = dy * scale, dx = (g - mean(g) - u * mean(g * u)) /
// deviation.
void build_gradient(const NormGradient& op, KernelBuilder& builder) {
  const Array x = builder.operand(0), dy = builder.operand(4), dx = builder.result_like(0, x);
  const Grouping of(op.norm, x);
  const Array scale = of.by_feature(builder.operand(1));
  const Array mean = of.by_line(builder.operand(2)), variance = of.by_line(builder.operand(3));
  const Array dscale = of.by_feature(builder.result(1)), dbias = of.by_feature(builder.result(2));
  const std::vector<Ints> strides = strides_of({x, dy, dx, scale, mean, variance, dscale});
  builder.kernel.in_place = {{0, 4}, {0, 0}};

  const auto inverse = [&](Code& code, const Texts& at) {
    return of.inverse_deviation(code, code.load(variance, at[5]));
  };
  const auto unit = [&](Code& code, const Text& value, const Text& factor, const Texts& at) {
    return code.let("({} - {}) * {}", value, code.load(mean, at[4]), factor);
  };
  // These come first, since dx may overwrite x or dy.
  const auto terms = [&](Code& code, const Texts& at) {
    const Text u = unit(code, code.load(x, at[0]), inverse(code, at), at);
    return fmt::format("{0}, {0} * {1}", code.load(dy, at[1]), u);
  };
  const auto finish = [&](Code& code, const Text& total, const Texts& at) {
    code.store(dbias, at[6], total + ".of[0]"), code.store(dscale, at[6], total + ".of[1]");
  };
  reduce(builder, x.shape, of.other_axes(), strides,
         {"norm_feature_gradients", "Sums<f64, 2>", terms, finish});

  Code code(op.name());
  if (of.is_batch()) {
    const Text share = code.let("{}", of.real(of.average(code, "1")));
    for_each_element(
        code, x.shape, {x, dy, dbias, dscale}, strides, [&](const Texts& own, const Texts& at) {
          const Text factor = inverse(code, at), u = unit(code, "wide(" + own[0] + ")", factor, at);
          code.store(dx, at[2],
                     code.let("(wide({}) - (wide({}) + {} * wide({})) * {}) * {} * {}", own[1],
                              own[2], u, own[3], share, code.load(scale, at[3]), factor));
        });
    return builder.add(code);
  }
  Lines lines(code, x.shape, of.line_axes(), strides);
  const Text factor = inverse(code, lines.line());
  const auto g_and_u = [&](const Texts& at) {
    return Texts{code.let("{} * {}", code.load(dy, at[1]), code.load(scale, at[3])),
                 unit(code, code.load(x, at[0]), factor, at)};
  };
  const Text total = lines.total("Sums<f64, 2>", [&](const Texts& at) {
    const Texts own = g_and_u(at);
    return fmt::format("{0}, {0} * {1}", own[0], own[1]);
  });
  const Text mean_g = of.real(of.mean(code, total + ".of[0]")),
             mean_gu = of.real(of.average(code, total + ".of[1]"));
  lines.for_each([&](const Texts& at) {
    const Texts own = g_and_u(at);
    code.store(dx, at[2],
               code.let("({} - {} - {} * {}) * {}", own[0], mean_g, own[1], mean_gu, factor));
  });
  builder.add(code);
}

}  // namespace

bool build_norm(const Node& node, KernelBuilder& builder) {
  if (const auto* op = node.op.as<Norm>()) return build_forward(*op, builder), true;
  if (const auto* op = node.op.as<NormGradient>()) return build_gradient(*op, builder), true;
  return false;
}

}  // namespace taut::cuda
