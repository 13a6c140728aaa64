#include "cpu/strided_copy.hpp"

#include "backend/layout.hpp"
#include "cpu/simd/simd.hpp"

namespace taut::cpu {
namespace {

Walk in_target_order(const Shape& shape, const Ints& from, const Ints& to) {
  const Ints order = axis_order(shape, to);
  return {permute(shape, order), permute(from, order), permute(to, order)};
}

}  // namespace

StridedCopy::StridedCopy(const TensorType& type, const Ints& from, const Ints& to, Threads threads)
    : walk_(in_target_order(type.shape, from, to)),
      element_bytes_(size_of(type.dtype)),
      threads_(threads) {
  std::vector<Walk::Axis>& axes = walk_.axes;
  const Walk::Axis target = axes.back();
  const auto source = std::find_if(axes.begin(), axes.end() - 1,
                                   [](const Walk::Axis& axis) { return axis.first == 1; });
  if (type.dtype != DType::f32 || source == axes.end() - 1) return;
  if (target.second != 1 || target.first <= 1) return;
  transposition_ = {*source, target};
  *source = {1, 0, 0};
  axes.pop_back();
}

template <class T>
void StridedCopy::copy_runs(const T* from, T* to) const {
  const int64_t from_step = walk_.inner().first, to_step = walk_.inner().second;
  threads_.split(walk_.size(), 1, [&](Part part) {
    walk_.for_each_run(part.begin, part.end, [&](int64_t, Walk::Offsets at, int64_t count) {
      const T* source = from + at.first;
      T* target = to + at.second;
      if (to_step == 1 && from_step == 1) {
        std::copy_n(source, count, target);
      } else if (std::is_same_v<T, float> && to_step == 1 && from_step == 0) {
        simd::fill(reinterpret_cast<float*>(target), count, static_cast<float>(*source));
      } else {
        for (int64_t i = 0; i < count; ++i) target[i * to_step] = source[i * from_step];
      }
    });
  });
}

void StridedCopy::transpose(const Transposition& axes, const float* from, float* to) const {
  // A band of target rows at a time reads whole cache lines of the source.
  constexpr int64_t band = 16;
  const int64_t bands = ceil_div(axes.source.size, band);
  threads_.for_each(walk_.size() * bands, band * axes.target.size, [&](int64_t i) {
    const Walk::Offsets at = walk_.offsets(i / bands);
    const int64_t row = i % bands * band;
    simd::transpose(from + at.first + row, axes.target.first,
                    to + at.second + row * axes.source.second, axes.source.second,
                    std::min(band, axes.source.size - row), axes.target.size);
  });
}

void StridedCopy::operator()(const std::byte* from, std::byte* to) const {
  const auto copy_as = [&]<class T>(T) {
    copy_runs(reinterpret_cast<const T*>(from), reinterpret_cast<T*>(to));
  };
  if (transposition_) {
    transpose(*transposition_, reinterpret_cast<const float*>(from), reinterpret_cast<float*>(to));
  } else if (element_bytes_ == 4) {
    copy_as(float{});
  } else if (element_bytes_ == 8) {
    copy_as(uint64_t{});
  } else if (element_bytes_ == 2) {
    copy_as(uint16_t{});
  } else {
    copy_as(uint8_t{});
  }
}

}  // namespace taut::cpu
