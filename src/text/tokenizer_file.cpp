#include "text/tokenizer_file.hpp"

#include "base/errors.hpp"
#include "text/json.hpp"
#include "text/limits.hpp"

namespace taut::text {
namespace {

using enum Value::Kind;

bool is_pair(const Value& value) { return value.is(list) && value.items().size() == 2; }

/// An entry is a key with an id, or else a list of a token and its score.
void add_token(std::string_view key, const Value& entry, TokenizerFile& file) {
  if (entry.is(integer) && entry.whole() >= 0) return file.vocabulary.add(key, entry.whole());
  require(is_pair(entry) && entry.items()[0].is(string) && entry.items()[1].is_number(),
          "model.vocab[{}] must be an id from 0 up, or a token with its score",
          file.vocabulary.ids().size());
  file.vocabulary.add(entry.items()[0].text(), std::ssize(file.scores));
  file.scores.push_back(entry.items()[1].number());
}

/// An entry is a list of two tokens, or in older files a string with a space between them.
void add_merge(const Value& entry, StringList& merges) {
  require<UnsupportedError>(std::ssize(merges) / 2 < max_tokens, "there are more than {} merges",
                            max_tokens);
  if (is_pair(entry) && entry.items()[0].is(string) && entry.items()[1].is(string)) {
    for (const Value& token : entry.items()) merges.add(token.text());
    return;
  }
  const std::string_view line = entry.is(string) ? entry.text() : std::string_view();
  if (line.starts_with("#version")) return;
  const size_t space = line.find(' ');
  require(space != line.npos && space == line.rfind(' '), "model.merges[{}] must be two tokens",
          merges.size() / 2);
  merges.add(line.substr(0, space));
  merges.add(line.substr(space + 1));
}

}  // namespace

TokenizerFile TokenizerFile::read(const std::string& path) {
  TokenizerFile file;
  const auto take = [&](std::string_view table, std::string_view key, const Value& entry) {
    if (table == "model.vocab") {
      add_token(key, entry, file);
    } else if (table == "model.merges") {
      add_merge(entry, file.merges);
    } else if (table == "added_tokens") {
      const size_t index = file.added_tokens.size();
      require<UnsupportedError>(index < max_tokens, "there are more than {} tokens", max_tokens);
      file.added_tokens.emplace_back(Setting(entry, fmt::format("added_tokens[{}]", index)));
    } else {
      return false;
    }
    return true;
  };
  file.settings = read_json_file(path, take);
  return file;
}

}  // namespace taut::text
