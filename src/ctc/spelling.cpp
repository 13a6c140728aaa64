#include "ctc/spelling.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <sstream>

#include "base/errors.hpp"
#include "ctc/characters.hpp"

namespace taut::ctc {
namespace {

using Tokens = std::vector<std::string>;

/// The usual names of the blank, in order of preference.
constexpr std::array<std::string_view, 9> blanks = {
    "<blank>", "<blk>", "<ctc_blank>", "<ctc>", "[blank]", "<pad>", "[PAD]", "<PAD>", ""};
constexpr std::array<std::string_view, 6> markers = {"<s>",   "</s>",  "<sos/eos>",
                                                     "[CLS]", "[SEP]", "<|endoftext|>"};
constexpr std::string_view sentence_piece_space = "\u2581", byte_level_space = "\u0120";

/// How tokens show where words begin.
enum class Scheme : uint8_t {
  /// Tokens hold spaces, or SentencePiece's sign for one.
  spaces,
  /// Each character stands for a byte, as in GPT-2.
  byte_level,
  /// A token that continues a word begins with "##", as in WordPiece.
  marked_rest,
  /// A token after which the word continues ends with "@@".
  marked_start,
  /// A token that ends a word ends with "</w>".
  marked_end,
};

Scheme scheme_of(const Tokens& tokens) {
  const auto any = [&](const auto& test) { return std::ranges::any_of(tokens, test); };
  const auto has = [&](std::string_view token) { return std::ranges::count(tokens, token) > 0; };
  if (any([](const auto& t) { return t.find(sentence_piece_space) != std::string::npos; }))
    return Scheme::spaces;
  // Maltese has the byte-level space as a letter, but then has a token between words too.
  const bool has_separator = has(" ") || has("<space>") || (has("|") && !has("\u0100"));
  if (any([&](const auto& t) {
        return t.starts_with(byte_level_space) && (t != byte_level_space || !has_separator);
      }))
    return Scheme::byte_level;
  if (any([](const auto& t) { return t.size() > 4 && t.ends_with("</w>"); }))
    return Scheme::marked_end;
  const auto has_letters = [](const std::string& t) { return t.find_first_not_of("#@") != t.npos; };
  if (any([&](const auto& t) { return t.starts_with("##") && has_letters(t); }))
    return Scheme::marked_rest;
  return any([&](const auto& t) { return t.ends_with("@@") && has_letters(t); })
             ? Scheme::marked_start
             : Scheme::spaces;
}

/// The byte of a token such as "<0xC3>".
std::optional<char> named_byte(std::string_view token) {
  unsigned char byte = 0;
  if (token.size() != 6 || !token.starts_with("<0x") || token.back() != '>' ||
      std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5])
    return std::nullopt;
  return static_cast<char>(byte);
}

/// A visible byte of Latin-1 stands for itself, and the others take the characters from U+0100 on.
/// A token with any other character was added as plain text.
std::string byte_level_text(const std::string& token) {
  std::string bytes;
  for (const char32_t character : characters_of(token)) {
    if (character > 0x143) return token;
    bytes += static_cast<char>(character < 0x100    ? character
                               : character <= 0x120 ? character - 0x100
                               : character < 0x143  ? character - 0x121 + 0x7F
                                                    : 0xAD);
  }
  return bytes;
}

std::string text_of(std::string token, Scheme scheme) {
  if (token == "<space>") return " ";
  if (is_blank(token) || std::ranges::count(markers, token) > 0) return "";
  if (const std::optional<char> byte = named_byte(token)) return {*byte};
  switch (scheme) {
    case Scheme::byte_level: return byte_level_text(token);
    case Scheme::marked_rest: return token.starts_with("##") ? token.substr(2) : " " + token;
    case Scheme::marked_start:
      return token.ends_with("@@") ? token.substr(0, token.size() - 2) : token + " ";
    case Scheme::marked_end:
      return token.ends_with("</w>") ? token.substr(0, token.size() - 4) + " " : token;
    case Scheme::spaces: break;
  }
  for (size_t at = 0; (at = token.find(sentence_piece_space, at)) != std::string::npos;)
    token.replace(at, sentence_piece_space.size(), " ");
  return token;
}

/// For each place between bytes, whether a word may end there although there is no space.
std::vector<bool> gaps_of(const std::string& text) {
  std::vector<bool> is_gap(text.size() + 1);
  Utf8Reader reader;
  size_t start = 0;
  for (size_t end = 1; end <= text.size(); ++end) {
    reader.read(std::string_view(text).substr(end - 1, 1), [&](char32_t character) {
      if (!is_space(character) && stands_alone(character)) is_gap[start] = is_gap[end] = true;
      start = end;
    });
  }
  return is_gap;
}

}  // namespace

