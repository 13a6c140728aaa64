#include "base/types.hpp"

// core.h is not enough: clang and GCC mangle one of the library's templates differently, so with
// clang it must be instantiated here.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include "base/errors.hpp"

namespace taut {
namespace {

struct DTypeFacts {
  std::string_view name;
  int64_t bytes;
};

// In the order of DType.
constexpr std::array<DTypeFacts, 13> dtypes = {{
    {"bool", 1},
    {"i8", 1},
    {"i16", 2},
    {"i32", 4},
    {"i64", 8},
    {"u8", 1},
    {"u16", 2},
    {"u32", 4},
    {"u64", 8},
    {"f16", 2},
    {"bf16", 2},
    {"f32", 4},
    {"f64", 8},
}};

// Far above any memory, and low enough that sums of many byte sizes cannot overflow.
constexpr int64_t max_elements = int64_t{1} << 46;

}  // namespace

std::string_view name_of(DType dtype) { return dtypes[static_cast<size_t>(dtype)].name; }
int64_t size_of(DType dtype) { return dtypes[static_cast<size_t>(dtype)].bytes; }
bool is_float(DType dtype) { return dtype >= DType::f16; }
bool is_integer(DType dtype) { return DType::i8 <= dtype && dtype <= DType::u64; }
bool is_unsigned(DType dtype) { return DType::u8 <= dtype && dtype <= DType::u64; }

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t i = 0; i < dtypes.size(); ++i) {
    if (dtypes[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

int64_t element_count(const Shape& shape) {
  // Zero sizes are skipped, so that the strides of an empty tensor cannot overflow either.
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) fail<InputError>("the shape {} has a negative size", to_string(shape));
    if (size == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(count, size, &count) || count > max_elements) {
      fail<InputError>("the shape {} has too many elements", to_string(shape));
    }
  }
  return empty ? 0 : count;
}

std::string to_string(const Ints& values) {
  std::string text = "[";
  for (size_t i = 0; i < values.size(); ++i) text += fmt::format("{}{}", i ? "," : "", values[i]);
  return text + "]";
}

std::string to_string(const TensorType& type) {
  return fmt::format("{}{}", type.dtype, to_string(type.shape));
}

Ints indices_up_to(int64_t count) {
  Ints indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

Ints permute(const Ints& values, const Ints& order) {
  Ints result;
  for (const int64_t index : order) result.push_back(values[index]);
  return result;
}

Ints inverse_permutation(const Ints& order) {
  Ints inverse(order.size());
  for (int64_t i = 0; i < std::ssize(order); ++i) inverse[order[i]] = i;
  return inverse;
}

}  // namespace taut
