#pragma once

namespace taut::cli {

/// From now on, a signal that asks the process to end makes the library throw an Error instead: at
/// the end of a step, or while it searches for a plan.
void catch_interruptions();

}  // namespace taut::cli
