#include "data/rows/lines.hpp"

#include <algorithm>
#include <locale>

#include "base/errors.hpp"
#include "data/rows/row.hpp"

namespace taut {
namespace {

constexpr int64_t buffer_bytes = 64 << 10;
constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

/// UTF-16 and binary files are full of zeros, which are valid UTF-8 but no part of a text.
bool is_utf8_text(const std::string& line) {
  static const auto& utf8 =
      std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic());
  const auto* bytes = reinterpret_cast<const char8_t*>(line.data());
  std::mbstate_t state{};
  return line.find('\0') == line.npos &&
         utf8.length(state, bytes, bytes + line.size(), line.size()) == std::ssize(line);
}

}  // namespace

bool Lines::has_more() {
  if (at_ < buffer_.size()) return true;
  buffer_.resize(std::min(buffer_bytes, size_ - offset_));
  file_.read(offset_, buffer_);
  offset_ += std::ssize(buffer_);
  at_ = 0;
  return !buffer_.empty();
}

bool Lines::next(std::string& line) {
  line.clear();
  if (!has_more()) return false;
  char ending = 0;
  while (ending == 0 && has_more()) {
    const auto first = buffer_.begin() + static_cast<int64_t>(at_);
    const auto end =
        std::find_if(first, buffer_.end(), [](char x) { return x == '\n' || x == '\r'; });
    line.append(first, end);
    at_ = end - buffer_.begin();
    if (end != buffer_.end()) ending = buffer_[at_++];
    require<InputError>(line.size() <= max_row_bytes, "it is longer than the limit of {} bytes",
                        max_row_bytes);
  }
  if (ending == '\r' && has_more() && buffer_[at_] == '\n') ++at_;
  ++count_;
  // Files that were joined end to end have a mark at the start of each part.
  if (line.starts_with(byte_order_mark)) line.erase(0, byte_order_mark.size());
  require<InputError>(is_utf8_text(line),
                      "it is not text in UTF-8\n  hint: save the file with that encoding, which a "
                      "spreadsheet calls \"CSV UTF-8\".");
  return true;
}

}  // namespace taut
