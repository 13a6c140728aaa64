#pragma once

namespace taut::cli {

/// From now on, SIGINT and SIGTERM are only noted.
void catch_interruptions();
bool is_interrupted();

}  // namespace taut::cli
