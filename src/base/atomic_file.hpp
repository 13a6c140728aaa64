#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/file.hpp"
#include "base/leftovers.hpp"
#include "base/permissions.hpp"

namespace taut {

/// A file that appears at its path whole or not at all. It is written under a temporary name in the
/// same folder, and is deleted unless committed. For a link, written_path says which file is
/// replaced. The constructor removes the temporary files that killed saves left in the folder.
class AtomicFile {
 public:
  /// By default it gets the permissions of the file that it replaces, if there is one.
  explicit AtomicFile(const std::string& path, std::optional<Permissions> permissions = {});

  void append(std::string_view bytes) { temporary_.file().append(bytes); }
  /// A writer that must seek uses this in place of `append`.
  const File& file() { return temporary_.file(); }

  /// Syncs the file and renames it into place. If this throws, the path is as it was.
  void commit();

 private:
  std::string target_;
  TemporaryFile temporary_;
};

}  // namespace taut
