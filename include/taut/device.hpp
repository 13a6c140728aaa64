#pragma once

#include <cstdint>

#include "taut/table.hpp"

namespace taut {

/// Where a job runs. `cuda` is experimental, and needs a build with TAUT_WITH_CUDA.
enum class Device : uint8_t { cpu, cuda };

namespace table {

inline Choices choices(Device) { return {"cpu", "cuda"}; }

}  // namespace table
}  // namespace taut
