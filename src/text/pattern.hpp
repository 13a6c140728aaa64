#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

#include "text/setting.hpp"

namespace taut::text {

using MatchVisitor = std::function<void(size_t begin, size_t end)>;

/// Visits the matches in a text from left to right. They do not overlap. Safe on many threads.
using Pattern = std::function<void(std::string_view text, const MatchVisitor& visit)>;

/// Matches the text itself, and nothing if that is empty.
Pattern literal_pattern(std::string wanted);
/// Matches each single character for which the function holds.
Pattern character_pattern(bool (*is_wanted)(char32_t));
/// Takes an expression in Oniguruma's dialect, which is that of tokenizer.json.
Pattern regex_pattern(std::string_view expression);
/// Reads {"String": ...} or {"Regex": ...}.
Pattern read_pattern(const Setting& setting);

}  // namespace taut::text
