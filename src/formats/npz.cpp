#include "formats/npz.hpp"

#include <zip.h>

#include <algorithm>
#include <cstdio>
#include <deque>
#include <utility>

#include "base/atomic_file.hpp"
#include "base/elements.hpp"
#include "base/errors.hpp"
#include "base/mapped_file.hpp"
#include "formats/limits.hpp"
#include "formats/npy.hpp"

namespace taut {
namespace {

constexpr std::string_view member_suffix = ".npy";

using Zip = std::unique_ptr<zip_t, decltype(&zip_discard)>;

/// libzip allows one thread at a time in an archive and its members.
struct Archive {
  explicit Archive(Zip opened) : zip(std::move(opened)) {}

  Zip zip;
  std::mutex mutex;
};

/// An open member. Any member can be read in sequence, but only a stored one can seek.
class Member {
 public:
  Member(std::shared_ptr<Archive> archive, const zip_stat_t& entry)
      : archive_(std::move(archive)), size_(static_cast<int64_t>(entry.size)) {
    const std::scoped_lock lock(archive_->mutex);
    file_ = zip_fopen_index(archive_->zip.get(), entry.index, 0);
    if (!file_) fail<InputError>("it cannot be opened: {}", zip_strerror(archive_->zip.get()));
  }
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;
  ~Member() {
    const std::scoped_lock lock(archive_->mutex);
    zip_fclose(file_);
  }

  int64_t size() const { return size_; }

  void read(int64_t offset, std::span<char> out) {
    const std::scoped_lock lock(archive_->mutex);
    if (offset != position_) check(zip_fseek(file_, offset, SEEK_SET) == 0);
    position_ = offset + std::ssize(out);
    check(zip_fread(file_, out.data(), out.size()) == std::ssize(out));
    // A member that was read in sequence has its checksum compared on reading past its end.
    char extra = 0;
    if (position_ == size_) check(zip_fread(file_, &extra, 1) == 0);
  }

 private:
  void check(bool succeeded) const {
    if (succeeded) return;
    const bool has_cause = zip_error_code_zip(zip_file_get_error(file_)) != ZIP_ER_OK;
    fail<InputError>("it is damaged: {}",
                     has_cause ? zip_file_strerror(file_) : "its size is not as stated");
  }

  std::shared_ptr<Archive> archive_;
  zip_file_t* file_ = nullptr;
  int64_t size_;
  int64_t position_ = 0;
};

std::shared_ptr<const File> unpack(Member& member) {
  const auto file = std::make_shared<File>(File::temporary());
  std::string chunk;
  for (int64_t offset = 0; offset < member.size(); offset += std::ssize(chunk)) {
    chunk.resize(std::min<int64_t>(member.size() - offset, 1 << 20));
    member.read(offset, chunk);
    file->append(chunk);
  }
  return file;
}

std::shared_ptr<const StoredArray> open_member(const std::shared_ptr<Archive>& archive,
                                               const zip_stat_t& entry, int64_t archive_size,
                                               const std::string& origin) {
  const bool is_stored = entry.comp_method == ZIP_CM_STORE;
  const auto size = static_cast<int64_t>(entry.size);
  require<InputError>(size >= 0 && (!is_stored || size <= archive_size),
                      "it is damaged: it claims to be larger than the archive");
  std::string head(std::min(size, max_npy_header_bytes), '\0');
  Member(archive, entry).read(0, head);
  const NpyHeader header = parse_npy_header(head, size);

  const auto open = [archive, entry, is_stored, start = header.size]() -> ReadAt {
    const auto member = std::make_shared<Member>(archive, entry);
    if (!is_stored) return reader_of(unpack(*member), start);
    // The checksum covers the header too, so that is read rather than skipped.
    std::string skipped(start, '\0');
    member->read(0, skipped);
    return [member, start](int64_t at, std::span<char> out) { member->read(start + at, out); };
  };
  return std::make_shared<StoredArray>(origin, header.format, open);
}

/// A member to be written. libzip asks for its bytes when the archive is closed.
class NewMember {
 public:
  NewMember(std::string header, std::string_view data) : header_(std::move(header)), data_(data) {}

