#include "formats/npz.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstdio>
#include <deque>
#include <functional>
#include <utility>

#include "base/atomic_file.hpp"
#include "base/elements.hpp"
#include "base/errors.hpp"
#include "base/mapped_file.hpp"
#include "base/pieces.hpp"
#include "formats/limits.hpp"
#include "formats/npy.hpp"
#include "formats/zip_archive.hpp"

namespace taut {
namespace {

using Json = nlohmann::json;

constexpr std::string_view member_suffix = ".npy";

/// libzip allows one thread at a time in an archive and its members.
struct Archive {
  explicit Archive(const std::shared_ptr<const InputFile>& file) : zip(file) {}

  ZipArchive zip;
  std::mutex mutex;
};

/// An open member. Any member can be read in sequence, but only a stored one can seek.
class Member {
 public:
  Member(std::shared_ptr<Archive> archive, const zip_stat_t& entry)
      : archive_(std::move(archive)), size_(static_cast<int64_t>(entry.size)) {
    const std::scoped_lock lock(archive_->mutex);
    file_ = zip_fopen_index(archive_->zip.get(), entry.index, 0);
    if (file_) return;
    archive_->zip.rethrow();
    fail<InputError>("it cannot be opened: {}", zip_strerror(archive_->zip.get()));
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
    archive_->zip.rethrow();
    const bool has_cause = zip_error_code_zip(zip_file_get_error(file_)) != ZIP_ER_OK;
    fail<InputError>("it is damaged: {}",
                     has_cause ? zip_file_strerror(file_) : "its size is not as stated");
  }

  std::shared_ptr<Archive> archive_;
  zip_file_t* file_ = nullptr;
  int64_t size_;
  int64_t position_ = 0;
};

/// Throws unless the checksum is right. If there is a `copy`, it gets the bytes.
void read_through(Member& member, File* copy) {
  std::string chunk;
  for (int64_t offset = 0; offset < member.size(); offset += std::ssize(chunk)) {
    chunk.resize(std::min<int64_t>(member.size() - offset, stream_bytes));
    member.read(offset, chunk);
    if (copy) copy->append(chunk);
  }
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
    const auto copy = is_stored ? nullptr : temporary_file_for(member->size());
    read_through(*member, copy.get());
    return copy ? reader_of(copy, start) : reader_of(member, start);
  };
  return std::make_shared<StoredArray>(origin, header.format, open);
}

Metadata metadata_in(const ZipArchive& zip) {
  const char* comment = zip_get_archive_comment(zip.get(), nullptr, ZIP_FL_ENC_RAW);
  const Json json = Json::parse(comment ? comment : "", nullptr, /*allow_exceptions=*/false);
  const bool is_metadata =
      json.is_object() && std::all_of(json.begin(), json.end(), std::mem_fn(&Json::is_string));
  return is_metadata ? json.get<Metadata>() : Metadata();
}

/// A member to be written. libzip asks for its bytes when the archive is closed.
class NewMember {
 public:
  NewMember(ZipArchive& zip, std::string header, std::string_view data)
      : zip_(zip), header_(std::move(header)), data_(data) {}

  static zip_int64_t answer(void* state, void* out, zip_uint64_t size, zip_source_cmd_t question) {
    NewMember& member = *static_cast<NewMember*>(state);
    if (question == ZIP_SOURCE_READ)
      return member.zip_.guarded([&] { return member.read(static_cast<char*>(out), size); });
    if (question == ZIP_SOURCE_SUPPORTS) return ZIP_SOURCE_SUPPORTS_READABLE;
    if (question != ZIP_SOURCE_STAT) return 0;
    zip_stat_t& entry = *static_cast<zip_stat_t*>(out);
    entry.size = member.header_.size() + member.data_.size();
    entry.valid |= ZIP_STAT_SIZE;
    return sizeof entry;
  }

 private:
  int64_t read(char* out, size_t size) {
    if (unread_.empty()) {
      // libzip asks for a few KiB at a time, which is too little to fetch from a mapped file.
      piece_ = std::exchange(header_, {});
      const std::string_view next = data_.substr(0, stream_bytes);
      read_in_pieces(next, [&](std::string_view part, int64_t) { piece_ += part; });
      data_.remove_prefix(next.size());
      if (piece_.empty()) piece_.shrink_to_fit();
      unread_ = piece_;
    }
    const size_t count = unread_.copy(out, size);
    unread_.remove_prefix(count);
    return static_cast<int64_t>(count);
  }

  ZipArchive& zip_;
  std::string header_;
  std::string_view data_;
  std::string piece_;
  std::string_view unread_;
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

ArrayFile open_npz(const std::shared_ptr<const InputFile>& file) {
  const auto archive = std::make_shared<Archive>(file);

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
      arrays[name] = open_member(archive, entry, file->size(), origin_of(name, file->path()));
    } catch (Error& error) {
      add_context(error, fmt::format("array \"{}\":", name));
      throw;
    }
  }
  require<InputError>(count == 0 || !arrays.empty(), "it is a zip archive with no npy file in it");
  return {std::move(arrays), metadata_in(archive->zip)};
}

void write_npz(const std::string& path, const Tensors& tensors, const Metadata& metadata) {
  AtomicFile file(path);
  if (tensors.empty()) {
    // libzip writes no archive without members. Such an archive is only its end record.
    file.append(std::string("PK\5\6") + std::string(18, '\0'));
    return file.commit();
  }

  std::deque<NewMember> members;
  ZipArchive zip(file.file());
  const auto check = [&](bool succeeded) {
    if (succeeded) return;
    zip.rethrow();
    fail<Error>("cannot write \"{}\": {}", path, zip_strerror(zip.get()));
  };
  for (const auto& [name, tensor] : tensors) {
    NewMember& member = members.emplace_back(zip, npy_header(name, tensor), bytes_of(tensor));
    check(add_member(zip.get(), name + std::string(member_suffix), member));
  }
  if (!metadata.empty()) {
    const std::string comment =
        Json(metadata).dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
    require<InputError>(comment.size() <= UINT16_MAX,
                        "cannot write \"{}\": its settings are too long for an npz file\n"
                        "  hint: save it as .safetensors.",
                        path);
    check(zip_set_archive_comment(zip.get(), comment.data(), comment.size()) == 0);
  }
  check(zip.close());
  file.commit();
}

}  // namespace taut
