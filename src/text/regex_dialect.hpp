#pragma once

#include <string>
#include <string_view>

namespace taut::text {

/// Respells a regular expression of Oniguruma's so that it means the same to PCRE2. The few
/// constructs that PCRE2 would silently read in another way are refused by name.
///
/// `is_script` says whether the name in a \p{...} is that of a script.
std::string to_pcre2(std::string_view expression, bool (*is_script)(std::string_view));

}  // namespace taut::text
