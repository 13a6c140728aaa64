#pragma once

#include <optional>
#include <set>
#include <string>

#include "backend/backend.hpp"
#include "ir/graph.hpp"
#include "runtime/program.hpp"
#include "taut/experimental.hpp"

namespace taut {

/// What a program keeps in files.
struct Offload {
  /// The names of the offloaded state.
  std::set<std::string> state;
  /// Whatever else would take the arena's live bytes above this goes there too.
  int64_t live_bytes = 0;
};

/// Lowers a graph, outlines it, plans its memory, proves the plan right and fixes every operand's
/// place. It allocates nothing on the device.
Program assemble(Graph graph, Backend& backend, experimental::CompilerOptions options = {},
                 const std::optional<Offload>& offload = {}, int64_t scratch_limit = INT64_MAX);

}  // namespace taut
