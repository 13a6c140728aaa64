#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "base/errors.hpp"
#include "base/mapped_file.hpp"
#include "ctc/characters.hpp"
#include "ctc/spelling.hpp"
#include "taut/ctc.hpp"

namespace taut::ctc {
namespace {

using Json = nlohmann::json;
using Tokens = std::vector<std::string>;
using Classes = std::vector<std::pair<std::string, int64_t>>;

Tokens from_json(const Json& whole) {
  if (whole.is_array()) return whole;
  require<InputError>(whole.is_object(), "it must map each token to its class");
  // Multilingual models hold one such map for each language.
  const Json& json = whole.size() == 1 && whole.front().is_object() ? whole.front() : whole;
  Classes classes;
  for (const auto& [token, number] : json.items()) {
    require<InputError>(number.is_number_unsigned(),
                        "it must map each token to its class, but \"{}\" has no such number",
                        token);
    classes.emplace_back(token, number);
  }
  return Vocabulary::from_classes(classes).tokens();
}

/// A number after each token is its class, as in Kaldi's files. Numbers that cannot be classes are
/// scores or counts, as in SentencePiece's and fairseq's, and then the order of the lines holds.
Tokens without_numbers(const Tokens& lines) {
  Tokens bare;
  Classes classes;
  for (const std::string& line : lines) {
    const size_t gap = line.find_last_of(" \t");
    const char* const end = line.data() + line.size();
    double number = 0;
    if (gap == std::string::npos || gap + 1 == line.size() ||
        std::from_chars(line.data() + gap + 1, end, number).ptr != end) {
      return lines;
    }
    bare.push_back(line.substr(0, std::max<size_t>(line.find_last_not_of(" \t", gap) + 1, 1)));
    if (0 <= number && number <= static_cast<double>(lines.size()) && number == std::floor(number))
      classes.emplace_back(bare.back(), static_cast<int64_t>(number));
  }
  const bool are_all_equal = std::ranges::all_of(
      classes, [&](const auto& each) { return each.second == classes[0].second; });
  return classes.size() < lines.size() || are_all_equal
             ? bare
             : Vocabulary::from_classes(classes).tokens();
}

Tokens from_lines(std::string_view text) {
  Tokens lines;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of("\r\n"), text.size());
    std::string& line = lines.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + (text.substr(end).starts_with("\r\n") ? 2 : 1), text.size()));
    // A line of nothing but spaces is the token for one.
    const size_t first = line.find_first_not_of(" \t");
    if (first != std::string::npos)
      line = line.substr(first, line.find_last_not_of(" \t") + 1 - first);
  }
  while (!lines.empty() && lines.back().empty()) lines.pop_back();
  return without_numbers(lines);
}

Tokens parse(std::string_view text, bool is_json) try {
  require<InputError>(text.find('\0') == std::string_view::npos,
                      "it is not UTF-8 text; it may be UTF-16");
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  Tokens tokens = is_json || (text.starts_with('{') && Json::accept(text))
                      ? from_json(Json::parse(text))
                      : from_lines(text);
  require<InputError>(!tokens.empty(), "it has no tokens");
  Json(tokens).dump();  // Refuses what is not UTF-8.
  return tokens;
} catch (const Json::exception& error) {
  fail<InputError>("{}", error.what());
}

}  // namespace

Vocabulary::Vocabulary(Tokens tokens) : tokens_(std::move(tokens)), texts_(texts_of(tokens_)) {}

Vocabulary Vocabulary::from_classes(const Classes& classes) {
  std::map<int64_t, std::string> by_class;
  for (const auto& [token, number] : classes) {
    require<InputError>(number >= 0, "the token \"{}\" has the class {}", token, number);
    require<InputError>(by_class.emplace(number, token).second, "two tokens have the class {}",
                        number);
  }
  bool has_blank =
      std::ranges::any_of(classes, [](const auto& each) { return is_blank(each.first); });
  Tokens tokens;
  for (const auto& [number, token] : by_class) {
    if (number > std::ssize(tokens) && !std::exchange(has_blank, true))
      tokens.emplace_back("<blank>");
    require<InputError>(number == std::ssize(tokens), "no token has the class {}", tokens.size());
    tokens.push_back(token);
  }
  return Vocabulary(tokens);
}

Vocabulary Vocabulary::open(const std::string& path) {
  const MappedFile file(path);
  try {
    return Vocabulary(parse(file.bytes(), path.ends_with(".json")));
  } catch (Error& error) {
    add_context(error, fmt::format("cannot read the vocabulary \"{}\"", path));
    throw;
  }
}

std::optional<int64_t> Vocabulary::blank() const { return find_blank(tokens_); }

std::optional<int64_t> Vocabulary::word_separator() const {
  std::optional<int64_t> separator;
  for (int64_t label = 0; label < std::ssize(tokens_); ++label) {
    const std::string& text = texts_[label];
    if (text == " ") separator = separator.value_or(label);
    if (text != " " && text.find(' ') != std::string::npos) return std::nullopt;
  }
  return separator;
}

std::string Vocabulary::decode(const Labels& labels) const {
  std::string text;
  for (const int64_t label : labels) {
    require<InputError>(0 <= label && label < std::ssize(tokens_),
                        "the vocabulary has {} tokens, and none for the class {}", tokens_.size(),
                        label);
    text += texts_[label];
  }
  return with_single_spaces(utf8_of(characters_of(text)));
}

Labels Vocabulary::encode(std::string_view text) const {
  return Speller(tokens_, texts_).spell(std::string(text), text);
}

}  // namespace taut::ctc
