#include "text/decoder.hpp"

#include "base/errors.hpp"
#include "text/byte_spellings.hpp"
#include "text/limits.hpp"
#include "text/metaspace.hpp"
#include "text/pattern.hpp"
#include "text/unicode.hpp"

namespace taut::text {
namespace {

using Tokens = Decoder::Tokens;
using Step = Decoder::Step;

void require_within(size_t bytes, size_t max_bytes) {
  require<UnsupportedError>(
      bytes <= max_bytes, "the decoder makes this text grow past its limit of {} bytes", max_bytes);
}

size_t total_bytes(const Tokens& tokens) {
  size_t bytes = 0;
  for (const std::string& token : tokens) bytes += token.size();
  return bytes;
}

void replace_in(std::string& token, const Pattern& pattern, std::string_view content) {
  std::string out;
  size_t copied = 0;
  pattern(token, [&](size_t begin, size_t end) {
    out.append(token, copied, begin - copied) += content;
    require_within(out.size(), max_grown_bytes(token.size()));
    copied = end;
  });
  if (copied > 0 || !out.empty()) token = out + token.substr(copied);
}

void fuse(Tokens& tokens) {
  std::string text;
  for (const std::string& token : tokens) text += token;
  tokens.assign(1, text);
}

void separate_by_spaces(Tokens& tokens) {
  for (size_t i = 1; i < tokens.size(); ++i) tokens[i].insert(0, " ");
}

void byte_level(Tokens& tokens) {
  for (std::string& token : tokens) token = from_byte_level(token);
  fuse(tokens);
  tokens[0] = repaired_utf8(tokens[0]);
}

/// A run of bytes is either valid as a whole, or gives U+FFFD for each of them.
void byte_fallback(Tokens& tokens) {
  Tokens out;
  std::string run;
  const auto finish_run = [&] {
    if (valid_utf8_prefix(run) < run.size()) {
      out.insert(out.end(), run.size(), "\uFFFD");
    } else if (!run.empty()) {
      out.push_back(run);
    }
    run.clear();
  };
  for (std::string& token : tokens) {
    if (const std::optional<char> byte = fallback_byte(token)) {
      run += *byte;
    } else {
      finish_run();
      out.push_back(std::move(token));
    }
  }
  finish_run();
  tokens = std::move(out);
}

/// Takes out the spaces that splitting English at its punctuation has put in.
void close_up(std::string& token) {
  constexpr std::pair<std::string_view, std::string_view> repairs[] = {
      {" .", "."},   {" ?", "?"},     {" !", "!"},    {" ,", ","},
      {" ' ", "'"},  {" n't", "n't"}, {" 'm", "'m"},  {" do not", " don't"},
      {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
  for (const auto& [spaced, closed] : repairs)
    if (token.find(spaced) != token.npos)
      replace_in(token, literal_pattern(std::string(spaced)), closed);
}

Step word_piece(const std::string& prefix, bool cleans_up) {
  return [=](Tokens& tokens) {
    for (size_t i = 0; i < tokens.size(); ++i) {
      std::string& token = tokens[i];
      if (i > 0) token = token.starts_with(prefix) ? token.substr(prefix.size()) : " " + token;
      if (cleans_up) close_up(token);
    }
  };
}

Step metaspace(const Metaspace& settings) {
  return [mark = literal_pattern(settings.replacement),
          was_prepended = settings.prepend != Metaspace::Prepend::never](Tokens& tokens) {
    for (size_t i = 0; i < tokens.size(); ++i)
      replace_in(tokens[i], mark, i == 0 && was_prepended ? "" : " ");
  };
}

Step word_ends(const Pattern& suffix) {
  return [=](Tokens& tokens) {
    for (std::string& token : tokens)
      replace_in(token, suffix, &token == &tokens.back() ? "" : " ");
  };
}

Step replace(const Pattern& pattern, const std::string& content) {
  return [=](Tokens& tokens) {
    for (std::string& token : tokens) replace_in(token, pattern, content);
  };
}

Step strip(const std::string& character, int32_t at_start, int32_t at_end) {
  return [=](Tokens& tokens) {
    for (std::string& token : tokens) {
      std::string_view rest = token;
      for (int32_t i = 0; i < at_start && rest.starts_with(character); ++i)
        rest.remove_prefix(character.size());
      for (int32_t i = 0; i < at_end && rest.ends_with(character); ++i)
        rest.remove_suffix(character.size());
      token = std::string(rest);
    }
  };
}

Step read_step(const Setting& step) {
  const std::string type = step["type"].text();
  if (type == "ByteLevel") return byte_level;
  if (type == "ByteFallback") return byte_fallback;
  if (type == "Fuse") return fuse;
  if (type == "WordPiece") return word_piece(step["prefix"].text("##"), step["cleanup"].flag(true));
  if (type == "Metaspace") return metaspace(Metaspace(step));
  if (type == "BPEDecoder") return word_ends(literal_pattern(step["suffix"].text("</w>")));
  if (type == "Replace") return replace(read_pattern(step["pattern"]), step["content"].text());
  if (type == "Strip")
    return strip(step["content"].character(), step["start"].count(0), step["stop"].count(0));
  step["type"].refuse();
}

}  // namespace

Decoder::Decoder(const Setting& setting) {
  if (setting.is_null()) steps_.emplace_back(separate_by_spaces);
  for (const Setting& step : setting.steps("decoders")) steps_.push_back(read_step(step));
}

std::string Decoder::decode(Tokens tokens) const {
  const size_t max_bytes = max_grown_bytes(total_bytes(tokens) + tokens.size());
  for (const Step& step : steps_) {
    step(tokens);
    require_within(total_bytes(tokens), max_bytes);
  }
  fuse(tokens);
  return std::move(tokens[0]);
}

}  // namespace taut::text
