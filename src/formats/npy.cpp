#include "formats/npy.hpp"

#include <array>
#include <charconv>
#include <cstring>

#include "base/atomic_file.hpp"
#include "base/elements.hpp"
#include "base/errors.hpp"
#include "base/paths.hpp"
#include "formats/limits.hpp"

namespace taut {
namespace {

constexpr std::string_view signature = "\x93NUMPY";

// NumPy has no bf16.
constexpr auto type_codes = std::to_array<std::pair<DType, std::string_view>>({
    {DType::boolean, "b1"},
    {DType::i8, "i1"},
    {DType::i16, "i2"},
    {DType::i32, "i4"},
    {DType::i64, "i8"},
    {DType::u8, "u1"},
    {DType::u16, "u2"},
    {DType::u32, "u4"},
    {DType::u64, "u8"},
    {DType::f16, "f2"},
    {DType::f32, "f4"},
    {DType::f64, "f8"},
});

/// Reads the little of Python's syntax that a header uses.
class Literal {
 public:
  explicit Literal(std::string_view text) : rest_(text) {}

  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) { check(accept(token)); }

  std::string_view string() {
    const char quote = accept("'") ? '\'' : accept("\"") ? '"' : '\0';
    size_t end = 0;
    while (end < rest_.size() && rest_[end] != quote) end += rest_[end] == '\\' ? 2 : 1;
    check(quote != '\0' && end < rest_.size());
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  bool boolean() {
    if (accept("True")) return true;
    expect("False");
    return false;
  }

  Shape tuple() {
    Shape values;
    expect("(");
    while (!accept(")")) {
      const auto [end, error] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), values.emplace_back());
      check(error == std::errc());
      rest_.remove_prefix(end - rest_.data());
      accept("L");  // Python 2's long integers.
      accept(",");
    }
    return values;
  }

  /// Skips a list, if one is next.
  bool skip_list() {
    if (!accept("[")) return false;
    for (int depth = 1; depth > 0;) {
      check(!rest_.empty());
      const char next = rest_.front();
      if (next == '\'' || next == '"') {
        string();
      } else {
        depth += next == '[' ? 1 : next == ']' ? -1 : 0;
        rest_.remove_prefix(1);
      }
    }
    return true;
  }

  static void check(bool condition) { require<InputError>(condition, "its header is damaged"); }

 private:
  void skip_spaces() {
    while (rest_.starts_with(' ') || rest_.starts_with('\n')) rest_.remove_prefix(1);
  }

  std::string_view rest_;
};

std::string describe_foreign(std::string_view code) {
  if (code.starts_with('O')) return "pickled Python objects";
  if (code.starts_with('U') || code.starts_with('S')) return "strings";
  if (code.starts_with('c')) return "complex numbers";
  if (code.starts_with('M') || code.starts_with('m')) return "dates or durations";
  return fmt::format("elements of NumPy's type \"{}\"", code);
}

/// `code` is a NumPy type string, such as "<f4".
void read_type(std::string_view code, ArrayFormat& format) {
  format.big_endian = code.starts_with('>');
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  for (const auto& [dtype, known] : type_codes) {
    if (code == known) format.dtype = dtype;
  }
  if (!format.dtype) format.foreign_type = describe_foreign(code);
}

ArrayFormat parse_dictionary(Literal text) {
  ArrayFormat format;
  bool has_shape = false;
  text.expect("{");
  while (!text.accept("}")) {
    const std::string_view key = text.string();
    text.expect(":");
    if (key == "shape") {
      format.shape = text.tuple();
      has_shape = true;
    } else if (key == "fortran_order") {
      format.fortran_order = text.boolean();
    } else if (key == "descr" && text.skip_list()) {
      format.foreign_type = "structured records";
    } else {
      Literal::check(key == "descr");
      read_type(text.string(), format);
    }
    text.accept(",");
  }
  Literal::check(has_shape && (format.dtype || !format.foreign_type.empty()));
  return format;
}

std::string_view code_of(const std::string& name, DType dtype) {
  for (const auto& [known, code] : type_codes) {
    if (dtype == known) return code;
  }
  fail<UnsupportedError>(
      "\"{}\" is {}, which NumPy's formats cannot hold\n  hint: save it as .safetensors.", name,
      dtype);
}

}  // namespace

NpyHeader parse_npy_header(std::string_view head, int64_t file_size) {
  // After the signature come two bytes of version, the dictionary's length, and the dictionary.
  constexpr std::string_view cut_short = "it is cut short within its header";
  require<InputError>(head.size() >= 12, "{}", cut_short);
  require<InputError>(head.starts_with(signature), "it is not in the npy format");
  const int version = static_cast<uint8_t>(head[6]);
  require<UnsupportedError>(1 <= version && version <= 3,
                            "it has version {} of the npy format, and Taut reads 1 to 3", version);
  const int length_bytes = version == 1 ? 2 : 4;
  int64_t length = 0;
  std::memcpy(&length, &head[8], length_bytes);

  const int64_t size = 8 + length_bytes + length;
  require<InputError>(size <= file_size, "{}", cut_short);
  require<InputError>(size <= std::ssize(head), "its header has {} bytes, and the limit is {}",
                      size, max_npy_header_bytes);
  ArrayFormat format = parse_dictionary(Literal(head.substr(size - length, length)));
  format.check_fits(file_size - size);
  return {std::move(format), size};
}

std::string npy_header(const std::string& name, const Tensor& tensor) {
  require<UnsupportedError>(std::ssize(tensor.shape()) <= max_stored_rank,
                            "\"{}\" has {} axes, and NumPy allows {}", name, tensor.shape().size(),
                            max_stored_rank);
  std::string sizes;
  for (const int64_t size : tensor.shape()) sizes += fmt::format("{},", size);
  std::string text = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({})}}",
                                 code_of(name, tensor.dtype()), sizes);

  // The format asks for a final newline, and for elements that begin at a multiple of 64.
  constexpr int64_t preamble = 10;
  const int64_t length = round_up(preamble + std::ssize(text) + 1, 64) - preamble;
  text.resize(length - 1, ' ');
  const std::string version_and_length = {1, 0, static_cast<char>(length & 0xff),
                                          static_cast<char>(length >> 8)};
  return fmt::format("{}{}{}\n", signature, version_and_length, text);
}

StoredArrays open_npy(const std::shared_ptr<const InputFile>& file) {
  const NpyHeader header = parse_npy_header(file->head(max_npy_header_bytes), file->size());
  std::string name = file_name_of(file->path());
  name = name.substr(0, name.rfind('.'));
  const auto open = [file, start = header.size] { return reader_of(file, start); };
  return {
      {name, std::make_shared<StoredArray>(origin_of(name, file->path()), header.format, open)}};
}

void write_npy(const std::string& path, const Tensors& tensors) {
  require<InputError>(tensors.size() == 1,
                      "cannot write \"{}\": an npy file holds one array, but there are {}\n"
                      "  hint: save them as .npz or .safetensors.",
                      path, tensors.size());
  const auto& [name, tensor] = *tensors.begin();
  AtomicFile file(path);
  file.append(npy_header(name, tensor));
  file.append(bytes_of(tensor));
  file.commit();
}

}  // namespace taut
