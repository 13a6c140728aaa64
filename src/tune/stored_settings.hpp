#pragma once

#include <string>
#include <vector>

#include "tune/tuning.hpp"

namespace taut {

/// The metadata of a file of adapters has their settings under this key.
inline constexpr const char* settings_key = "taut.tuning";

/// Completes the request with what its stored adapters need: their LoRA and their head, where
/// neither it nor the record has one. Returns the other weights that were trained with them.
std::vector<std::string> take_stored_settings(const Tunable& tunable, const Tuning& record,
                                              TuningRequest& request);

/// Returns the one of `names` that stands for a module or a weight in PEFT, or "". Either may have
/// further parts in front, as "bert." is when a model with a head wraps the one that was exported.
std::string match_peft_name(const std::string& stored, const std::vector<std::string>& names);

}  // namespace taut
