#include "support/scanner.hpp"

#include <algorithm>
#include <cctype>

namespace taut {

char Scanner::peek() {
  for (bool in_comment = false; position_ < text_.size(); ++position_) {
    const char c = text_[position_];
    in_comment = c == '#' || (in_comment && c != '\n');
    if (!in_comment && !std::isspace(static_cast<unsigned char>(c))) return c;
  }
  return 0;
}

bool Scanner::accept(char c) {
  if (peek() != c) return false;
  ++position_;
  return true;
}

void Scanner::expect(char c) {
  if (!accept(c)) expected(fmt::format("\"{}\"", c));
}

std::string_view Scanner::next_word() {
  peek();
  const auto in_word = [](unsigned char c) {
    return std::isalnum(c) || c == '_' || c == '.' || c == '+' || c == '-';
  };
  const std::string_view rest = text_.substr(position_);
  return {rest.begin(), std::find_if_not(rest.begin(), rest.end(), in_word)};
}

bool Scanner::accept(std::string_view word) {
  if (next_word() != word) return false;
  position_ += word.size();
  return true;
}

std::string_view Scanner::word() {
  const std::string_view word = next_word();
  if (word.empty()) expected("a word or a number");
  position_ += word.size();
  return word;
}

std::string Scanner::quoted() {
  expect('"');
  std::string text;
  for (bool escaped = false; position_ < text_.size();) {
    const char c = text_[position_++];
    if (c == '"' && !escaped) return text;
    escaped = c == '\\' && !escaped;
    if (!escaped) text += c;
  }
  expected("a closing quote");
}

int64_t Scanner::line() const {
  return 1 + std::count(text_.begin(), text_.begin() + position_, '\n');
}

void Scanner::expected(std::string_view what) {
  if (!peek()) fail("expected {}, but the text ends", what);
  const std::string_view rest = text_.substr(position_, 20);
  fail("expected {} before \"{}\"", what, rest.substr(0, rest.find('\n')));
}

}  // namespace taut
