#pragma once

// People spell the same name, label or number in several ways.

#include <optional>
#include <string>
#include <string_view>

namespace taut {

/// Takes white space off both ends, with the no-break spaces that spreadsheets keep.
std::string_view without_margins(std::string_view text);

/// These two know the letter case of ASCII only.
std::string lower_case(std::string_view text);
bool is_same_word(std::string_view a, std::string_view b);

/// Returns as much of a text as an error should quote.
std::string excerpt(std::string_view text);

/// Reads the numbers of one file, all of which must have the same decimal mark.
class NumberReader {
 public:
  /// Returns nothing unless the whole text is a number that f32 can hold. Throws InputError if its
  /// comma or its point might group thousands.
  std::optional<double> read(std::string_view text, bool allows_decimal_commas);

 private:
  char mark_ = 0;
};

}  // namespace taut
