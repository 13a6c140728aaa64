#include "text/jinja/lexer.hpp"

#include <algorithm>
#include <charconv>

#include "base/errors.hpp"
#include "text/jinja/strings.hpp"
#include "text/unicode.hpp"

namespace taut::text::jinja {
namespace {

using enum Lexeme::Kind;
constexpr size_t npos = std::string_view::npos;

bool is_digit(char c) { return '0' <= c && c <= '9'; }
bool is_in_name(char c) {
  return is_digit(c) || c == '_' || ('a' <= c && c <= 'z') || ('A' <= c && c <= 'Z');
}

/// Jinja reads each kind of line break as "\n", and drops one that ends the template.
std::string with_plain_line_breaks(std::string_view source) {
  std::string out;
  for (size_t at = 0; at < source.size(); ++at)
    if (!source.substr(at).starts_with("\r\n")) out += source[at] == '\r' ? '\n' : source[at];
  if (out.ends_with('\n')) out.pop_back();
  return out;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Lexeme> run() {
    while (true) {
      size_t tag = rest_.find('{');
      while (tag != npos && rest_.substr(tag + 1, 1).find_first_of("{%#") == npos)
        tag = rest_.find('{', tag + 1);
      read_text(tag);
      if (tag == npos) break;
      read_tag();
    }
    add(end_of_template, "");
    return std::move(lexemes_);
  }

 private:
  [[noreturn]] void reject(std::string_view fault) const { fail("line {}: {}", line_, fault); }
  void add(Lexeme::Kind kind, std::string_view text) {
    lexemes_.push_back({kind, std::string(text), line_});
  }

  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    line_ += std::ranges::count(taken, '\n');
    rest_.remove_prefix(taken.size());
    return taken;
  }
  bool accept(std::string_view wanted) {
    return rest_.starts_with(wanted) && !take(wanted.size()).empty();
  }
  void skip_space() { take(rest_.size() - strip_left(rest_, is_python_space).size()); }
  char peek(size_t at) const { return at < rest_.size() ? rest_[at] : '\0'; }

  /// Reads up to the tag that begins at `tag`, or with npos to the end.
  void read_text(size_t tag) {
    std::string_view kept = rest_.substr(0, tag);
    if (tag != npos && peek(tag + 2) == '-') {
      kept = strip_right(kept, is_python_space);
    } else if (tag != npos && peek(tag + 1) != '{' && peek(tag + 2) != '+') {
      const size_t line_start = kept.rfind('\n') + 1;
      const size_t in_source = source_.size() - rest_.size() + line_start;
      const bool starts_line = in_source == 0 || source_[in_source - 1] == '\n';
      if (starts_line && strip_left(kept.substr(line_start), is_python_space).empty())
        kept = kept.substr(0, line_start);
    }
    if (!kept.empty()) add(text, kept);
    take(tag);
  }

  /// Passes the end of a tag if it comes next, and the white space that it trims.
  bool accept_close(std::string_view closer) {
    const bool is_output = closer == "}}";
    const char sign = peek(0) == '-' || (peek(0) == '+' && !is_output) ? peek(0) : '\0';
    if (!rest_.substr(sign ? 1 : 0).starts_with(closer)) return false;
    take(sign ? 3 : 2);
    if (sign == '-') skip_space();
    if (!sign && !is_output) accept("\n");
    return true;
  }

  void read_tag() {
    const char kind = take(2)[1];
    if (!accept("-")) accept("+");
    if (kind == '#') return skip_comment();
    skip_space();
    if (kind == '%' && rest_.starts_with("raw") && !is_in_name(peek(3))) return read_raw();
    add(kind == '%' ? open_statement : open_output, "");
    for (int braces = 0; braces > 0 || !accept_close(kind == '%' ? "%}" : "}}"); skip_space()) {
      if (rest_.empty()) reject("a tag is not closed");
      braces += (peek(0) == '{') - (peek(0) == '}');
      read_in_tag();
    }
    add(close, "");
  }

  void skip_comment() {
    const size_t end = rest_.find("#}");
    if (end == npos) reject("a comment is not closed");
    take(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
    accept_close("#}");
  }

  void read_raw() {
    take(3);
    skip_space();
    if (!accept("%}") && !accept_close("%}")) reject("\"raw\" takes no arguments");
    for (size_t tag = 0; (tag = rest_.find("{%", tag)) != npos; ++tag) {
      const size_t word = rest_.find_first_not_of(" \t\n+-", tag + 2);
      if (word == npos || !rest_.substr(word).starts_with("endraw")) continue;
      read_text(tag);
      take(word - tag + 6);
      skip_space();
      if (accept_close("%}")) return;
      break;
    }
    reject("\"raw\" has no \"endraw\"");
  }

  void read_in_tag() {
    if (is_digit(peek(0))) return add(number, take(number_length()));
    if (is_in_name(peek(0)))
      return add(name, take(std::ranges::find_if_not(rest_, is_in_name) - rest_.begin()));
    if (peek(0) == '"' || peek(0) == '\'') return read_string();
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="})
      if (accept(pair)) return add(symbol, pair);
    add(symbol, take(character_length(peek(0))));
  }

  size_t number_length() const {
    const auto digits_end = [&](size_t at) {
      while (is_digit(peek(at))) ++at;
      return at;
    };
    size_t end = digits_end(0);
    // In `rows.0.1`, each number is an index.
    if (lexemes_.back().kind == symbol && lexemes_.back().text == ".") return end;
    if (peek(end) == '.' && is_digit(peek(end + 1))) end = digits_end(end + 1);
    const size_t exponent = end + 1 + (peek(end + 1) == '-' || peek(end + 1) == '+');
    const bool has_exponent = (peek(end) == 'e' || peek(end) == 'E') && is_digit(peek(exponent));
    return has_exponent ? digits_end(exponent) : end;
  }

  void read_string() {
    const std::string_view quote = take(1);
    std::string contents;
    while (!accept(quote)) {
      if (rest_.empty()) reject("a string is not closed");
      contents += accept("\\") ? read_escape() : std::string(take(1));
    }
    add(string, contents);
  }

  std::string read_escape() {
    constexpr std::string_view letters = "abfnrtv\\'\"", meanings = "\a\b\f\n\r\t\v\\'\"";
    if (letters.find(peek(0)) != npos) return {meanings[letters.find(take(1))]};
    if (accept("\n")) return "";
    if (accept("x")) return read_code(2, 16);
    if (accept("u")) return read_code(4, 16);
    if (accept("U")) return read_code(8, 16);
    size_t octal = 0;
    while (octal < 3 && '0' <= peek(octal) && peek(octal) <= '7') ++octal;
    return octal > 0 ? read_code(octal, 8) : "\\";
  }

  std::string read_code(size_t length, int base) {
    const std::string_view digits = take(length);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr;
    if (end != digits.data() + length || code > 0x10FFFF || (0xD800 <= code && code <= 0xDFFF))
      reject("an escape in a string names no character");
    return utf8_of(code);
  }

  std::string_view source_;
  std::string_view rest_;
  int line_ = 1;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source) {
  const std::string plain = with_plain_line_breaks(source);
  return Lexer(plain).run();
}

}  // namespace taut::text::jinja
