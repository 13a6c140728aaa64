// The format: eight bytes with the length of a JSON header, the header, then the arrays' bytes.

#include "formats/safetensors.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <bit>

#include "base/atomic_file.hpp"
#include "base/elements.hpp"
#include "base/errors.hpp"
#include "base/pieces.hpp"
#include "formats/file_kind.hpp"
#include "formats/limits.hpp"

namespace taut {
namespace {

using Json = nlohmann::json;
using LengthBytes = std::array<char, 8>;

constexpr int64_t header_start = sizeof(LengthBytes);
constexpr std::string_view metadata_key = "__metadata__";

// In the order of DType.
constexpr std::array<std::string_view, 13> type_names = {
    "BOOL", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64", "F16", "BF16", "F32", "F64"};

Ints sizes_in(const Json& entry, const char* key) {
  const auto is_size = [](const Json& value) {
    return value.is_number_unsigned() && value.get<int64_t>() >= 0;
  };
  const auto list = entry.find(key);
  require<InputError>(
      list != entry.end() && list->is_array() && std::all_of(list->begin(), list->end(), is_size),
      "its \"{}\" is not a list of sizes", key);
  return list->get<Ints>();
}

ArrayFormat format_of(const Json& entry) {
  const auto type = entry.find("dtype");
  require<InputError>(type != entry.end() && type->is_string(), "it has no \"dtype\"");
  const auto& name = type->get_ref<const std::string&>();
  const auto* known = std::find(type_names.begin(), type_names.end(), name);

  ArrayFormat format{.shape = sizes_in(entry, "shape")};
  if (known == type_names.end()) {
    format.foreign_type = "elements of type " + name;
  } else {
    format.dtype = static_cast<DType>(known - type_names.begin());
  }
  return format;
}

struct Entry {
  ArrayFormat format;
  /// The offset of its elements in the file.
  int64_t start;
};

Entry read_entry(int64_t file_size, int64_t data_start, const std::string& name,
                 const Json& entry) try {
  const ArrayFormat format = format_of(entry);
  const Ints range = sizes_in(entry, "data_offsets");
  require<InputError>(range.size() == 2 && range[0] <= range[1], "its offsets {} are not a range",
                      to_string(range));
  const int64_t data_size = file_size - data_start;
  require<InputError>(range[1] <= data_size,
                      "the file is cut short: the array ends at byte {} of the data, which has {}",
                      range[1], data_size);
  const int64_t size = range[1] - range[0];
  format.check_fits(size);
  require<InputError>(!format.dtype || TensorType{*format.dtype, format.shape}.byte_size() == size,
                      "its {} bytes are too many for the shape {}", size, to_string(format.shape));
  return {format, data_start + range[0]};
} catch (Error& error) {
  add_context(error, fmt::format("array \"{}\":", name));
  throw;
}

/// The format forbids it, since a small file could then fill any memory.
void require_no_overlap(const Json& header) {
  std::vector<std::pair<Ints, std::string>> ranges;
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name != metadata_key) ranges.emplace_back(sizes_in(entry, "data_offsets"), name);
  }
  std::erase_if(ranges, [](const auto& range) { return range.first[0] == range.first[1]; });
  std::ranges::sort(ranges);
  for (size_t i = 1; i < ranges.size(); ++i) {
    require<InputError>(ranges[i - 1].first[1] <= ranges[i].first[0],
                        "it is damaged: the arrays \"{}\" and \"{}\" overlap", ranges[i - 1].second,
                        ranges[i].second);
  }
}

Metadata metadata_in(const Json& header) {
  Metadata metadata;
  const auto found = header.find(metadata_key);
  if (found == header.end() || !found->is_object()) return metadata;
  for (const auto& [key, value] : found->get_ref<const Json::object_t&>()) {
    if (value.is_string()) metadata[key] = value;
  }
  return metadata;
}

struct Header {
  std::map<std::string, Entry> entries;
  Metadata metadata;
};

Header read_header(int64_t size, const ReadAt& read) {
  LengthBytes length_bytes{};
  read(0, length_bytes);
  const auto length = std::bit_cast<uint64_t>(length_bytes);
  require<InputError>(length <= max_safetensors_header_bytes,
                      "its header has {} bytes, and the limit is {}", length,
                      max_safetensors_header_bytes);
  const int64_t data_start = header_start + static_cast<int64_t>(length);
  require<InputError>(data_start <= size, "it is cut short within its header");

  std::string text(length, '\0');
  read(header_start, text);
  const Json header = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  require<InputError>(header.is_object(), "its header is damaged");

  std::map<std::string, Entry> entries;
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name != metadata_key) entries[name] = read_entry(size, data_start, name, entry);
  }
  require_no_overlap(header);
  return {std::move(entries), metadata_in(header)};
}

}  // namespace