  static zip_int64_t answer(void* state, void* out, zip_uint64_t size, zip_source_cmd_t question) {
    NewMember& member = *static_cast<NewMember*>(state);
    if (question == ZIP_SOURCE_READ) return member.read(static_cast<char*>(out), size);
    if (question == ZIP_SOURCE_SUPPORTS) return ZIP_SOURCE_SUPPORTS_READABLE;
    if (question != ZIP_SOURCE_STAT) return 0;
    zip_stat_t& entry = *static_cast<zip_stat_t*>(out);
    entry.size = member.header_.size() + member.data_.size();
    entry.valid |= ZIP_STAT_SIZE;
    return sizeof entry;
  }

 private:
  int64_t read(char* out, size_t size) {
    constexpr size_t piece_bytes = 4 << 20;
    if (!header_.empty()) {
      const size_t count = header_.copy(out, size);
      header_.erase(0, count);
      return static_cast<int64_t>(count);
    }
    const size_t count = data_.copy(out, size, read_);
    read_ += count;
    // Otherwise weights that lie in a file would pile up in memory.
    if (read_ >= piece_bytes || count == 0) {
      release_pages(data_.substr(0, read_));
      data_.remove_prefix(std::exchange(read_, 0));
    }
    return static_cast<int64_t>(count);
  }

  std::string header_;
  std::string_view data_;
  size_t read_ = 0;
};

bool add_member(zip_t* zip, const std::string& name, NewMember& member) {
  zip_source_t* source = zip_source_function(zip, NewMember::answer, &member);
  const zip_int64_t index = zip_file_add(zip, name.c_str(), source, ZIP_FL_ENC_UTF_8);
  if (index < 0) zip_source_free(source);
  // A fixed date, so that equal arrays give equal files.
  constexpr zip_uint16_t first_of_january_1980 = 1 << 5 | 1;
  return index >= 0 && zip_set_file_compression(zip, index, ZIP_CM_STORE, 0) == 0 &&
         zip_file_set_dostime(zip, index, 0, first_of_january_1980, 0) == 0;
}

}  // namespace

StoredArrays open_npz(const File& file) {
  Zip zip(zip_open(file.path().c_str(), ZIP_RDONLY, nullptr), zip_discard);
  require<InputError>(zip != nullptr, "it is a zip archive that is cut short or damaged");
  const auto archive = std::make_shared<Archive>(std::move(zip));

  StoredArrays arrays;
  const zip_int64_t count = zip_get_num_entries(archive->zip.get(), 0);
  for (zip_int64_t index = 0; index < count; ++index) {
    zip_stat_t entry;
    require<InputError>(zip_stat_index(archive->zip.get(), index, 0, &entry) == 0,
                        "its list of members is damaged");
    std::string name = entry.name;
    if (!name.ends_with(member_suffix)) continue;
    name.resize(name.size() - member_suffix.size());
    try {
      arrays[name] = open_member(archive, entry, file.size(), origin_of(name, file.path()));
    } catch (Error& error) {
      add_context(error, fmt::format("array \"{}\":", name));
      throw;
    }
  }
  require<InputError>(count == 0 || !arrays.empty(), "it is a zip archive with no npy file in it");
  return arrays;
}

void write_npz(const std::string& path, const Tensors& tensors) {
  AtomicFile file(path);
  if (tensors.empty()) {
    // libzip writes no archive without members. Such an archive is only its end record.
    file.append(std::string("PK\5\6") + std::string(18, '\0'));
    return file.commit();
  }

  std::deque<NewMember> members;
  Zip zip(zip_open(file.temporary_path().c_str(), ZIP_TRUNCATE, nullptr), zip_discard);
  if (!zip) fail_on_file("write", path);
  const auto check = [&](bool succeeded) {
    if (!succeeded) fail<Error>("cannot write \"{}\": {}", path, zip_strerror(zip.get()));
  };
  for (const auto& [name, tensor] : tensors) {
    NewMember& member = members.emplace_back(npy_header(name, tensor), bytes_of(tensor));
    check(add_member(zip.get(), name + std::string(member_suffix), member));
  }
  check(zip_close(zip.get()) == 0);
  std::ignore = zip.release();  // Closing freed it.
  file.commit();
}

}  // namespace taut
