#include "base/elements.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/errors.hpp"
#include "base/pieces.hpp"

namespace taut {
namespace {

template <class T>
T load(const std::byte* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class T>
void store(std::byte* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

/// A 16-bit floating-point format: a sign, an exponent and `fraction_bits` of fraction.
struct HalfFormat {
  int fraction_bits;

  int max_exponent() const { return (1 << (15 - fraction_bits)) - 1; }
  int bias() const { return max_exponent() / 2; }

  double decode(uint16_t bits) const {
    const int one = 1 << fraction_bits;
    const int exponent = (bits >> fraction_bits) & max_exponent();
    const int fraction = bits & (one - 1);
    double magnitude = std::ldexp(exponent ? one + fraction : fraction,
                                  std::max(exponent, 1) - bias() - fraction_bits);
    if (exponent == max_exponent()) magnitude = fraction ? NAN : INFINITY;
    return bits >> 15 ? -magnitude : magnitude;
  }

  // Rounds to nearest even. A fraction that rounds up to 2 carries into the exponent by itself.
  uint16_t encode(double value) const {
    const int sign = std::signbit(value) ? 0x8000 : 0;
    const int infinity = max_exponent() << fraction_bits;
    if (std::isnan(value)) return infinity | 1 << (fraction_bits - 1);
    if (std::isinf(value)) return sign | infinity;
    const int exponent = std::max(value == 0 ? -bias() : std::ilogb(value), 1 - bias());
    const auto significand =
        static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), fraction_bits - exponent)));
    return sign | std::min(((exponent + bias() - 1) << fraction_bits) + significand, infinity);
  }
};

constexpr HalfFormat f16{10};
constexpr HalfFormat bf16{7};

int64_t saturate(double value) {
  if (std::isnan(value)) return 0;
  if (value >= 0x1p63) return std::numeric_limits<int64_t>::max();
  return value < -0x1p63 ? std::numeric_limits<int64_t>::min() : static_cast<int64_t>(value);
}

}  // namespace

double Elements::real(int64_t index) const {
  switch (dtype_) {
    case DType::f16: return f16.decode(load<uint16_t>(data_ + 2 * index));
    case DType::bf16: return bf16.decode(load<uint16_t>(data_ + 2 * index));
    case DType::f32: return load<float>(data_ + 4 * index);
    case DType::f64: return load<double>(data_ + 8 * index);
    case DType::u64: return static_cast<double>(load<uint64_t>(data_ + 8 * index));
    default: return static_cast<double>(integer(index));
  }
}

int64_t Elements::integer(int64_t index) const {
  switch (dtype_) {
    case DType::boolean: return load<uint8_t>(data_ + index) != 0;
    case DType::i8: return load<int8_t>(data_ + index);
    case DType::u8: return load<uint8_t>(data_ + index);
    case DType::i16: return load<int16_t>(data_ + 2 * index);
    case DType::u16: return load<uint16_t>(data_ + 2 * index);
    case DType::i32: return load<int32_t>(data_ + 4 * index);
    case DType::u32: return load<uint32_t>(data_ + 4 * index);
    case DType::i64:
    case DType::u64: return load<int64_t>(data_ + 8 * index);
    default: return saturate(real(index));
  }
}

void MutableElements::set_real(int64_t index, double value) const {
  std::byte* at = mutable_address(index);
  switch (dtype()) {
    case DType::boolean: return store<uint8_t>(at, value != 0);
    case DType::f16: return store(at, f16.encode(value));
    case DType::bf16: return store(at, bf16.encode(value));
    case DType::f32: return store(at, static_cast<float>(value));
    case DType::f64: return store(at, value);
    default:
      if (dtype() == DType::u64 && value >= 0x1p63 && value < 0x1p64) {
        return store(at, static_cast<uint64_t>(value));
      }
      return set_integer(index, saturate(value));
  }
}

void MutableElements::set_integer(int64_t index, int64_t value) const {
  static_assert(std::endian::native == std::endian::little);
  if (!is_integer(dtype())) return set_real(index, static_cast<double>(value));
  std::memcpy(mutable_address(index), &value, size_of(dtype()));
}

void MutableElements::set(int64_t index, const Elements& source, int64_t source_index) const {
  if (source.dtype() == dtype()) {
    std::memcpy(mutable_address(index), source.address(source_index), size_of(dtype()));
  } else if (is_float(source.dtype()) || is_float(dtype())) {
    set_real(index, source.real(source_index));
  } else {
    set_integer(index, source.integer(source_index));
  }
}

Tensor scalar_tensor(DType dtype, double value) {
  Tensor tensor(dtype, {});
  MutableElements(tensor).set_real(0, value);
  return tensor;
}

Ints to_ints(const Tensor& tensor) {
  Ints values(tensor.size());
  const Elements elements(tensor);
  for (int64_t i = 0; i < tensor.size(); ++i) values[i] = elements.integer(i);
  return values;
}

Tensor cast(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor result(dtype, tensor.shape());
  const Elements from(tensor);
  const MutableElements to(result);
  // Whole models are widened from bf16, whose bits are the upper half of an f32's.
  if (tensor.dtype() == DType::bf16 && dtype == DType::f32) {
    const std::byte* const in = from.address();
    std::byte* const out = to.mutable_address();
    for (int64_t i = 0, count = tensor.size(); i < count; ++i)
      store(out + 4 * i, uint32_t{load<uint16_t>(in + 2 * i)} << 16);
    return result;
  }
  for (int64_t i = 0; i < tensor.size(); ++i) to.set(i, from, i);
  return result;
}

Tensor convert(const Tensor& tensor, DType dtype, std::string_view name) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor result = cast(tensor, dtype);
  const Elements before(tensor), after(result);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double was = before.real(i), is = after.real(i);
    // The largest 64-bit integers round up to the first double that is too large for them.
    const bool fits = was < (dtype == DType::u64 ? 0x1p64 : 0x1p63) || !is_float(tensor.dtype());
    require<InputError>(is_float(dtype) ? std::isinf(is) == std::isinf(was) : is == was && fits,
                        "\"{}\" must be {}, but is {} and holds {}, which {} cannot represent",
                        name, dtype, tensor.dtype(), was, dtype);
  }
  return result;
}

std::string_view bytes_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()), static_cast<size_t>(tensor.byte_size())};
}

bool identical(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() &&
         are_same_bytes(bytes_of(a), bytes_of(b));
}

}  // namespace taut
