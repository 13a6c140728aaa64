#include "ops/pool.hpp"

#include "cpu/kernels.hpp"
#include "cpu/simd/simd.hpp"

namespace taut::cpu {
namespace {

/// The windows of one channels-last sample.
class Windows {
 public:
  Windows(const Window& window, const Shape& x, Threads threads)
      : samples_(x[0]), channels_(x[1]), x_sample_(element_count(x) / x[0]), threads_(threads) {
    for (const auto& taps : window.taps(x)) {
      for (const Window::Tap& tap : taps) offsets_.push_back(tap.input * channels_);
      ends_.push_back(offsets_.size());
    }
    offsets_.shrink_to_fit(), ends_.shrink_to_fit();
    host_bytes.tables = 8 * (std::ssize(offsets_) + std::ssize(ends_));
    // The lists above lived beside both copies that growing and shrinking make.
    host_bytes.temporary = window.taps_bytes(x) + 2 * host_bytes.tables;
  }

  HostBytes host_bytes;

  /// Calls visit(window, its sample's start in x, its start in y).
  template <class Visit>
  void forward(const Visit& visit) const {
    threads_.for_each(samples_ * positions(), sample_cost() / positions(), [&](int64_t i) {
      visit(window(i % positions()), i / positions() * x_sample_, i * channels_);
    });
  }

  /// Clears dx and visits the windows. They overlap, so one thread takes a whole sample.
  template <class Visit>
  void backward(float* dx, const Visit& visit) const {
    threads_.for_each(samples_, sample_cost(), [&](int64_t sample) {
      simd::fill(dx + sample * x_sample_, x_sample_, 0);
      for (int64_t i = 0; i < positions(); ++i) {
        visit(window(i), sample * x_sample_, (sample * positions() + i) * channels_);
      }
    });
  }

 private:
  int64_t positions() const { return std::ssize(ends_) - 1; }
  int64_t sample_cost() const { return std::ssize(offsets_) * channels_; }
  simd::PoolWindow window(int64_t i) const {
    return {{offsets_.data() + ends_[i], offsets_.data() + ends_[i + 1]}, channels_};
  }

  int64_t samples_, channels_, x_sample_;
  Threads threads_;
  Ints offsets_;
  std::vector<size_t> ends_ = {0};
};

Kernel channels_last(const Site& site, const Windows& windows,
                     std::function<void(const Addresses&)> run) {
  Kernel kernel = {.result_strides = {channels_last_strides(site.result_shape())},
                   .host_bytes = windows.host_bytes,
                   .run = std::move(run)};
  for (const Value x : site.node.operands) {
    kernel.operand_strides.push_back(channels_last_strides(x.shape()));
  }
  return kernel;
}

Kernel forward_kernel(const Site& site, const Window& window, decltype(&simd::max_pool) pool) {
  const Windows windows(window, site.shape(0), site.threads);
  return channels_last(site, windows, [=](const Addresses& at) {
    windows.forward(
        [&](simd::PoolWindow one, int64_t x, int64_t y) { pool(one, at.in(0) + x, at.out() + y); });
  });
}

}  // namespace

MaybeKernel pool_kernel(const Site& site) {
  const Op& op = site.node.op;
  if (site.node.types[0].dtype != DType::f32) return std::nullopt;
  if (const auto* pool = op.as<MaxPool>())
    return forward_kernel(site, pool->window, simd::max_pool);
  if (const auto* pool = op.as<SumPool>())
    return forward_kernel(site, pool->window, simd::sum_pool);

  if (const auto* pool = op.as<MaxPoolGradient>()) {
    const Windows windows(pool->window, site.result_shape(), site.threads);
    return channels_last(site, windows, [=](const Addresses& at) {
      windows.backward(at.out(), [&](simd::PoolWindow one, int64_t x, int64_t y) {
        simd::max_pool_gradient(one, at.in(0) + x, at.in(1) + y, at.out() + x);
      });
    });
  }
  if (const auto* pool = op.as<SumPoolGradient>()) {
    const Windows windows(pool->window, site.result_shape(), site.threads);
    return channels_last(site, windows, [=](const Addresses& at) {
      windows.backward(at.out(), [&](simd::PoolWindow one, int64_t x, int64_t y) {
        for (const int64_t offset : one.offsets) {
          simd::add_to(at.out() + x + offset, at.in(0) + y, one.channels);
        }
      });
    });
  }
  return std::nullopt;
}

}  // namespace taut::cpu
