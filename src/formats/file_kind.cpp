#include "formats/file_kind.hpp"

#include <algorithm>

namespace taut {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view empty_file = "the file is empty";
constexpr std::string_view git_lfs_pointer =
    "it is a Git LFS pointer, not the file itself\n"
    "hint: run `git lfs pull` in its repository.";

bool is_text(unsigned char c) { return c >= ' ' || c == '\t' || c == '\n' || c == '\r'; }

}  // namespace

FileKind kind_of(std::string_view bytes) {
  const std::string_view head = bytes.substr(0, file_kind_bytes);
  // A file that ends within a signature is better reported as cut short than as foreign.
  const auto has_signature = [&](std::string_view signature) {
    return head.starts_with(signature) || signature.starts_with(head);
  };
  if (head.empty()) return FileKind::empty;
  // This test comes first, since the length at the start can look like any short signature.
  if (head.size() > 8 && head.substr(4, 5) == "\0\0\0\0{"sv) return FileKind::safetensors;
  if (has_signature("\x93NUMPY")) return FileKind::npy;
  if (has_signature("PK\3\4") || has_signature("PK\5\6")) {
    return head.find("/data.pkl") == head.npos ? FileKind::zip : FileKind::pytorch_checkpoint;
  }
  if (head.starts_with("\x80\x02\x8a\x0a")) return FileKind::pytorch_checkpoint;  // Before 1.6.
  if (head.starts_with("version https://git-lfs")) return FileKind::git_lfs_pointer;
  return std::all_of(head.begin(), head.end(), is_text) ? FileKind::text : FileKind::other;
}

std::string_view why_not_a_model(FileKind kind) {
  switch (kind) {
    case FileKind::empty: return empty_file;
    case FileKind::git_lfs_pointer: return git_lfs_pointer;
    case FileKind::pytorch_checkpoint:
      return "it is a PyTorch checkpoint, not an ONNX model\n"
             "hint: load it in PyTorch and export it with torch.onnx.export.";
    case FileKind::npy: return "it is a NumPy array, not an ONNX model";
    case FileKind::zip: return "it is a zip archive, such as an npz file, not an ONNX model";
    case FileKind::safetensors:
      return "it is a safetensors file, which has weights but no graph; an ONNX model is needed\n"
             "hint: for a model of the Llama family, open its whole folder.";
    case FileKind::text: return "it is a text file, not an ONNX model";
    default: return "";
  }
}

std::string_view why_not_arrays(FileKind kind) {
  switch (kind) {
    case FileKind::empty: return empty_file;
    case FileKind::git_lfs_pointer: return git_lfs_pointer;
    case FileKind::pytorch_checkpoint:
      return "it is a PyTorch checkpoint, but an npy, npz or safetensors file is needed\n"
             "hint: load it in PyTorch and save its tensors with safetensors.torch.save_file.";
    case FileKind::text:
      return "it is text, such as CSV, but an npy, npz or safetensors file is needed\n"
             "hint: read it with numpy.loadtxt, and save one array for each input with "
             "numpy.savez.";
    case FileKind::other: return "it is not an npy, npz or safetensors file, or is cut short";
    default: return "";
  }
}

}  // namespace taut
