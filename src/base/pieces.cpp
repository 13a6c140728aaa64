#include "base/pieces.hpp"

#include <algorithm>
#include <utility>

#include "base/elements.hpp"
#include "base/file.hpp"
#include "base/machine.hpp"
#include "base/mapped_file.hpp"
#include "base/private_copy.hpp"

namespace taut {

void copy_in_pieces(std::string_view bytes, void* out) {
  read_in_pieces(bytes, [&](std::string_view piece, int64_t at) {
    piece.copy(static_cast<char*>(out) + at, piece.size());
  });
}

bool are_same_bytes(std::string_view a, std::string_view b) {
  if (a.size() != b.size() || a.data() == b.data()) return a.size() == b.size();
  if (!is_mapped(a) && !is_mapped(b)) return a == b;
  std::string left, right;
  // The first piece is short, since bytes that differ usually do so early.
  for (size_t at = 0; at < a.size() && left == right; at += left.size()) {
    left.resize(std::min<size_t>(a.size() - at, at == 0 ? 256 : stream_bytes));
    right.resize(left.size());
    copy_in_pieces(a.substr(at, left.size()), left.data());
    copy_in_pieces(b.substr(at, left.size()), right.data());
  }
  return left == right;
}

Tensor map_in_pieces(const Tensor& x, DType dtype, const std::optional<std::string>& folder,
                     const std::function<Tensor(Tensor, int64_t)>& change) {
  constexpr int64_t least_worth_a_file = 64 << 10;
  std::shared_ptr<File> file;
  if (folder && x.byte_size() >= least_worth_a_file) {
    file = lies_in_memory(*folder) ? temporary_file_for(x.size() * size_of(dtype))
                                   : std::make_shared<File>(File::temporary(*folder));
  }
  Tensor result = file ? Tensor() : Tensor(dtype, x.shape());
  auto* out = static_cast<char*>(result.mutable_data());
  read_in_pieces(bytes_of(x), [&](std::string_view bytes, int64_t at) {
    const int64_t width = size_of(x.dtype());
    const Tensor piece =
        change(Tensor::borrow(x.dtype(), {std::ssize(bytes) / width}, bytes.data()), at / width);
    file ? file->append(bytes_of(piece))
         : void(out += bytes_of(piece).copy(out, piece.byte_size()));
  });
  if (!file) return result;
  const auto mapped = std::make_shared<const MappedFile>(*file);
  return Tensor::borrow(dtype, x.shape(), mapped->bytes().data(), mapped);
}

Tensor cast_in_pieces(const Tensor& x, DType dtype, const std::optional<std::string>& folder) {
  return map_in_pieces(x, dtype, folder,
                       [&](const Tensor& some, int64_t) { return cast(some, dtype); });
}

}  // namespace taut
