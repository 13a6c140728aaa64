#include "taut/scratch.hpp"

#include <algorithm>
#include <utility>

#include "base/elements.hpp"
#include "base/errors.hpp"
#include "base/mapped_file.hpp"
#include "base/private_copy.hpp"

namespace taut {

/// The file holds the first `filed` bytes, and `tail` the rest.
struct Scratch::Impl {
  void flush() {
    file->write(filed, tail);
    filed += std::ssize(tail);
    tail.clear();
  }

  std::unique_ptr<File> file;
  int64_t filed = 0, longest_tail = 64 << 10;
  std::string tail;
};

Scratch::Scratch() : impl_(std::make_unique<Impl>()) {}
Scratch::Scratch(Scratch&&) noexcept = default;
Scratch& Scratch::operator=(Scratch&&) noexcept = default;
Scratch::~Scratch() = default;

int64_t Scratch::size() const { return impl_->filed + std::ssize(impl_->tail); }

void Scratch::write(int64_t offset, std::string_view bytes) {
  require<InputError>(offset >= 0, "cannot write at the negative offset {}", offset);
  if (bytes.empty()) return;
  auto& [file, filed, longest_tail, tail] = *impl_;
  const int64_t end = offset + std::ssize(bytes);
  if (end - filed > longest_tail) {
    if (!file) file = file_on_disk(std::nullopt);
    file ? impl_->flush() : void(longest_tail = INT64_MAX);
  }
  if (end - filed > longest_tail) filed = end;
  const int64_t in_file = std::clamp<int64_t>(filed - offset, 0, std::ssize(bytes));
  if (in_file > 0) file->write(offset, bytes.substr(0, in_file));
  if (end <= filed) return;
  tail.resize(std::max(std::ssize(tail), end - filed));
  bytes.copy(&tail[offset + in_file - filed], bytes.size(), in_file);
}

void Scratch::append(const Tensor& tensor) { append(bytes_of(tensor)); }

void Scratch::read(int64_t offset, std::span<char> out) const {
  require<InputError>(0 <= offset && std::ssize(out) <= size() - offset,
                      "cannot read {} bytes at offset {} of {}", out.size(), offset, size());
  const int64_t in_file = std::clamp<int64_t>(impl_->filed - offset, 0, std::ssize(out));
  if (in_file > 0) impl_->file->read(offset, out.first(in_file));
  out = out.subspan(in_file);
  if (!out.empty()) impl_->tail.copy(out.data(), out.size(), offset + in_file - impl_->filed);
}

void Scratch::write_integers(int64_t first, std::span<const int64_t> values) {
  write(8 * first, {reinterpret_cast<const char*>(values.data()), values.size_bytes()});
}

Ints Scratch::integers(int64_t first, int64_t count) const {
  Ints values(count);
  read(8 * first, {reinterpret_cast<char*>(values.data()), 8 * values.size()});
  return values;
}

Tensor Scratch::to_tensor(DType dtype, Shape shape) && {
  const TensorType type = {dtype, std::move(shape)};
  require<InputError>(type.byte_size() == size(), "{} bytes do not make a tensor of type {}",
                      size(), type);
  const std::unique_ptr<Impl> own = std::exchange(impl_, std::make_unique<Impl>());
  if (!own->file) {
    Tensor tensor(dtype, type.shape);
    own->tail.copy(static_cast<char*>(tensor.mutable_data()), own->tail.size());
    return tensor;
  }
  own->flush();
  const auto mapped = std::make_shared<const MappedFile>(*own->file);
  return Tensor::borrow(dtype, type.shape, mapped->bytes().data(), mapped);
}

}  // namespace taut
