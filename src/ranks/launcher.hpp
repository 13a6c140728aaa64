#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace taut {

/// What the environment says of a launcher that started several processes.
struct Launch {
  /// How many it started; at least so many, unless `is_exact`.
  int64_t size;
  bool is_exact;
  /// The variable that says so, with its value.
  std::string evidence;
};

/// Returns nothing if this process was started alone, be that by a shell, a batch script or a
/// launcher.
std::optional<Launch> find_launch();

/// Throws UnsupportedError unless MPI has joined as many ranks as were launched. Otherwise each
/// process would train by itself, and all would write the same files.
void require_all_joined(const Launch& launch, int ranks);

}  // namespace taut
