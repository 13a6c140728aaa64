#include "commands.hpp"
#include "options.hpp"

namespace taut::cli {

void inspect_command(const InspectFlags& flags, const Report& report) {
  const Model model = flags.model.open();
  if (!flags.tensor) return report.inspection(inspect(model));
  report.lineage(
      experimental::lineage(model, *flags.tensor, parse_shapes(flags.shapes, model.inputs())));
}

}  // namespace taut::cli
