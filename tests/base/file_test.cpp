#include "base/file.hpp"

#include <gtest/gtest.h>
#include <sys/stat.h>

#include "base/atomic_file.hpp"
#include "base/mapped_file.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "taut/data.hpp"

namespace taut {
namespace {

using Names = std::vector<std::string>;

TEST(File, SaysWhyItCannotOpen) {
  const TempFolder folder;
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_ERROR(Error, File::open(folder / "absent"), "absent\": No such file");
  EXPECT_ERROR(Error, File::open(folder.path()), folder.path(), "a folder");
  EXPECT_ERROR(Error, File::open(folder / "pipe"), "not a regular file");
}

TEST(File, ATemporaryOneHasNoNameAndReadsBack) {
  File file = File::temporary();
  file.append("abc");
  file.append("def");
  std::string middle(2, ' ');
  file.read(2, middle);
  EXPECT_EQ(middle, "cd");
  EXPECT_EQ(file.head(100), "abcdef");
  EXPECT_ERROR(Error, file.read(5, middle), "cut short");
  EXPECT_FALSE(std::filesystem::exists(file.path()));
}

TEST(MappedFile, OutlivesTheReplacementOfItsFile) {
  const TempFolder folder;
  const MappedFile mapped(folder.write("a", "old"));
  AtomicFile file(folder / "a");
  file.append("newer");
  file.commit();
  release_pages(mapped.bytes());
  EXPECT_EQ(mapped.bytes(), "old");
  EXPECT_EQ(MappedFile(folder / "a").bytes(), "newer");
  EXPECT_EQ(MappedFile(folder.write("empty", "")).bytes(), "");
}

TEST(AtomicFile, ChangesNothingUnlessCommitted) {
  const TempFolder folder;
  {
    AtomicFile file(folder.write("a", "old"));
    file.append("new");
    EXPECT_EQ(read_file(folder / "a"), "old");
  }
  EXPECT_EQ(read_file(folder / "a"), "old");
  EXPECT_EQ(folder.names(), Names{"a"});
}

TEST(AtomicFile, KeepsAPrivateFilePrivate) {
  using std::filesystem::perms;
  const TempFolder folder;
  const std::string path = folder.write("a", "old");
  std::filesystem::permissions(path, perms::owner_read | perms::owner_write);
  AtomicFile(path).commit();
  EXPECT_EQ(std::filesystem::status(path).permissions(), perms::owner_read | perms::owner_write);
}

TEST(AtomicFile, ReplacesALinkAndLeavesItsTarget) {
  const TempFolder folder;
  std::filesystem::create_symlink(folder.write("blob", "old"), folder / "link");
  AtomicFile(folder / "link").commit();
  EXPECT_EQ(read_file(folder / "blob"), "old");
  EXPECT_EQ(read_file(folder / "link"), "");
}

TEST(CheckWritable, FindsABadPathAndLeavesNothingBehind) {
  const TempFolder folder;
  check_writable(folder / "new");
  check_writable(folder.write("old", "kept"));
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_ERROR(Error, check_writable(folder / "no/model.onnx"), "no/model.onnx", "does not exist");
  EXPECT_ERROR(Error, check_writable(folder / "old/model.onnx"), "Not a directory");
  EXPECT_ERROR(Error, check_writable(folder / std::string(300, 'x')), "too long");
  EXPECT_ERROR(Error, check_writable(folder.path()), "a folder");
  EXPECT_ERROR(Error, check_writable(folder / "pipe"), "not a regular file");
  EXPECT_ERROR(Error, check_writable(""), "empty name");
  EXPECT_EQ(folder.names(), (Names{"old", "pipe"}));
  EXPECT_EQ(read_file(folder / "old"), "kept");
}

}  // namespace
}  // namespace taut
