#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "taut/tensor.hpp"

namespace taut {

/// Axes, strides, pads and other per-axis numbers.
using Ints = std::vector<int64_t>;

bool is_float(DType dtype);
/// Whether it is a signed or an unsigned integer type. Bool is neither.
bool is_integer(DType dtype);
bool is_unsigned(DType dtype);
std::optional<DType> dtype_named(std::string_view name);

/// Throws InputError if a size is negative or the tensor's bytes would overflow.
int64_t element_count(const Shape& shape);
/// Formats the values as "[2,3]".
std::string to_string(const Ints& values);
/// Returns 0, 1, ..., count - 1.
Ints indices_up_to(int64_t count);
/// result[i] = values[order[i]]
Ints permute(const Ints& values, const Ints& order);
Ints inverse_permutation(const Ints& order);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

struct TensorType {
  DType dtype = DType::f32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t size() const { return element_count(shape); }
  int64_t byte_size() const { return size() * size_of(dtype); }
  bool operator==(const TensorType&) const = default;
};

inline TensorType type_of(const Tensor& tensor) { return {tensor.dtype(), tensor.shape()}; }
/// Formats the type as "f32[2,3]".
std::string to_string(const TensorType& type);

}  // namespace taut

template <>
struct fmt::formatter<taut::DType> {
  static constexpr auto parse(format_parse_context& context) { return context.begin(); }
  static auto format(taut::DType dtype, format_context& context) {
    return fmt::format_to(context.out(), "{}", taut::name_of(dtype));
  }
};

template <>
struct fmt::formatter<taut::TensorType> {
  static constexpr auto parse(format_parse_context& context) { return context.begin(); }
  static auto format(const taut::TensorType& type, format_context& context) {
    return fmt::format_to(context.out(), "{}", taut::to_string(type));
  }
};
