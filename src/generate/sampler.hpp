#pragma once

#include <cstdint>
#include <set>
#include <span>

#include "generate/settings.hpp"

namespace taut {

/// Chooses a token, with the settings applied in transformers' order: the penalty on the `earlier`
/// tokens, the temperature, top-k and then top-p. `draw` is uniform from 0 up to 1. It overwrites
/// the logits, and throws InputError unless the largest is finite.
int64_t choose_token(std::span<float> logits, const Sampling& sampling,
                     const std::set<int64_t>& earlier, double draw);

}  // namespace taut
