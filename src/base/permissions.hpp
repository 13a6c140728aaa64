#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "base/file.hpp"

namespace taut {

/// Who may read and write a file.
struct Permissions {
  /// Returns nothing if there is no such file.
  static std::optional<Permissions> of(const std::string& path);

  /// Gives the file as much of them as this user may give, and never opens it to anybody else.
  void apply_to(const File& file) const;

  mode_t mode = 0;
  uid_t owner = 0;
  gid_t group = 0;
  /// The access control list, as the system encodes it, or "" if there is none.
  std::string access_list;
};

}  // namespace taut
