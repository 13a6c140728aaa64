#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/errors.hpp"
#include "base/mapped_file.hpp"
#include "taut/ctc.hpp"

namespace taut::ctc {
namespace {

using Json = nlohmann::json;
using Tokens = std::vector<std::string>;

/// In the order in which they are taken for the blank.
constexpr std::array<std::string_view, 9> blanks = {
    "<blank>", "<blk>", "<ctc_blank>", "<ctc>", "[blank]", "<pad>", "[PAD]", "<PAD>", ""};
constexpr std::array<std::string_view, 3> markers = {"<s>", "</s>", "<sos/eos>"};

/// What a token adds to a text.
std::string text_of(std::string token) {
  if (token == "|" || token == "<space>") return " ";
  if (std::ranges::count(blanks, token) + std::ranges::count(markers, token) > 0) return "";
  constexpr std::string_view word_start = "\u2581";
  for (size_t at = 0; (at = token.find(word_start, at)) != std::string::npos;)
    token.replace(at, word_start.size(), " ");
  return token;
}

std::string with_single_spaces(const std::string& text) {
  std::istringstream words(text);
  std::string result;
  for (std::string word; words >> word;) result += (result.empty() ? "" : " ") + word;
  return result;
}

Tokens from_json(const Json& json) {
  if (json.is_array()) return json;
  require<InputError>(json.is_object(), "it must map each token to its class");
  // Multilingual models hold one such map for each language.
  if (json.size() == 1 && json.front().is_object()) return from_json(json.front());
  std::map<int64_t, std::string> by_class;
  for (const auto& [token, number] : json.items()) {
    require<InputError>(number.is_number_unsigned(),
                        "it must map each token to its class, but \"{}\" has no such number",
                        token);
    require<InputError>(by_class.emplace(number, token).second, "two tokens have the class {}",
                        number.dump());
  }
  Tokens tokens;
  for (const auto& [number, token] : by_class) {
    require<InputError>(number == std::ssize(tokens), "no token has the class {}", tokens.size());
    tokens.push_back(token);
  }
  return tokens;
}

/// Kaldi's and k2's files give each token's class after it.
void remove_numbers(Tokens& lines) {
  Tokens bare;
  for (const std::string& line : lines) {
    const size_t gap = line.find_last_of(" \t");
    if (gap == std::string::npos || line.substr(gap + 1) != std::to_string(bare.size())) return;
    bare.push_back(gap == 0 ? " " : line.substr(0, gap));
  }
  lines = bare;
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
  remove_numbers(lines);
  return lines;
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

Vocabulary Vocabulary::open(const std::string& path) {
  const MappedFile file(path);
  try {
    return Vocabulary(parse(file.bytes(), path.ends_with(".json")));
  } catch (Error& error) {
    add_context(error, fmt::format("cannot read the vocabulary \"{}\"", path));
    throw;
  }
}

std::optional<int64_t> Vocabulary::blank() const {
  for (const std::string_view name : blanks) {
    const auto found = std::ranges::find(tokens_, name);
    if (found != tokens_.end()) return found - tokens_.begin();
  }
  return std::nullopt;
}

std::optional<int64_t> Vocabulary::word_separator() const {
  std::optional<int64_t> separator;
  for (int64_t label = 0; label < std::ssize(tokens_); ++label) {
    const std::string text = text_of(tokens_[label]);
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
    text += text_of(tokens_[label]);
  }
  return with_single_spaces(text);
}

Labels Vocabulary::encode(std::string_view text) const {
  Tokens texts;
  std::ranges::transform(tokens_, std::back_inserter(texts), text_of);
  std::string spaced = with_single_spaces(std::string(text));
  const auto starts_a_word = [](const std::string& each) {
    return each.size() > 1 && each[0] == ' ';
  };
  if (!spaced.empty() && std::ranges::any_of(texts, starts_a_word)) spaced.insert(0, " ");

  Labels labels;
  for (std::string_view rest = spaced; !rest.empty();
       rest.remove_prefix(texts[labels.back()].size())) {
    const auto fit = [&](const std::string& each) {
      return rest.starts_with(each) ? each.size() : 0;
    };
    const auto best = std::ranges::max_element(texts, {}, fit);
    require<InputError>(
        best != texts.end() && fit(*best) > 0,
        "the vocabulary cannot spell \"{}\": no token fits at \"{}\"\n  hint: capitals count.",
        text, rest);
    labels.push_back(best - texts.begin());
  }
  return labels;
}

}  // namespace taut::ctc
