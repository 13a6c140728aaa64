#include "base/atomic_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "base/errors.hpp"
#include "base/paths.hpp"
#include "taut/data.hpp"

namespace taut {
namespace {

/// Returns the path of the file to replace, in a folder that has been cleared of leftovers.
std::string prepare_target(const std::string& path) {
  require<Error>(!path.empty(), "cannot write a file with an empty name");
  // This also fails for a link that the system forbids following, such as a stranger's in /tmp.
  struct stat old {};
  const bool exists = ::stat(path.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) fail_on_file("write", path);
  // A rename would destroy a device or a pipe rather than write to it.
  require<Error>(!exists || S_ISREG(old.st_mode), "cannot write \"{}\": it is {}", path,
                 S_ISDIR(old.st_mode) ? "a folder, not a file" : "not a regular file");
  std::string target = written_path(path);
  // That is how DVC and git-annex protect a store of files that are named by their content.
  require<Error>(!exists || target == path || (old.st_mode & (S_IWUSR | S_IWGRP | S_IWOTH)) != 0,
                 "cannot write \"{}\": it is a link to the read-only file \"{}\"\n"
                 "  hint: remove the link, or choose another name.",
                 path, target);
  remove_leftovers(target);
  return target;
}

}  // namespace

AtomicFile::AtomicFile(const std::string& path, std::optional<Permissions> permissions)
    : target_(prepare_target(path)),
      // Nobody else may open it before it has its permissions.
      temporary_(target_, unique_suffix(), permissions || Permissions::of(path) ? 0600 : 0666) {
  if (!permissions) permissions = Permissions::of(path);
  if (permissions) permissions->apply_to(file());
}

void AtomicFile::commit() {
  if (::fsync(file().descriptor()) != 0 ||
      std::rename(temporary_.own_path().c_str(), target_.c_str()) != 0) {
    fail_on_file("write", target_);
  }
  // Makes the rename survive a power cut. It cannot be undone, so a failure here is not reported.
  const File folder(::open(beside(target_, ".").c_str(), O_RDONLY | O_CLOEXEC), target_);
  ::fsync(folder.descriptor());
}

void save_bytes(const std::string& path, std::string_view bytes) {
  AtomicFile file(path);
  file.append(bytes);
  file.commit();
}

void check_writable(const std::string& path, bool may_be_folder) {
  std::string file = path;
  if (may_be_folder && path.ends_with('/')) {
    file.erase(file.find_last_not_of('/') + 1);
    require<Error>(is_folder(path) || !exists(file), "cannot write \"{}\": it is not a folder",
                   path);
    if (is_folder(path)) file = path + "model.onnx";
  }
  const AtomicFile trial(file);
}

}  // namespace taut
