#include "base/input_file.hpp"

#include <gtest/gtest.h>

#include <chrono>
#include <random>

#include "support/errors.hpp"
#include "support/files.hpp"

namespace taut {
namespace {

namespace fs = std::filesystem;

constexpr int64_t mib = 1 << 20;

class LargeInput : public testing::Test {
 protected:
  void SetUp() override {
    std::ranges::generate(content, [&] { return static_cast<char>(random()); });
    folder.write("data", content);
    if (private_copy(File::open(path), 0)) GTEST_SKIP() << "this file system copies any file";
  }

  /// Each write moves the date, however coarse the file system's clock is.
  void touch() { fs::last_write_time(path, date += std::chrono::seconds(10)); }
  void write(int64_t offset, char byte) {
    std::fstream(path, std::ios::in | std::ios::out | std::ios::binary).seekp(offset).put(byte);
    touch();
  }
  bool reads_as_opened(const InputFile& file, int64_t offset, int64_t count) const {
    std::string bytes(count, '\0');
    file.read(offset, bytes);
    return bytes == content.substr(offset, count);
  }

  std::mt19937 random{0};
  std::string content = std::string(3 * mib + 5, '\0');
  TempFolder folder;
  std::string path = folder / "data";
  fs::file_time_type date = fs::file_time_type::clock::now();
};

TEST_F(LargeInput, AReadThrowsOnlyWhileTheFileIsNotAsItWasOpened) {
  const InputFile file(path, {.copied_bytes = 0});
  const int64_t size = std::ssize(content);
  for (int round = 0; round < 20; ++round) {
    const int64_t count = 1 + random() % (round % 2 ? 2 * mib : 100);
    const int64_t offset = round % 5 ? random() % (size - count) : size - count;
    const int64_t spot = offset + random() % count;
    touch();
    EXPECT_TRUE(reads_as_opened(file, offset, count));
    write(spot, static_cast<char>(~content[spot]));
    // The second time too, when the stamp is no news.
    for (int attempt = 0; attempt < 2; ++attempt)
      EXPECT_ERROR(InputError, reads_as_opened(file, offset, count), path, "changed");
    write(spot, content[spot]);
    EXPECT_TRUE(reads_as_opened(file, offset, count));
  }
  fs::resize_file(path, mib);
  EXPECT_ERROR(InputError, reads_as_opened(file, 2 * mib, 1), path, "cut short");
}

TEST_F(LargeInput, ARewriteUnderTheOldDateIsNoticed) {
  touch();
  const InputFile file(path, {.copied_bytes = 0});
  const FileStamp before(File::open(path));
  const fs::file_time_type old_date = date;
  while (FileStamp(File::open(path)) == before) {
    write(7, static_cast<char>(~content[7]));
    fs::last_write_time(path, old_date);
  }
  EXPECT_ERROR(InputError, reads_as_opened(file, 0, 10), path, "changed");
}

TEST_F(LargeInput, WhatHasNoDigestYetIsNotReadAfterAWrite) {
  const InputFile file(path, {.copied_bytes = 0, .bytes_digested_at_once = mib});
  write(2 * mib, static_cast<char>(~content[2 * mib]));
  EXPECT_TRUE(reads_as_opened(file, 0, mib));
  EXPECT_ERROR(InputError, reads_as_opened(file, 2 * mib, 1), path, "changed");
}

TEST_F(LargeInput, TheFirstReadsCompleteTheDigests) {
  const InputFile file(path, {.copied_bytes = 0, .bytes_digested_at_once = 0});
  EXPECT_TRUE(reads_as_opened(file, 0, mib / 4));
  touch();
  EXPECT_TRUE(reads_as_opened(file, 0, file.size()));
}

TEST_F(LargeInput, AReplacementDoesNoHarmEvenWithoutDigests) {
  const InputFile file(path, {.copied_bytes = 0, .bytes_digested_at_once = 0});
  fs::rename(folder.write("new", "other"), path);
  EXPECT_TRUE(reads_as_opened(file, 3 * mib, 5));
  EXPECT_TRUE(reads_as_opened(file, 0, file.size()));
}

TEST(PrivateCopy, HasEveryByteOfASparseFile) {
  const TempFolder folder;
  const std::string path = folder.write("sparse", "start");
  std::fstream(path, std::ios::in | std::ios::out).seekp(5 * mib) << "middle";
  fs::resize_file(path, 9 * mib);
  const std::optional<File> copy = private_copy(File::open(path));
  ASSERT_TRUE(copy);
  EXPECT_TRUE(copy->head(10 * mib) == read_file(path));
}

TEST(PrivateCopy, IsWholeAfterATouchButNotAfterAWrite) {
  const TempFolder folder;
  const File source = File::open(folder.write("a", "old"));
  const FileStamp stamp(source);
  const ReadAt copy = [](int64_t, std::span<char> out) { std::string("old").copy(out.data(), 3); };
  fs::last_write_time(source.path(), {});
  require_whole_copy(source, stamp, copy);
  folder.write("a", "new");
  fs::last_write_time(source.path(), {});
  EXPECT_ERROR(Error, require_whole_copy(source, stamp, copy), source.path(), "is writing it");
}

}  // namespace
}  // namespace taut