ArrayFile open_safetensors(const std::shared_ptr<const InputFile>& file) {
  const Header header = read_header(file->size(), reader_of(file));
  StoredArrays arrays;
  for (const auto& [name, entry] : header.entries) {
    const auto open = [file, start = entry.start] { return reader_of(file, start); };
    arrays[name] = std::make_shared<StoredArray>(origin_of(name, file->path()), entry.format, open);
  }
  return {std::move(arrays), header.metadata};
}

Tensors map_safetensors(const std::shared_ptr<const MappedFile>& file) try {
  const std::string_view bytes = file->bytes();
  const FileKind kind = kind_of(bytes);
  require(kind != FileKind::git_lfs_pointer && kind != FileKind::empty, "{}", why_not_arrays(kind));
  require(kind == FileKind::safetensors, "it is not a safetensors file");
  const Header header = read_header(std::ssize(bytes), [&](int64_t offset, std::span<char> out) {
    copy_in_pieces(bytes.substr(offset, out.size()), out.data());
  });
  Tensors tensors;
  for (const auto& [name, entry] : header.entries) {
    const auto& [format, start] = entry;
    require<UnsupportedError>(format.dtype.has_value(), "\"{}\" has {}, which is not supported",
                              name, format.foreign_type);
    tensors[name] = Tensor::borrow(*format.dtype, format.shape, bytes.data() + start, file);
  }
  release_pages(bytes);
  return tensors;
} catch (Error& error) {
  add_context(error, fmt::format("cannot read weights from \"{}\"", file->path()));
  throw;
}

void write_safetensors(const std::string& path, const Tensors& tensors, const Metadata& metadata) {
  require<InputError>(!tensors.contains(std::string(metadata_key)),
                      "cannot write \"{}\": the format reserves the name \"{}\"", path,
                      metadata_key);

  // The format allows no gaps, so the widest elements go first to keep every array aligned.
  Json header = Json::object();
  if (!metadata.empty()) header[std::string(metadata_key)] = metadata;
  std::vector<std::string_view> data;
  int64_t offset = 0;
  for (const int64_t width : {8, 4, 2, 1}) {
    for (const auto& [name, tensor] : tensors) {
      if (size_of(tensor.dtype()) != width) continue;
      Json& entry = header[name];
      entry["dtype"] = type_names[static_cast<size_t>(tensor.dtype())];
      entry["shape"] = tensor.shape();
      entry["data_offsets"] = Ints{offset, offset + tensor.byte_size()};
      offset += tensor.byte_size();
      data.push_back(bytes_of(tensor));
    }
  }

  std::string text;
  try {
    text = header.dump();
  } catch (const Json::type_error&) {
    fail<InputError>("cannot write \"{}\": the name of an array is not valid UTF-8", path);
  }
  text.resize(round_up(std::ssize(text), 8), ' ');
  const auto length_bytes = std::bit_cast<LengthBytes>(uint64_t{text.size()});

  AtomicFile file(path);
  file.append({length_bytes.data(), length_bytes.size()});
  file.append(text);
  for (const std::string_view bytes : data) file.append(bytes);
  file.commit();
}

}  // namespace taut
