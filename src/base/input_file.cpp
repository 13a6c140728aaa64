#include "base/input_file.hpp"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/digest.hpp"
#include "base/errors.hpp"
#include "base/types.hpp"

namespace taut {
namespace {

constexpr int64_t block_bytes = 1 << 20;
// Digests are taken this much faster than data is read, so they are done early in the first epoch.
constexpr int64_t digested_per_byte_read = 16;

}  // namespace

InputFile::InputFile(const std::string& path, Limits limits)
    : InputFile(File::open(path), limits) {}

InputFile::InputFile(File source, Limits limits)
    : InputFile(source, private_copy(source, limits.copied_bytes), limits) {}

InputFile::InputFile(File& source, std::optional<File> copy, Limits limits)
    : is_private_(copy.has_value()),
      file_(std::move(copy ? *copy : source)),
      first_stamp_(file_),
      stamp_(first_stamp_),
      is_trusted_(ceil_div(size(), block_bytes), true) {
  if (is_private_) return;
  // A write through a mapping, such as a numpy.memmap, moves the stamp only if its page was clean.
  ::fdatasync(file_.descriptor());
  take_digests(limits.bytes_digested_at_once);
}

void InputFile::read(int64_t offset, std::span<char> out) const {
  if (out.empty()) return;
  require<InputError>(std::ssize(out) <= size() - offset, "\"{}\" is cut short", path());
  if (is_private_) return file_.read(offset, out);

  const std::scoped_lock lock(mutex_);
  take_digests(digested_per_byte_read * std::ssize(out));
  const auto first = is_trusted_.begin() + offset / block_bytes;
  const auto end = is_trusted_.begin() + ceil_div(offset + std::ssize(out), block_bytes);
  // A writer moves the stamp before it changes a byte, so the stamp is looked at after the read.
  if (std::find(first, end, false) == end && try_read(offset, out) && !notice_change()) return;
  read_verified(offset, out);
}

std::string InputFile::head(int64_t count) const {
  std::string bytes(std::min(count, size()), '\0');
  read(0, bytes);
  return bytes;
}

bool InputFile::notice_change() const {
  const FileStamp now(file_);
  if (std::exchange(stamp_, now) == now) return false;
  is_trusted_.assign(is_trusted_.size(), false);
  return true;
}

bool InputFile::is_unwritten() const {
  notice_change();
  return stamp_.size == size() && stamp_.written_at == first_stamp_.written_at;
}

bool InputFile::try_read(int64_t offset, std::span<char> out) const try {
  file_.read(offset, out);
  return true;
} catch (const Error&) {
  if (is_unwritten()) throw;
  return false;
}

std::string InputFile::read_block(int64_t block) const {
  std::string bytes(std::min(block_bytes, size() - block * block_bytes), '\0');
  if (!try_read(block * block_bytes, bytes)) bytes.clear();
  return bytes;
}

void InputFile::take_digests(int64_t bytes) const {
  bytes_to_digest_ = std::min(size(), bytes_to_digest_ + bytes);
  while (digested_blocks() * block_bytes < bytes_to_digest_ && is_unwritten()) {
    const std::string block = read_block(digested_blocks());
    if (is_unwritten()) digests_.append_integer(Digest().add(block).value());
  }
}

void InputFile::read_verified(int64_t offset, std::span<char> out) const {
  for (int64_t block = offset / block_bytes, skipped = offset % block_bytes; !out.empty();
       ++block, skipped = 0) {
    const std::string bytes = read_block(block);
    const bool is_same = block < digested_blocks()
                             ? Digest().add(bytes).value() == digests_.integers(block, 1)[0]
                             : is_unwritten();
    require<InputError>(is_same && !bytes.empty(),
                        "\"{}\" was {} while it was in use\n"
                        "  hint: write new data under another name, and rename it into place.",
                        path(), bytes.empty() ? "cut short" : "changed");
    is_trusted_[block] = true;
    out = out.subspan(bytes.copy(out.data(), out.size(), skipped));
  }
}

}  // namespace taut
