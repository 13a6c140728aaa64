// utf8proc has a function for whole strings, but it forgets where each character came from, and it
// sorts a run of marks in quadratic time. So only its tables are used here.

#include "text/normal_forms.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <optional>

#include "base/errors.hpp"
#include "text/unicode.hpp"

namespace taut::text {
namespace {

struct Character {
  utf8proc_int32_t code;
  uint32_t origin;
  /// The canonical combining class, which is 0 for a starter.
  int order;
};
using Characters = std::vector<Character>;

void append_decomposed(char32_t code, uint32_t origin, bool is_compatible, Characters& out) {
  utf8proc_int32_t parts[32];
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (is_compatible ? UTF8PROC_COMPAT : 0));
  const auto count = utf8proc_decompose_char(code, parts, std::ssize(parts), options, nullptr);
  ensure(0 < count && count <= std::ssize(parts), "a character has {} parts", count);
  for (int i = 0; i < count; ++i)
    out.push_back({parts[i], origin, utf8proc_get_property(parts[i])->combining_class});
}

void sort_marks(Characters& text) {
  for (auto first = text.begin(); first != text.end();) {
    const auto last = std::find_if(first, text.end(), [](Character c) { return c.order == 0; });
    if (last - first > 1)
      std::stable_sort(first, last, [](Character a, Character b) { return a.order < b.order; });
    first = last == text.end() ? last : last + 1;
  }
}

std::optional<utf8proc_int32_t> composite(utf8proc_int32_t starter, utf8proc_int32_t next) {
  // Some releases of utf8proc take this vowel of Hangul for an empty final consonant.
  if (next == 0x11A7) return std::nullopt;
  utf8proc_int32_t pair[] = {starter, next};
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  return utf8proc_normalize_utf32(pair, 2, options) == 1 ? std::optional(pair[0]) : std::nullopt;
}

void compose(Characters& text) {
  size_t kept = 0;
  Character* starter = nullptr;
  for (const Character next : text) {
    if (starter && (starter == &text[kept - 1] || text[kept - 1].order < next.order)) {
      if (const auto both = composite(starter->code, next.code)) {
        starter->code = *both;
        continue;
      }
    }
    if (next.order == 0) starter = &text[kept];
    text[kept++] = next;
  }
  text.resize(kept);
}

}  // namespace

void append_normal_form(Piece text, NormalForm form, PieceBuffer& out) {
  using enum NormalForm;
  const auto is_ascii = [&](size_t at) {
    return at >= text.size() || (text.bytes[at] & 0x80) == 0;
  };
  Characters run;
  for (size_t at = 0; at < text.size();) {
    // Nothing joins an ASCII character to what precedes it, so the runs between them stand alone.
    size_t begin = at;
    while (at < text.size() && is_ascii(at) && is_ascii(at + 1)) ++at;
    out.append(text.slice(begin, at));

    run.clear();
    for (begin = at; at < text.size() && (at == begin || !is_ascii(at));) {
      const uint32_t origin = text.origins[at];
      append_decomposed(read_character(text.bytes, at), origin, form == nfkc || form == nfkd, run);
    }
    sort_marks(run);
    if (form == nfc || form == nfkc) compose(run);
    for (const Character& character : run) out.append(utf8_of(character.code), character.origin);
  }
}

}  // namespace taut::text
