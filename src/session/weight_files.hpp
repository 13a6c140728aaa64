#pragma once

#include <string>

#include "formats/stored_array.hpp"
#include "session/session.hpp"

namespace taut {

// See Trainer::save_weights and load_weights.

/// Throws InputError if the path is that of a file in which the session's model keeps its weights.
void require_source_kept(const Session& session, const std::string& path);

/// Converts the array to the weight's type, in pieces under a budget.
void load_weight(Session& session, const std::string& name, const StoredArray& array);

void write_weight_file(const Session& session, const std::string& path,
                       const std::vector<std::string>& names);

/// Which of the wanted names a file must have. Unless it must be `exact`, what differs is a
/// warning.
enum class Match : uint8_t { any, all_wanted, exact };

/// Changes no weight unless all the names, shapes and checksums are right, and the file was written
/// with the same settings for its adapters and head. Returns the initializers that it has set. For
/// an exact match, the path may be PEFT's folder.
std::vector<std::string> read_weight_file(Session& session, const std::string& path,
                                          const std::vector<std::string>& wanted, Match match);

}  // namespace taut
