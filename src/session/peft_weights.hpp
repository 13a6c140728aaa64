#pragma once

// A session's adapters, to and from PEFT's folder. `names` are all the weights that LoRA trains.

#include <string>
#include <vector>

#include "session/session.hpp"

namespace taut {

/// Throws UnsupportedError if PEFT would compute something else from them.
void write_peft_weights(const Session& session, const std::string& folder,
                        const std::vector<std::string>& names);

/// Makes the session compute what PEFT does with the folder. An adapter of a lower rank is filled
/// up with zeros, another factor goes into B, and an adapter that the folder lacks has no effect.
/// Changes no weight unless all fit. Returns the initializers that it has set.
std::vector<std::string> read_peft_weights(Session& session, const std::string& folder,
                                           const std::vector<std::string>& names);

}  // namespace taut
