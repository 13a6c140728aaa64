#include "ops/fourier.hpp"

#include <bit>
#include <complex>
#include <numbers>

#include "ops/rules.hpp"

namespace taut {
namespace {

using Complex = std::complex<double>;
using Signal = std::vector<Complex>;

/// The forward transform for a power of two, in place.
class PowerOfTwoFft {
 public:
  explicit PowerOfTwoFft(size_t size) : roots_(size / 2) {
    for (size_t i = 0; i < roots_.size(); ++i) {
      roots_[i] = std::polar(
          1.0, -std::numbers::pi * static_cast<double>(i) / static_cast<double>(roots_.size()));
    }
  }

  void operator()(Signal& x) const {
    const size_t size = x.size();
    for (size_t i = 1, reversed = 0; i < size; ++i) {
      for (size_t bit = size / 2; ((reversed ^= bit) & bit) == 0;) bit /= 2;
      if (i < reversed) std::swap(x[i], x[reversed]);
    }
    for (size_t half = 1, stride = size / 2; half < size; half *= 2, stride /= 2) {
      for (size_t start = 0; start < size; start += 2 * half) {
        for (size_t i = 0; i < half; ++i) {
          const Complex turned = x[start + half + i] * roots_[i * stride];
          x[start + half + i] = x[start + i] - turned;
          x[start + i] += turned;
        }
      }
    }
  }

 private:
  Signal roots_;
};

/// The forward transform for any size. Since 2jk = j^2 + k^2 - (k - j)^2, it is a convolution with
/// a chirp, which can be padded to a power of two (Bluestein's method).
class AnySizeFft {
 public:
  explicit AnySizeFft(size_t size)
      : padded_(std::has_single_bit(size) ? size : std::bit_ceil(2 * size)), butterflies_(padded_) {
    if (padded_ == size) return;
    filter_.resize(padded_);
    for (size_t i = 0; i < size; ++i) {
      const double turns = static_cast<double>(i * i % (2 * size)) / static_cast<double>(size);
      chirp_.push_back(std::polar(1.0, -std::numbers::pi * turns));
      filter_[i] = filter_[(padded_ - i) % padded_] = std::conj(chirp_[i]);
    }
    butterflies_(filter_);
  }

  void operator()(Signal& x) const {
    if (chirp_.empty()) return butterflies_(x);
    for (size_t i = 0; i < x.size(); ++i) x[i] *= chirp_[i];
    x.resize(padded_);
    butterflies_(x);
    for (size_t i = 0; i < padded_; ++i) x[i] = std::conj(x[i] * filter_[i]);
    butterflies_(x);
    x.resize(chirp_.size());
    for (size_t i = 0; i < x.size(); ++i)
      x[i] = std::conj(x[i]) * chirp_[i] / static_cast<double>(padded_);
  }

 private:
  size_t padded_;
  PowerOfTwoFft butterflies_;
  Signal chirp_, filter_;
};

}  // namespace

TensorType Fourier::infer(const TensorType& x) const {
  require_float(x);
  require(x.rank() >= 2 && x.shape.back() == 2, "{} does not hold complex vectors", x);
  return x;
}

Gradients Fourier::gradient(const Backward& op) const {
  return {emit(Fourier{!is_inverse}, op.output_gradient())};
}

void Fourier::evaluate(const Evaluation& op) const {
  const int64_t size = op.in[0].shape().end()[-2], total = op.in[0].size();
  if (total == 0) return;
  const AnySizeFft transform(size);
  // The inverse is the forward transform between two conjugations.
  const double sign = is_inverse ? -1 : 1;
  Signal line(size);
  for (int64_t start = 0; start < total; start += 2 * size) {
    for (int64_t i = 0; i < size; ++i) {
      line[i] = {op.in[0].real(start + 2 * i), sign * op.in[0].real(start + 2 * i + 1)};
    }
    transform(line);
    for (int64_t i = 0; i < size; ++i) {
      op.out[0].set_real(start + 2 * i, line[i].real());
      op.out[0].set_real(start + 2 * i + 1, sign * line[i].imag());
    }
  }
}

}  // namespace taut
