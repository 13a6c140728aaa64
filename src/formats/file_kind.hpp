#pragma once

#include <cstdint>
#include <string_view>

namespace taut {

/// The formats of arrays, and what users pass by mistake. ONNX has no signature, so it is `other`.
enum class FileKind : uint8_t {
  npy,
  zip,
  safetensors,
  empty,
  git_lfs_pointer,
  pytorch_checkpoint,
  text,
  other,
};

/// How many of a file's first bytes kind_of looks at.
constexpr int64_t file_kind_bytes = 512;
FileKind kind_of(std::string_view bytes);

/// These explain what such a file is and what is needed instead, or return "" if they cannot.
std::string_view why_not_a_model(FileKind kind);
std::string_view why_not_arrays(FileKind kind);

}  // namespace taut
