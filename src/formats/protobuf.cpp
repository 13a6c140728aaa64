#include "formats/protobuf.hpp"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include <bit>
#include <cstring>

#include "base/errors.hpp"
#include "base/pieces.hpp"

namespace taut::protobuf {
namespace {

[[noreturn]] void fail_as_malformed() { fail("it is damaged, or is not an ONNX model"); }

void expect(const Field& field, WireType type) {
  if (field.type != type) fail_as_malformed();
}

Field read_field(protozero::pbf_reader& reader) {
  const char* begin = reader.data().data();
  prepare_to_read(begin);
  reader.next();
  Field field{.number = reader.tag(), .type = static_cast<WireType>(reader.wire_type())};
  switch (field.type) {
    case WireType::varint: field.bits = reader.get_uint64(); break;
    case WireType::fixed64: field.bits = reader.get_fixed64(); break;
    case WireType::fixed32: field.bits = reader.get_fixed32(); break;
    case WireType::bytes: {
      const protozero::data_view view = reader.get_view();
      field.payload = {view.data(), view.size()};
    }
  }
  field.encoded = {begin, reader.data().data()};
  return field;
}

uint64_t read_element(WireType type, const char*& at, const char* end) try {
  if (type == WireType::varint) return protozero::decode_varint(&at, end);
  const int size = type == WireType::fixed32 ? 4 : 8;
  if (end - at < size) fail_as_malformed();
  uint64_t bits = 0;
  std::memcpy(&bits, at, size);
  at += size;
  return bits;
} catch (const protozero::exception&) {
  fail_as_malformed();
}

float float_from(uint64_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits)); }

std::string key_and_length(uint32_t number, uint64_t length) {
  std::string bytes;
  protozero::add_varint_to_buffer(&bytes, number << 3 | static_cast<uint32_t>(WireType::bytes));
  protozero::add_varint_to_buffer(&bytes, length);
  return bytes;
}

}  // namespace

int64_t Field::integer() const {
  expect(*this, WireType::varint);
  return static_cast<int64_t>(bits);
}

float Field::real() const {
  expect(*this, WireType::fixed32);
  return float_from(bits);
}

std::string_view Field::bytes() const {
  expect(*this, WireType::bytes);
  return payload;
}

void Field::read_into(std::string& value, std::string& unknown) const {
  prepare_to_read(bytes().data());
  value = bytes();
  if (value.empty()) unknown += encoded;
}

void Field::for_each(WireType element, const std::function<void(uint64_t)>& visit) const {
  if (type == element) return visit(bits);
  const char* at = bytes().data();
  const char* end = at + payload.size();
  for (int64_t i = 0; at != end; ++i) {
    if (i % 1024 == 0) prepare_to_read(at);
    visit(read_element(element, at, end));
  }
}

void Field::append_to(std::vector<int64_t>& values) const {
  for_each(WireType::varint,
           [&](uint64_t value) { values.push_back(static_cast<int64_t>(value)); });
}

void Field::append_to(std::vector<float>& values) const {
  for_each(WireType::fixed32, [&](uint64_t value) { values.push_back(float_from(value)); });
}

std::vector<Field> fields_of(std::string_view message) try {
  std::vector<Field> fields;
  for (protozero::pbf_reader reader(message.data(), message.size()); reader;) {
    fields.push_back(read_field(reader));
  }
  return fields;
} catch (const protozero::end_of_buffer_exception&) {
  fail("it ends in the middle of a field, so it is cut short or is not an ONNX model");
} catch (const protozero::exception&) {
  fail_as_malformed();
}

void Rope::copy(std::string_view bytes) {
  if (pieces_.empty() || !pieces_.back().borrowed.empty()) pieces_.emplace_back();
  prepare_to_read(bytes.data());
  pieces_.back().owned += bytes;
  size_ += std::ssize(bytes);
}

void Rope::borrow(std::string_view bytes) {
  // Each piece costs a system call to write, which is more than a small copy does.
  if (bytes.size() < 1024) return copy(bytes);
  pieces_.push_back({.borrowed = bytes});
  size_ += std::ssize(bytes);
}

void Rope::append(const Rope& other) {
  for (const Piece& piece : other.pieces_) {
    copy(piece.owned);
    borrow(piece.borrowed);
  }
}

std::vector<std::string_view> Rope::pieces() const {
  std::vector<std::string_view> views;
  for (const Piece& piece : pieces_) {
    if (!piece.owned.empty()) views.emplace_back(piece.owned);
    if (!piece.borrowed.empty()) views.push_back(piece.borrowed);
  }
  return views;
}

std::string Rope::flatten() const {
  std::string bytes(size_, '\0');
  for (char* out = bytes.data(); const std::string_view piece : pieces())
    copy_in_pieces(piece, out), out += piece.size();
  return bytes;
}

void Message::add(uint32_t number, int64_t value) {
  std::string field;
  protozero::pbf_writer(field).add_int64(number, value);
  copy(field);
}

void Message::add(uint32_t number, float value) {
  std::string field;
  protozero::pbf_writer(field).add_float(number, value);
  copy(field);
}

void Message::add(uint32_t number, std::string_view value) {
  copy(key_and_length(number, value.size()));
  copy(value);
}

void Message::add(uint32_t number, const Rope& value) {
  copy(key_and_length(number, value.size()));
  append(value);
}

}  // namespace taut::protobuf
