#include "base/finite.hpp"

#include <cmath>
#include <cstring>

#include "base/elements.hpp"
#include "base/mapped_file.hpp"

namespace taut {
namespace {

template <class Real>
int64_t count_in(std::string_view bytes) {
  int64_t count = 0;
  read_in_pieces(bytes, [&](std::string_view piece, int64_t /*offset*/) {
    int64_t found = 0;
    for (size_t at = 0; at < piece.size(); at += sizeof(Real)) {
      Real x = 0;
      std::memcpy(&x, piece.data() + at, sizeof x);  // A view of a file may be unaligned.
      found += int{!std::isfinite(x)} + int{std::isnan(x)};
    }
    count += found;
  });
  return count;
}

}  // namespace

int64_t count_not_finite(const Tensor& tensor) {
  if (!is_float(tensor.dtype())) return 0;
  if (tensor.dtype() == DType::f64) return count_in<double>(bytes_of(tensor));
  if (tensor.dtype() == DType::f32) return count_in<float>(bytes_of(tensor));
  int64_t count = 0;
  read_in_pieces(bytes_of(tensor), [&](std::string_view piece, int64_t /*offset*/) {
    const Tensor halves = Tensor::borrow(tensor.dtype(), {std::ssize(piece) / 2}, piece.data());
    count += count_in<float>(bytes_of(cast(halves, DType::f32)));
  });
  return count;
}

}  // namespace taut
