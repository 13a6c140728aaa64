#pragma once

#include "runtime/program.hpp"

namespace taut {

/// Gives each step that runs a kernel a changed copy of it.
inline void change_kernels(Program& program, const std::function<void(Kernel&)>& change) {
  for (Block& block : program.blocks) {
    for (Step& step : block.steps) {
      auto* const run = std::get_if<step::Run>(&step);
      if (!run) continue;
      const auto kernel = std::make_shared<Kernel>(*run->kernel);
      change(*kernel);
      run->kernel = kernel;
    }
  }
}

}  // namespace taut
