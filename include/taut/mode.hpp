#pragma once

#include <cstdint>

namespace taut {

/// How BatchNormalization, Dropout and whatever else a module does only while training run.
enum class Mode : uint8_t { as_exported, train, eval };

}  // namespace taut
