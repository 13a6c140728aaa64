#include "base/file.hpp"

#include <gtest/gtest.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/atomic_file.hpp"
#include "base/mapped_file.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "taut/data.hpp"

namespace taut {
namespace {

using namespace std::string_literals;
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

TEST(AtomicFile, KeepsWhoHasAccess) {
  // The system's encoding of a list that lets user 1234 read, and the file's own group do nothing.
  const std::string list =
      "\2\0\0\0\1\0\6\0\xff\xff\xff\xff\2\0\4\0\xd2\4\0\0\4\0\0\0\xff\xff\xff\xff"
      "\x10\0\4\0\xff\xff\xff\xff\x20\0\0\0\xff\xff\xff\xff"s;
  const char* const key = "system.posix_acl_access";
  const TempFolder folder;
  const std::string path = folder.write("a", "old");
  if (chown(path.c_str(), 4321, 8765) != 0 ||
      setxattr(path.c_str(), key, list.data(), list.size(), 0) != 0)
    GTEST_SKIP() << "it needs root, and a file system with access control lists";
  AtomicFile(path).commit();

  struct stat status {};
  std::string kept(list.size(), ' ');
  ASSERT_EQ(stat(path.c_str(), &status), 0);
  ASSERT_EQ(getxattr(path.c_str(), key, kept.data(), kept.size()), std::ssize(list));
  EXPECT_EQ(std::tuple(status.st_uid, status.st_gid, kept), std::tuple(4321U, 8765U, list));
}

TEST(AtomicFile, RemovesOnlyTheTemporaryFilesThatNobodyIsWriting) {
  const TempFolder folder;
  AtomicFile first(folder / "first");
  folder.write(".taut-0123456789ab.tmp", "left");
  AtomicFile(folder / "second").commit();
  first.commit();
  EXPECT_EQ(folder.names(), (Names{"first", "second"}));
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
