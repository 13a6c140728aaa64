#pragma once

#include <cstdint>

namespace taut {

/// How BatchNormalization and Dropout run.
enum class Mode : uint8_t { as_exported, train, eval };

}  // namespace taut
