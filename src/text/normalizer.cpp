#include "text/normalizer.hpp"

#include "text/byte_spellings.hpp"
#include "text/character_map.hpp"
#include "text/limits.hpp"
#include "text/normal_forms.hpp"
#include "text/pattern.hpp"
#include "text/unicode.hpp"

namespace taut::text {
namespace {

using Step = Normalizer::Step;

/// Makes a step of a function that returns what becomes of one character.
Step each_character(std::string (*rewrite)(char32_t)) {
  return [=](Piece text, PieceBuffer& out) {
    for (size_t at = 0; at < text.size();) {
      const uint32_t origin = text.origins[at];
      out.append(rewrite(read_character(text.bytes, at)), origin);
    }
  };
}

Step normal_form(NormalForm form) {
  return [=](Piece text, PieceBuffer& out) { append_normal_form(text, form, out); };
}

std::string without_mark(char32_t c) { return is_mark(c) ? "" : utf8_of(c); }
std::string without_accent(char32_t c) { return is_nonspacing_mark(c) ? "" : utf8_of(c); }

std::string cleaned_for_bert(char32_t c) {
  if (c == '\t' || c == '\n' || c == '\r') return " ";
  if (c == 0xFFFD || is_control(c)) return "";
  return is_space(c) ? " " : utf8_of(c);
}

/// The ranges are those that BERT was trained with, and not all of today's ideographs.
std::string spaced_if_chinese(char32_t c) {
  constexpr std::pair<char32_t, char32_t> ranges[] = {
      {0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},  {0x20000, 0x2A6DF},
      {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}};
  for (const auto& [first, last] : ranges)
    if (first <= c && c <= last) return " " + utf8_of(c) + " ";
  return utf8_of(c);
}

std::string cleaned_for_nmt(char32_t c) {
  constexpr std::u32string_view blanks =
      U"\t\n\f\r\u1680\u200B\u200C\u200D\u200E\u200F\u2028\u2029\u2581\uFEFF\uFFFD";
  if (blanks.find(c) != blanks.npos) return " ";
  return (0 < c && c < ' ') || c == 0x7F || c == 0x8F || c == 0x9F ? "" : utf8_of(c);
}

void add_bert_steps(const Setting& setting, std::vector<Step>& steps) {
  const bool lowers = setting["lowercase"].flag(true);
  if (setting["clean_text"].flag(true)) steps.push_back(each_character(cleaned_for_bert));
  if (setting["handle_chinese_chars"].flag(true))
    steps.push_back(each_character(spaced_if_chinese));
  if (setting["strip_accents"].flag(lowers)) {
    steps.push_back(normal_form(NormalForm::nfd));
    steps.push_back(each_character(without_accent));
  }
  if (lowers) steps.push_back(each_character(lower_case));
}

Step strip(bool left, bool right) {
  return [=](Piece text, PieceBuffer& out) {
    const std::string_view rest = left ? strip_left(text.bytes, is_space) : text.bytes;
    const size_t begin = text.size() - rest.size();
    out.append(text.slice(begin, begin + (right ? strip_right(rest, is_space) : rest).size()));
  };
}

Step replace(const Pattern& pattern, const std::string& content) {
  return [=](Piece text, PieceBuffer& out) {
    size_t copied = 0;
    pattern(text.bytes, [&](size_t begin, size_t end) {
      out.append(text.slice(copied, begin));
      out.append(content, text.origins[end > 0 ? end - 1 : 0]);
      copied = end;
    });
    out.append(text.slice(copied, text.size()));
  };
}

Step prepend(const std::string& prefix) {
  return [=](Piece text, PieceBuffer& out) {
    out.append(prefix, text.origins[0]);
    out.append(text);
  };
}

Step precompiled(const CharacterMap& map) {
  return [=](Piece text, PieceBuffer& out) { map.append_mapped(text, out); };
}

Step read_step(const Setting& step) {
  const std::string type = step["type"].text();
  if (type == "NFC") return normal_form(NormalForm::nfc);
  if (type == "NFD") return normal_form(NormalForm::nfd);
  if (type == "NFKC") return normal_form(NormalForm::nfkc);
  if (type == "NFKD") return normal_form(NormalForm::nfkd);
  if (type == "Lowercase") return each_character(lower_case);
  if (type == "StripAccents") return each_character(without_mark);
  if (type == "Nmt") return each_character(cleaned_for_nmt);
  if (type == "ByteLevel") return append_byte_level;
  if (type == "Strip") return strip(step["strip_left"].flag(true), step["strip_right"].flag(true));
  if (type == "Replace") return replace(read_pattern(step["pattern"]), step["content"].text());
  if (type == "Prepend") return prepend(step["prepend"].text());
  if (type == "Precompiled") return precompiled(CharacterMap(step["precompiled_charsmap"].text()));
  step["type"].refuse();
}

}  // namespace

Normalizer::Normalizer(const Setting& setting) {
  for (const Setting& step : setting.steps("normalizers")) {
    if (step["type"].text() == "BertNormalizer") {
      add_bert_steps(step, steps_);
    } else {
      steps_.push_back(read_step(step));
    }
  }
}

Piece Normalizer::normalize(Piece text, PieceBuffer& buffer) const {
  const size_t max_bytes = max_grown_bytes(text.size());
  for (const Step& step : steps_) {
    if (text.size() == 0) break;
    PieceBuffer next(max_bytes);
    step(text, next);
    buffer = std::move(next);
    text = buffer.piece();
  }
  return text;
}

}  // namespace taut::text
