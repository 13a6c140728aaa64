#pragma once

#include <zip.h>

#include <cstdint>
#include <exception>
#include <memory>

#include "base/file.hpp"
#include "base/input_file.hpp"

namespace taut {

/// A libzip archive over one of Taut's own files. Given a path, libzip would open the file a second
/// time, and would write through a temporary file of its own.
class ZipArchive {
 public:
  /// Opens an archive for reading. Throws InputError if the list of members is damaged.
  explicit ZipArchive(std::shared_ptr<const InputFile> input);
  /// An empty archive, which `close` writes to `output`.
  explicit ZipArchive(const File& output);
  ZipArchive(const ZipArchive&) = delete;
  ZipArchive& operator=(const ZipArchive&) = delete;
  ~ZipArchive();

  zip_t* get() const { return zip_; }
  /// Returns whether it succeeded.
  bool close();

  /// Runs the work of one of libzip's callbacks, through which no exception may pass.
  template <class Work>
  zip_int64_t guarded(const Work& work) noexcept {
    try {
      return work();
    } catch (...) {
      failure_ = std::current_exception();
      return -1;
    }
  }
  /// Rethrows the exception that `guarded` caught, if any. Call it after a libzip call has failed.
  void rethrow() const;

 private:
  void open(int flags);
  zip_int64_t answer(void* data, zip_uint64_t size, zip_source_cmd_t question);

  std::shared_ptr<const InputFile> input_;
  const File* output_ = nullptr;
  int64_t position_ = 0, size_ = 0;
  std::exception_ptr failure_;
  zip_t* zip_ = nullptr;
};

}  // namespace taut
