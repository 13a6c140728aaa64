#pragma once

#include <vector>

#include "memory/copies.hpp"
#include "memory/module.hpp"
#include "memory/parts.hpp"
#include "memory/planner.hpp"

namespace taut::memory {

/// A module with every decision made.
struct PlannedModule {
  Module module;
  Placement placement;
  std::vector<Parts> parts;
  Layout layout;
};

/// Outlines if the options say so, places the copies, cuts the parts, lays out memory and checks
/// it.
PlannedModule plan(Module module, const experimental::CompilerOptions& options);

}  // namespace taut::memory
