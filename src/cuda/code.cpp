#include "cuda/code.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>

namespace taut::cuda {
namespace {

// An index may pass its bound by a step of its loop, and must not overflow then.
constexpr int64_t most_for_32_bits = int64_t{1} << 30;

/// Returns the multiplier, and above it the shift, with which `divide` takes the place of a 32-bit
/// division. The method is Granlund and Montgomery's.
int64_t magic_for(int64_t divisor) {
  const auto d = static_cast<uint64_t>(std::clamp<int64_t>(divisor, 1, INT32_MAX));
  const uint64_t shift = std::bit_width(d - 1);
  return static_cast<int64_t>(((((uint64_t{1} << shift) - d) << 32) / d + 1) | shift << 32);
}

/// Joins neighbouring axes that every list of strides allows to be one, and drops those of size 1.
void merge_axes(Shape& shape, std::vector<Ints>& strides) {
  for (auto axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    const auto runs_on = [&](const Ints& own) {
      return own[axis] == own[axis + 1] * shape[axis + 1];
    };
    if (shape[axis] != 1) {
      if (axis + 1 == std::ssize(shape) || !std::ranges::all_of(strides, runs_on)) continue;
      shape[axis + 1] *= shape[axis];
    }
    shape.erase(shape.begin() + axis);
    for (Ints& own : strides) own.erase(own.begin() + axis);
  }
}

}  // namespace

void Code::include(std::string_view header) {
  const std::string text = fmt::format("#include \"{}.cuh\"\n", header);
  if (includes_.find(text) == std::string::npos) includes_ += text;
}

void Code::add_line(std::string_view text) { body_.append(2 * depth_, ' ').append(text) += '\n'; }

void Code::close(std::string_view after) {
  --depth_;
  line("}}{}", after);
}

Text Code::word(int64_t value) {
  words_.push_back(value);
  return fmt::format("a.words[{}]", words_.size() - 1);
}

Text Code::number(int64_t value) {
  reach_ = std::max(reach_, std::abs(value));
  return fmt::format("Index({})", value == 0 || value == 1 ? std::to_string(value) : word(value));
}

Text Code::constant(const Tensor& scalar) {
  int64_t bits = 0;
  std::memcpy(&bits, scalar.data(), size_of(scalar.dtype()));
  return fmt::format("same_bits<{}>({})", scalar.dtype(), word(bits));
}

Text Code::constant(DType dtype, double value) { return constant(scalar_tensor(dtype, value)); }

Text Code::pointer(const Array& array) {
  int64_t span = 0;
  for (int axis = 0; axis < array.rank(); ++axis)
    span += std::abs(array.strides[axis]) * std::max<int64_t>(array.shape[axis] - 1, 0);
  reach_ = std::max({reach_, span, array.size()});
  pointers_ += fmt::format("  {0}* const p{1} = reinterpret_cast<{0}*>(a.pointers[{1}]);\n",
                           array.dtype, places_.size());
  places_.push_back(array.place);
  return fmt::format("p{}", places_.size() - 1);
}

Text Code::element(const Array& array, const Text& offset) {
  return fmt::format("{}[{}]", pointer(array), offset);
}

Text Code::load(const Array& array, const Text& offset) {
  return fmt::format("wide({})", element(array, offset));
}

void Code::store(const Array& array, const Text& offset, const Text& value) {
  line("{} = convert<{}>({});", element(array, offset), array.dtype, value);
}

Texts Code::coordinates(const Text& index, const Shape& shape) {
  Texts all(shape.size());
  Text rest = let("Index({})", index);
  for (auto axis = std::ssize(shape) - 1; axis > 0; --axis) {
    const Text size = number(shape[axis]);
    const Text outer = let("divide({}, {}, {})", rest, size, word(magic_for(shape[axis])));
    all[axis] = let("{} - {} * {}", rest, outer, size);
    rest = outer;
  }
  if (!shape.empty()) all[0] = rest;
  return all;
}

Text Code::offset(const Texts& coordinates, const Ints& strides) {
  Texts terms;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (strides[axis] != 0) terms.push_back(coordinates[axis] + " * " + number(strides[axis]));
  }
  return terms.empty() ? number(0) : let("Index({})", join(terms, " + "));
}

Texts Code::offsets(const Text& index, const Shape& shape, const std::vector<Ints>& strides) {
  Shape merged = shape;
  std::vector<Ints> own = strides;
  merge_axes(merged, own);
  const Texts at = coordinates(index, merged);
  Texts all;
  for (const Ints& each : own) {
    const size_t first = std::ranges::find(own, each) - own.begin();
    all.push_back(first < all.size() ? all[first] : offset(at, each));
  }
  return all;
}

Source Code::source() const {
  // The launch gives the status, `given`, the pointers, the words and one word more.
  const std::string text = fmt::format(
      "#include \"functions.cuh\"\n{}\n"
      "using Index = {};\n"
      "struct Arguments {{\n  Status* status;\n  i64 given;\n  char* pointers[{}];\n"
      "  i64 words[{}];\n}};\n{}\n"
      "extern \"C\" __global__ void __launch_bounds__({}) taut_{}(const Arguments a) {{\n"
      "  Status* const status = a.status;\n  const i64 given = a.given;\n"
      "  if (status->check >= 0) return;\n{}{}}}\n",
      includes_, reach_ <= most_for_32_bits ? "i32" : "i64", places_.size(), words_.size() + 1,
      declarations_, threads, name_, pointers_, body_);
  return {"taut_" + name_, text, threads, shared_bytes};
}

Text join(const Texts& texts, std::string_view separator) {
  return fmt::format("{}", fmt::join(texts, separator));
}

}  // namespace taut::cuda
