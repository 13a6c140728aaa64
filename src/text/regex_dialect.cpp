#include "text/regex_dialect.hpp"

#include "base/errors.hpp"

namespace taut::text {
namespace {

class Translator {
 public:
  Translator(std::string_view expression, bool (*is_script)(std::string_view))
      : expression_(expression), rest_(expression), is_script_(is_script) {}

  std::string translate() {
    while (!rest_.empty()) {
      if (rest_.size() > 1 && rest_[0] == '\\') {
        translate_escape();
      } else if (open_classes_ > 0) {
        translate_in_class();
      } else {
        translate_outside_class();
      }
    }
    return out_;
  }

 private:
  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  [[noreturn]] void refuse(std::string_view construct) const {
    fail<UnsupportedError>("the pattern \"{}\" uses \"{}\", which Taut does not implement",
                           expression_, construct);
  }

  void translate_escape() {
    // PCRE2's own \w lacks the marks, and its \s has the Mongolian vowel separator.
    constexpr std::string_view word = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
    // Outside a class, Oniguruma also counts the superscripts and fractions of Latin-1.
    const std::string bare_word = std::string(word) + R"(\xB2\xB3\xB9\xBC-\xBE)";
    const bool is_in_class = open_classes_ > 0;
    const std::string_view escape = take(2);
    const char letter = escape[1];
    if (letter == 's' || letter == 'S') {
      out_ += letter == 's' ? R"(\p{White_Space})" : R"(\P{White_Space})";
    } else if (letter == 'w' && is_in_class) {
      out_ += word;
    } else if ((letter == 'w' || letter == 'W') && !is_in_class) {
      out_ += fmt::format("[{}{}]", letter == 'W' ? "^" : "", bare_word);
    } else if (letter == 'b' && !is_in_class) {
      out_ += fmt::format("(?:(?<=[{0}])(?![{0}])|(?<![{0}])(?=[{0}]))", bare_word);
    } else if (letter == 'u') {
      out_ += fmt::format("\\x{{{}}}", take(4));
    } else if (letter == 'v') {
      out_ += "\\x0B";
    } else if (std::string_view("WBhHQEKGV").find(letter) != std::string_view::npos) {
      refuse(escape);
    } else if (rest_.starts_with('{') && (letter == 'p' || letter == 'P' || letter == 'x')) {
      take(1);
      const std::string_view name = take(rest_.find('}'));
      // To PCRE2, a script's bare name also takes in the punctuation that the script uses.
      out_ += fmt::format("{}{{{}{}", escape, letter != 'x' && is_script_(name) ? "sc:" : "", name);
      out_ += take(1);
    } else {
      out_ += escape;
    }
  }

  /// PCRE2 has no classes within classes, but their union is the same without the inner brackets.
  void translate_in_class() {
    for (const std::string_view construct : {"&&", "[^", "[:"})
      if (rest_.starts_with(construct)) refuse(construct);
    const char next = take(1)[0];
    if (next == '[') ++open_classes_;
    if (next == ']') --open_classes_;
    if (next != '[' && (next != ']' || open_classes_ == 0)) out_ += next;
  }

  void translate_outside_class() {
    for (const std::string_view construct : {"{,", "(?m", "(*"})
      if (rest_.starts_with(construct)) refuse(construct);
    // After a count, a plus sign repeats the whole in Oniguruma, and is possessive in PCRE2.
    if (rest_.starts_with("}+")) refuse("}+");
    const char next = take(1)[0];
    out_ += next;
    if (next != '[') return;
    open_classes_ = 1;
    if (rest_.starts_with('^')) out_ += take(1);
    if (rest_.starts_with(']')) out_ += take(1);
  }

  std::string_view expression_;
  std::string_view rest_;
  bool (*is_script_)(std::string_view);
  int open_classes_ = 0;
  std::string out_;
};

}  // namespace

std::string to_pcre2(std::string_view expression, bool (*is_script)(std::string_view)) {
  return Translator(expression, is_script).translate();
}

}  // namespace taut::text
