#include "memory/plan.hpp"

#include "memory/check.hpp"
#include "memory/outline.hpp"

namespace taut::memory {

PlannedModule plan(Module module, const experimental::CompilerOptions& options) {
  if (options.outline) outline(module, options.outline_threshold);
  verify(module);
  Placement placement = place_copies(module, options.copies);
  std::vector<Parts> parts = partition(module, placement);
  Layout layout = plan_memory(module, parts, options.share_buffers);
  check(module, parts, layout);
  return {std::move(module), std::move(placement), std::move(parts), std::move(layout)};
}

}  // namespace taut::memory
