#pragma once

#include <string>
#include <vector>

#include "formats/stored_array.hpp"
#include "session/session.hpp"

namespace taut {

/// Makes the arrays of an adapter file that states no settings fit the session's adapters, so that
/// the model predicts what it did when the file was saved.
///
/// Such a file may lack a pair for a packed weight, which then starts with no effect. It may also
/// have a pair for a frozen module, or one in another shape, which is then added into its weight.
/// Returns the names of those weights, whose new values are among the arrays.
std::vector<std::string> fit_earlier_adapters(const Session& session, StoredArrays& arrays,
                                              const std::string& path);

}  // namespace taut
