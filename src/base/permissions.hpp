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

  /// Applies these permissions as far as this user may, and never gives anybody more access.
  void apply_to(const File& file) const;

  mode_t mode = 0;
  uid_t owner = 0;
  gid_t group = 0;
  /// The access control list, as the system encodes it, or "" if there is none.
  std::string access_list;
};

}  // namespace taut
