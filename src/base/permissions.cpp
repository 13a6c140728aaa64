#include "base/permissions.hpp"

#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <tuple>

namespace taut {
namespace {

constexpr const char* access_list_key = "system.posix_acl_access";

}  // namespace

std::optional<Permissions> Permissions::of(const std::string& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) return std::nullopt;
  const auto read_list = [&](std::string& list) {
    list.resize(
        std::max<ssize_t>(::getxattr(path.c_str(), access_list_key, list.data(), list.size()), 0));
  };
  // The first call only finds the size.
  std::string list;
  read_list(list), read_list(list);
  return Permissions{status.st_mode & ACCESSPERMS, status.st_uid, status.st_gid, list};
}

void Permissions::apply_to(const File& file) const {
  const int descriptor = file.descriptor();
  const bool has_group = ::fchown(descriptor, static_cast<uid_t>(-1), group) == 0;
  // Where a file system has no permissions these calls fail, and there is nothing to keep.
  if (access_list.empty()) {
    ::fremovexattr(descriptor, access_list_key);  // The folder may have passed one on.
  } else {
    ::fsetxattr(descriptor, access_list_key, access_list.data(), access_list.size(), 0);
  }
  // Another group gets no more than everybody had.
  ::fchmod(descriptor, has_group ? mode : mode & (S_IRWXU | S_IRWXO | (mode & S_IRWXO) << 3));
  // Only root may give a file away.
  std::ignore = ::fchown(descriptor, owner, static_cast<gid_t>(-1));
}

}  // namespace taut
