#include "commands.hpp"
#include "output_paths.hpp"

namespace taut::cli {

void export_command(const ExportFlags& flags) {
  check_outputs(flags);
  export_model(flags.model.open(), flags.output, flags.options);
}

}  // namespace taut::cli
