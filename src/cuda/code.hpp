#pragma once

#include <string>
#include <vector>

#include "cuda/array.hpp"
#include "cuda/gpu.hpp"

namespace taut::cuda {

/// A piece of generated source that has a value.
using Text = std::string;
using Texts = std::vector<Text>;

inline constexpr int block_threads = 256;

/// Writes the source of one kernel. Sizes, strides and constants become its arguments, and not a
/// part of its text, so batches of new lengths seldom need NVRTC.
///
/// The source may use `Index`, an integer type that holds every offset; `status`; and `given`,
/// which is Addresses::check. It does nothing once the status says that a check has failed.
class Code {
 public:
  explicit Code(std::string_view name) : name_(name) {}

  /// Names a file in device_code/, without its suffix.
  void include(std::string_view header);

  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    add_line(fmt::format(format, std::forward<Args>(args)...));
  }
  /// Writes the head of a loop or a branch, whose body lasts until `close`.
  template <class... Args>
  void open(fmt::format_string<Args...> format, Args&&... args) {
    add_line(fmt::format(format, std::forward<Args>(args)...) + " {");
    ++depth_;
  }
  void close(std::string_view after = "");
  /// Returns the name of a new constant with this value.
  template <class... Args>
  Text let(fmt::format_string<Args...> format, Args&&... args) {
    const Text name = new_name();
    line("const auto {} = {};", name, fmt::format(format, std::forward<Args>(args)...));
    return name;
  }
  Text new_name() { return fmt::format("t{}", names_++); }
  /// Adds text that stands before the kernel.
  void declare(std::string_view text) { declarations_ += text; }

  /// Returns an Index.
  Text number(int64_t value);
  Text constant(const Tensor& scalar);
  Text constant(DType dtype, double value);
  Text pointer(const Array& array);
  Text element(const Array& array, const Text& offset);
  /// Returns the element in the type that it is computed with.
  Text load(const Array& array, const Text& offset);
  /// Converts the value to the array's type, and writes it.
  void store(const Array& array, const Text& offset, const Text& value);

  /// Returns the coordinates of the element with this row-major index.
  Texts coordinates(const Text& index, const Shape& shape);
  /// Returns that element's offset for each list of strides.
  Texts offsets(const Text& index, const Shape& shape, const std::vector<Ints>& strides);
  Text offset(const Texts& coordinates, const Ints& strides);

  Source source() const;
  const std::vector<Place>& places() const { return places_; }
  const Ints& words() const { return words_; }

  int64_t blocks = 1;
  int threads = block_threads;
  int64_t shared_bytes = 0;

 private:
  void add_line(std::string_view text);
  Text word(int64_t value);

  std::string name_, includes_, declarations_, pointers_, body_;
  std::vector<Place> places_;
  Ints words_;
  int depth_ = 1, names_ = 0;
  /// The largest number or offset so far, which decides the type Index.
  int64_t reach_ = 0;
};

Text join(const Texts& texts, std::string_view separator = ", ");

/// Returns the files of device_code/.
std::span<const Header> headers();

}  // namespace taut::cuda
