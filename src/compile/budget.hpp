#pragma once

#include "compile/pass_list.hpp"

namespace taut {

/// Returns the program that has no savings other than the marked ones.
Program plain_program(const Compilation& compilation, Backend& backend);

/// Returns the fastest program found within `budget` bytes, or else the smallest one, which may be
/// `plain`.
///
/// The smallest is chosen among programs that do not depend on the budget, all of which are tried
/// before any budget is refused. So its size is a budget that works.
Program fit_to_budget(const Compilation& compilation, Program plain, int64_t budget,
                      bool may_offload, Backend& backend);

/// Returns about how many slices the search may cut so many bytes of weights into.
int64_t most_weight_slices(int64_t bytes, bool may_offload);

}  // namespace taut
