#pragma once

// Protobuf's wire format, without a schema and without copying large fields.

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace taut::protobuf {

enum class WireType : uint8_t { varint = 0, fixed64 = 1, bytes = 2, fixed32 = 5 };

/// One field of a message. Reading it as the wrong type is a ModelError.
struct Field {
  uint32_t number = 0;
  WireType type = WireType::varint;
  /// The value is in `bits` or in `payload`, depending on the wire type.
  uint64_t bits = 0;
  std::string_view payload;
  /// The whole field, with its key.
  std::string_view encoded;

  int64_t integer() const;
  float real() const;
  /// Returns the bytes of a string or of a nested message.
  std::string_view bytes() const;
  /// Reads a string that writers omit when it is empty. One that is present yet empty goes to
  /// `unknown` instead, so that it is written back.
  void read_into(std::string& value, std::string& unknown) const;
  /// Visits the bits of each element of a repeated field, whether it is packed or not.
  void for_each(WireType element, const std::function<void(uint64_t)>& visit) const;
  void append_to(std::vector<int64_t>& values) const;
  void append_to(std::vector<float>& values) const;
};

/// The fields of a message, in order, as views of it. Throws ModelError if it is malformed.
std::vector<Field> fields_of(std::string_view message);

/// Bytes in pieces, the large ones borrowed. A message must state its length before its content;
/// this lets it do so without gathering the content in one buffer.
class Rope {
 public:
  void copy(std::string_view bytes);
  /// `bytes` must outlive the rope.
  void borrow(std::string_view bytes);
  void append(const Rope& other);

  int64_t size() const { return size_; }
  std::vector<std::string_view> pieces() const;
  std::string flatten() const;

 private:
  struct Piece {
    std::string owned;
    /// These bytes follow `owned`.
    std::string_view borrowed;
  };
  std::vector<Piece> pieces_;
  int64_t size_ = 0;
};

/// A message being written.
class Message : public Rope {
 public:
  Message() = default;
  /// Starts with fields that are already encoded. A field added later overrides one of these.
  explicit Message(std::string_view encoded) { copy(encoded); }

  void add(uint32_t number, int64_t value);
  void add(uint32_t number, float value);
  void add(uint32_t number, std::string_view value);
  void add(uint32_t number, const Rope& value);
};

}  // namespace taut::protobuf
