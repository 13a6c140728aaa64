#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace taut::text {

/// A view of text on its way through the tokenizer. It is always valid UTF-8.
struct Piece {
  std::string_view bytes;
  /// For each byte, the position in the caller's text that it comes from.
  const uint32_t* origins = nullptr;

  size_t size() const { return bytes.size(); }
  Piece slice(size_t begin, size_t end) const {
    return {bytes.substr(begin, end - begin), origins + begin};
  }
};

/// Holds what a step makes of a Piece.
class PieceBuffer {
 public:
  /// The text may grow to `max_bytes`, and past that is an UnsupportedError.
  explicit PieceBuffer(size_t max_bytes = SIZE_MAX) : max_bytes_(max_bytes) {}

  void append(Piece piece);
  /// Appends bytes that all come from one position.
  void append(std::string_view bytes, uint32_t origin);

  Piece piece() const { return {bytes_, origins_.data()}; }

 private:
  void append_bytes(std::string_view bytes);

  size_t max_bytes_;
  std::string bytes_;
  std::vector<uint32_t> origins_;
};

/// A token, and the bytes of the caller's text that it stands for.
struct Token {
  int32_t id = 0;
  uint32_t begin = 0;
  uint32_t end = 0;
};

/// The piece must not be empty.
inline Token token_for(int32_t id, Piece piece) {
  return {id, piece.origins[0], piece.origins[piece.size() - 1] + 1};
}

}  // namespace taut::text
