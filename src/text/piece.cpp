#include "text/piece.hpp"

#include "base/errors.hpp"

namespace taut::text {

void PieceBuffer::append_bytes(std::string_view bytes) {
  require<UnsupportedError>(bytes_.size() + bytes.size() <= max_bytes_,
                            "the tokenizer makes this text grow past its limit of {} bytes",
                            max_bytes_);
  bytes_ += bytes;
}

void PieceBuffer::append(Piece piece) {
  append_bytes(piece.bytes);
  origins_.insert(origins_.end(), piece.origins, piece.origins + piece.size());
}

void PieceBuffer::append(std::string_view bytes, uint32_t origin) {
  append_bytes(bytes);
  for (size_t i = 0; i < bytes.size(); ++i) origins_.push_back(origin);
}

}  // namespace taut::text
