#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "base/mapped_file.hpp"

namespace taut {

/// A quick, non-cryptographic hash of bytes. Its value is stable only within one build.
class Digest {
 public:
  Digest& add(std::string_view bytes) {
    read_in_pieces(bytes, [&](std::string_view piece, int64_t) {
      value_ = value_ * 31 + std::hash<std::string_view>()(piece);
    });
    return *this;
  }
  int64_t value() const { return static_cast<int64_t>(value_); }

 private:
  uint64_t value_ = 0;
};

}  // namespace taut
