#include "formats/zip_archive.hpp"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/errors.hpp"

namespace taut {

ZipArchive::ZipArchive(std::shared_ptr<const InputFile> input)
    : input_(std::move(input)), size_(input_->size()) {
  open(ZIP_RDONLY);
  require<InputError>(zip_ != nullptr, "it is a zip archive that is cut short or damaged");
}

ZipArchive::ZipArchive(const File& output) : output_(&output) {
  open(ZIP_TRUNCATE);
  require<Error>(zip_ != nullptr, "cannot write \"{}\": out of memory", output.path());
}

ZipArchive::~ZipArchive() { zip_discard(zip_); }

bool ZipArchive::close() {
  if (zip_close(zip_) != 0) return false;
  zip_ = nullptr;  // Closing freed it.
  return true;
}

void ZipArchive::rethrow() const {
  if (failure_) std::rethrow_exception(failure_);
}

void ZipArchive::open(int flags) {
  const auto callback = [](void* state, void* data, zip_uint64_t size, zip_source_cmd_t question) {
    ZipArchive& archive = *static_cast<ZipArchive*>(state);
    return archive.guarded([&] { return archive.answer(data, size, question); });
  };
  zip_source_t* source = zip_source_function_create(callback, this, nullptr);
  zip_ = zip_open_from_source(source, flags, nullptr);
  if (zip_) return;
  zip_source_free(source);
  rethrow();
}

zip_int64_t ZipArchive::answer(void* data, zip_uint64_t size, zip_source_cmd_t question) {
  switch (question) {
    case ZIP_SOURCE_SUPPORTS:
      return output_ ? ZIP_SOURCE_SUPPORTS_WRITABLE : ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_OPEN:
    case ZIP_SOURCE_BEGIN_WRITE: return position_ = 0;
    case ZIP_SOURCE_READ: {
      const auto count = static_cast<int64_t>(std::min<zip_uint64_t>(size, size_ - position_));
      if (count > 0) input_->read(position_, std::span(static_cast<char*>(data), count));
      position_ += count;
      return count;
    }
    case ZIP_SOURCE_WRITE:
      output_->write(position_, {static_cast<const char*>(data), size});
      position_ += static_cast<int64_t>(size);
      size_ = std::max(size_, position_);
      return static_cast<zip_int64_t>(size);
    case ZIP_SOURCE_SEEK:
    case ZIP_SOURCE_SEEK_WRITE: {
      const int64_t place = zip_source_seek_compute_offset(position_, size_, data, size, nullptr);
      if (place < 0) return -1;
      position_ = place;
      return 0;
    }
    case ZIP_SOURCE_TELL:
    case ZIP_SOURCE_TELL_WRITE: return position_;
    case ZIP_SOURCE_STAT: {
      zip_stat_t& status = *static_cast<zip_stat_t*>(data);
      status.size = size_;
      status.valid |= ZIP_STAT_SIZE;
      return sizeof status;
    }
    case ZIP_SOURCE_ERROR: {
      // Any other failure is an exception, which `rethrow` reports.
      const zip_error_t error = {ZIP_ER_SEEK, EINVAL, nullptr};
      return zip_error_to_data(&error, data, size);
    }
    default: return 0;
  }
}

}  // namespace taut
