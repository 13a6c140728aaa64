#pragma once

namespace taut::experimental {

/// A model's Loop may never end. So while one runs whose trip count is above 65,536 or absent,
/// `check` is called about ten times a second, on the thread that started the run. If it throws,
/// the run ends with that exception. There is one for the whole process; null removes it.
void set_interruption_check(void (*check)());

}  // namespace taut::experimental
