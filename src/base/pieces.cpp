#include "base/pieces.hpp"

#include <algorithm>
#include <utility>

#include "base/elements.hpp"
#include "base/file.hpp"
#include "base/mapped_file.hpp"

namespace taut {
namespace {

constexpr int64_t piece_bytes = 1 << 20, least_worth_a_file = 64 << 10;

Tensor copy_of_rows(const Tensor& x, int64_t first, int64_t count) {
  Shape shape = x.shape();
  const int64_t row_bytes = x.byte_size() / std::exchange(shape[0], count);
  Tensor rows(x.dtype(), shape);
  read_in_pieces(bytes_of(x).substr(first * row_bytes, count * row_bytes),
                 [out = static_cast<char*>(rows.mutable_data())](
                     std::string_view piece, int64_t at) { piece.copy(out + at, piece.size()); });
  return rows;
}

}  // namespace

Tensor map_in_pieces(const Tensor& x, DType dtype, const std::optional<std::string>& folder,
                     const std::function<Tensor(Tensor, int64_t)>& change) {
  if (x.byte_size() < least_worth_a_file) return change(x, 0);
  const int64_t rows = x.shape()[0], step = ceil_div(piece_bytes, x.byte_size() / rows);
  std::optional<File> file = folder ? std::optional(File::temporary(*folder)) : std::nullopt;
  Tensor result = file ? Tensor() : Tensor(dtype, x.shape());
  auto* out = static_cast<char*>(result.mutable_data());
  for (int64_t first = 0; first < rows; first += step) {
    const Tensor piece = change(copy_of_rows(x, first, std::min(step, rows - first)), first);
    file ? file->append(bytes_of(piece))
         : void(out += bytes_of(piece).copy(out, piece.byte_size()));
  }
  if (!file) return result;
  const auto mapped = std::make_shared<const MappedFile>(*file);
  return Tensor::borrow(dtype, x.shape(), mapped->bytes().data(), mapped);
}

Tensor cast_in_pieces(const Tensor& x, DType dtype, const std::optional<std::string>& folder) {
  const auto change = [&](const Tensor& some, int64_t) { return cast(some, dtype); };
  return map_in_pieces(x.reshaped({x.size()}), dtype, folder, change).reshaped(x.shape());
}

}  // namespace taut
