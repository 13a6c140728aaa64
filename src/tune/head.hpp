#pragma once

#include "tune/tuning.hpp"

namespace taut {

/// Cuts the model down to what the head reads, and makes the head its only output. Returns the
/// names of the new weights.
std::vector<std::string> add_head(const Tunable& tunable, const LinearHead& head, uint64_t seed);

/// Whether add_head may have given a weight this name.
bool is_head_weight(const std::string& name);

}  // namespace taut
