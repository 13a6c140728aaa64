#pragma once

#include <string>

namespace taut {

/// Puts a plan's or a profile's row_share and rows_kept_by in words, or is empty if neither says
/// much.
std::string describe_rows(double share, const std::string& kept_by);

}  // namespace taut