bool is_blank(std::string_view token) { return std::ranges::count(blanks, token) > 0; }

std::optional<int64_t> find_blank(const Tokens& tokens) {
  for (const std::string_view name : blanks) {
    const auto found = std::ranges::find(tokens, name);
    if (found != tokens.end()) return found - tokens.begin();
  }
  return std::nullopt;
}

Tokens texts_of(const Tokens& tokens) {
  const Scheme scheme = scheme_of(tokens);
  Tokens texts;
  for (const std::string& token : tokens) texts.push_back(text_of(token, scheme));
  if (scheme == Scheme::spaces && std::ranges::count(texts, " ") == 0)
    std::ranges::replace(texts, std::string("|"), " ");
  return texts;
}

std::string with_single_spaces(const std::string& text) {
  std::istringstream words(text);
  std::string result;
  for (std::string word; words >> word;) result += (result.empty() ? "" : " ") + word;
  return result;
}

Speller::Speller(const Tokens& tokens, const Tokens& texts) {
  const Scheme scheme = scheme_of(tokens);
  implies_spaces_ = scheme != Scheme::spaces && scheme != Scheme::byte_level;
  for (int64_t label = 0; label < std::ssize(texts); ++label) {
    const std::string& text = texts[label];
    int64_t& chosen = labels_.emplace(text, label).first->second;
    if (named_byte(tokens[chosen])) chosen = label;
    longest_ = std::max(longest_, text.size());
    starts_words_ |= text.size() > 1 && text.front() == ' ';
    ends_words_ |= text.size() > 1 && text.back() == ' ';
  }
}

Speller::Attempt Speller::attempt(const std::string& words, bool splits) const {
  std::string text = with_single_spaces(words);
  if (!text.empty() && starts_words_) text.insert(0, " ");
  if (!text.empty() && ends_words_ && !starts_words_) text += ' ';

  const std::vector<bool> is_gap = splits ? gaps_of(text) : std::vector<bool>(text.size() + 1);
  const auto find = [&](size_t at, size_t size) {
    const std::string piece = text.substr(at, size);
    auto token = labels_.find(piece);
    if (token == labels_.end() && is_gap[at]) token = labels_.find(" " + piece);
    if (token == labels_.end() && is_gap[at + size]) token = labels_.find(piece + " ");
    return token;
  };

  // For each length, the best spelling of so much of the text. A tie goes to the shorter last
  // token.
  struct Prefix {
    size_t tokens, before;
    int64_t label;
  };
  std::map<size_t, Prefix> best = {{0, {}}};
  for (const auto& [at, prefix] : best) {
    for (size_t size = 1; size <= std::min(longest_, text.size() - at); ++size) {
      const auto token = find(at, size);
      if (token == labels_.end()) continue;
      const Prefix longer = {prefix.tokens + 1, at, token->second};
      Prefix& known = best.emplace(at + size, longer).first->second;
      if (longer.tokens <= known.tokens) known = longer;
    }
  }
  if (!best.contains(text.size()))
    return {std::nullopt, utf8_of(characters_of(text.substr(best.rbegin()->first)))};
  Labels labels;
  for (size_t at = text.size(); at > 0; at = best.at(at).before)
    labels.push_back(best.at(at).label);
  return {Labels(labels.rbegin(), labels.rend()), ""};
}

bool Speller::can_spell(const std::string& words) const {
  return attempt(words, true).labels.has_value();
}

Labels Speller::spell(const std::string& words, std::string_view shown) const {
  Attempt found = attempt(words, false);
  if (!found.labels && implies_spaces_) found = attempt(words, true);
  const auto& [labels, rest] = found;
  require<InputError>(labels.has_value(),
                      "the vocabulary cannot spell \"{}\": no token fits at \"{}\"", shown, rest);
  return *labels;
}

}  // namespace taut::ctc
