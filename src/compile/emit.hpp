#pragma once

#include <cstdint>
#include <vector>

#include "compile/kernel_table.hpp"
#include "memory/plan.hpp"
#include "runtime/program.hpp"

namespace taut {

/// Writes the blocks and slots of a program whose state is already listed: one block for each part
/// of each graph. Returns where each tensor of the main graph lies.
std::vector<Location> emit_blocks(const memory::PlannedModule& planned, const KernelTable& kernels,
                                  const std::vector<step::TripCounts>& trip_counts,
                                  Program& program);

}  // namespace taut
