#include "formats/onnx_tensors.hpp"

#include <algorithm>
#include <charconv>

#include "base/errors.hpp"
#include "base/huge_pages.hpp"
#include "base/paths.hpp"
#include "base/pieces.hpp"
#include "base/types.hpp"
#include "formats/file_kind.hpp"
#include "formats/limits.hpp"
#include "formats/onnx_metadata.hpp"
#include "formats/onnx_schema.hpp"
#include "formats/protobuf.hpp"
#include "taut/scratch.hpp"

namespace taut::onnx {
namespace {

using protobuf::Field;
using protobuf::fields_of;
using protobuf::WireType;

/// The field that holds elements of `dtype` when they are not raw, and how it encodes each.
std::pair<uint32_t, WireType> typed_field_for(DType dtype) {
  switch (dtype) {
    case DType::f32: return {TensorField::float_data, WireType::fixed32};
    case DType::f64: return {TensorField::double_data, WireType::fixed64};
    case DType::i64: return {TensorField::int64_data, WireType::varint};
    case DType::u32:
    case DType::u64: return {TensorField::uint64_data, WireType::varint};
    default: return {TensorField::int32_data, WireType::varint};
  }
}

/// Returns the elements if they are many and are stored just as raw data would be.
std::optional<std::string_view> as_raw(const TensorType& type, const std::vector<Field>& fields) {
  const auto [number, wire_type] = typed_field_for(type.dtype);
  const bool is_raw = wire_type != WireType::varint && fields.size() == 1 &&
                      fields[0].number == number && type.byte_size() > stream_bytes &&
                      std::ssize(fields[0].payload) == type.byte_size();
  return is_raw ? std::optional(fields[0].payload) : std::nullopt;
}

Tensor decode_typed(const TensorType& type, const std::vector<Field>& fields) {
  const auto for_each_element = [&](const std::function<void(uint64_t)>& visit) {
    const auto [number, wire_type] = typed_field_for(type.dtype);
    for (const Field& field : fields) {
      if (field.number == number) field.for_each(wire_type, visit);
    }
  };

  // The elements are counted first, so that a false shape allocates nothing.
  int64_t count = 0;
  for_each_element([&](uint64_t) { ++count; });
  require(count == type.size(), "its type {} needs {} elements, but it has {}", type, type.size(),
          count);

  // For every type, f16 included, an element is the low bytes of the stored value.
  Scratch elements;
  std::string piece;
  const int64_t width = size_of(type.dtype);
  for_each_element([&](uint64_t bits) {
    piece.append(reinterpret_cast<const char*>(&bits), width);
    if (std::ssize(piece) == stream_bytes) elements.append(piece), piece.clear();
  });
  elements.append(piece);
  return std::move(elements).to_tensor(type.dtype, type.shape);
}

int64_t parse_size(const Property& property) {
  const char* end = property.value.data() + property.value.size();
  int64_t size = -1;
  const char* stop = std::from_chars(property.value.data(), end, size).ptr;
  require(stop == end && size >= 0, "the {} of its external data, \"{}\", is not a size",
          property.key, property.value);
  return size;
}

bool stays_in_folder(const std::string& location) {
  return !location.starts_with('/') && location.find('\0') == location.npos &&
         fmt::format("/{}/", location).find("/../") == location.npos;
}

/// Looks for the data beside the model's path, or else beside the file that the path links to.
std::string find_data(const std::string& model_path, const std::string& location) {
  const std::string near = beside(model_path, location);
  const std::string far = beside(link_target(model_path), location);
  return !exists(near) && exists(far) ? far : near;
}

}  // namespace

struct TensorDecoder::Parts {
  int32_t type_code = 0;
  Shape shape;
  std::optional<std::string_view> raw;
  std::vector<Field> typed;
  bool is_external = false;
  std::vector<Property> external;
};

Initializer TensorDecoder::decode(std::string_view message) {
  Initializer tensor;
  Parts parts;
  for (const Field& field : fields_of(message)) {
    switch (field.number) {
      case TensorField::name: field.read_into(tensor.name, tensor.unknown); break;
      case TensorField::dims: field.append_to(parts.shape); break;
      case TensorField::data_type: parts.type_code = static_cast<int32_t>(field.integer()); break;
      case TensorField::raw_data: parts.raw = field.bytes(); break;
      case TensorField::float_data:
      case TensorField::int32_data:
      case TensorField::string_data:
      case TensorField::int64_data:
      case TensorField::double_data:
      case TensorField::uint64_data: parts.typed.push_back(field); break;
      case TensorField::external_data:
        parts.external.push_back(decode_property(field.bytes()));
        break;
      case TensorField::data_location:
        parts.is_external = field.integer() == TensorField::external;
        break;
      default: tensor.unknown += field.encoded;
    }
  }
  try {
    tensor.content = content_of(parts);
  } catch (const Error& error) {
    fail("tensor \"{}\": {}", tensor.name, error.what());
  }
  return tensor;
}

std::variant<Tensor, ForeignTensor> TensorDecoder::content_of(const Parts& parts) {
  require(std::ssize(parts.shape) <= max_stored_rank, "it has {} axes, and the limit is {}",
          parts.shape.size(), max_stored_rank);
  const int64_t count = element_count(parts.shape);
  const std::optional<DType> dtype = dtype_from_code(parts.type_code);

  std::optional<Bytes> raw;
  if (parts.is_external) {
    raw = external_bytes(parts, dtype ? std::optional(count * size_of(*dtype)) : std::nullopt);
  } else if (parts.raw && parts.typed.empty()) {
    raw = {*parts.raw, owner_};
  }

  if (!dtype) {
    ForeignTensor foreign{parts.type_code, parts.shape};
    if (raw) {
      foreign.raw_data =
          Tensor::borrow(DType::u8, {std::ssize(raw->view)}, raw->view.data(), raw->owner);
    } else if (const std::optional<PackedInteger> packed = packed_integer(parts.type_code)) {
      foreign.raw_data =
          decode_typed({DType::u8, {ceil_div(count, 8 / packed->bits)}}, parts.typed);
    } else {
      for (const Field& field : parts.typed) foreign.typed_data += field.encoded;
    }
    return foreign;
  }

  const TensorType type{*dtype, parts.shape};
  if (const auto packed = raw ? std::nullopt : as_raw(type, parts.typed)) raw = {*packed, owner_};
  if (!raw) return decode_typed(type, parts.typed);
  require(std::ssize(raw->view) == type.byte_size(), "its type {} needs {} bytes, but it has {}",
          type, type.byte_size(), raw->view.size());
  Tensor tensor = Tensor::borrow(type.dtype, type.shape, raw->view.data(), raw->owner);
  // Shapes and scalars are read all over the compiler, which would keep the pages around them.
  const auto is_large = [](const auto& file) { return file->bytes().size() > huge_page_bytes; };
  if (type.byte_size() <= 128 && std::ranges::any_of(model_.files, is_large))
    prepare_to_read(tensor.data()), tensor.mutable_data();
  return tensor;
}

TensorDecoder::Bytes TensorDecoder::external_bytes(const Parts& parts,
                                                   std::optional<int64_t> length) {
  std::string location;
  int64_t offset = 0;
  for (const Property& property : parts.external) {
    if (property.key == "location") location = property.value;
    if (property.key == "offset") offset = parse_size(property);
    if (property.key == "length") length = parse_size(property);
  }

  const std::shared_ptr<const MappedFile>& file = data_file(location);
  const int64_t size = std::ssize(file->bytes());
  require(offset <= size && length.value_or(0) <= size - offset,
          "its external data \"{}\" is cut short: the tensor takes {} bytes at offset {}, but the "
          "file has {}",
          file->path(), length.value_or(0), offset, size);
  return {file->bytes().substr(offset, length.value_or(size - offset)), file};
}

const std::shared_ptr<const MappedFile>& TensorDecoder::data_file(const std::string& location) {
  require(!location.empty(), "its external data has no location");
  require(!model_.path.empty(),
          "its data is in the file \"{}\", so the model must be opened by its path", location);
  // Only the text is judged. Links may lead anywhere, as those of a Hugging Face cache do.
  require(stays_in_folder(location), "its external data \"{}\" is outside the model's folder",
          location);
  if (data_files_.contains(location)) return data_files_.at(location);

  const std::string path = find_data(model_.path, location);
  // Each file is copied once, however its name is spelled. No location is absolute, as this key is.
  std::shared_ptr<const MappedFile>& file = data_files_[real_path(path)];
  if (file) return data_files_[location] = file;
  try {
    file = std::make_shared<const MappedFile>(path);
  } catch (const Error& error) {
    if (exists(path)) throw;
    fail("{}\nhint: this file holds the model's external data, and must be kept beside it.",
         error.what());
  }
  prepare_to_read(file->bytes().data());
  require(kind_of(file->bytes()) != FileKind::git_lfs_pointer,
          "its external data is \"{}\", but {}", file->path(),
          why_not_a_model(FileKind::git_lfs_pointer));
  model_.has_external_data = true;
  model_.files.push_back(file);
  return data_files_[location] = file;
}

}  // namespace taut::onnx
