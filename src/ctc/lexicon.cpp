#include <algorithm>

#include "base/errors.hpp"
#include "ctc/characters.hpp"
#include "ctc/language_model.hpp"
#include "ctc/line_reader.hpp"

namespace taut::ctc {

Lexicon::Lexicon(std::vector<std::string> words) {
  require<InputError>(!words.empty(), "a lexicon needs at least one word");
  const auto impl = std::make_shared<Impl>();
  impl->words = std::move(words);
  std::vector<WordTree::Word> entries;
  for (const std::string& word : impl->words) {
    require<InputError>(!word.empty() && std::ranges::none_of(word, is_space),
                        "each entry of a lexicon must be one word, but one is \"{}\"",
                        excerpt(word));
    entries.push_back({word});
  }
  impl->tree = WordTree(entries);
  impl_ = impl;
}

Lexicon Lexicon::open(const std::string& path) try {
  std::vector<std::string> words;
  for (LineReader lines(path); lines.next();) {
    if (lines.fields()[0] == "\\data\\") lines.refuse("this is an ARPA file, not a list of words");
    words.emplace_back(lines.word(0));
  }
  return Lexicon(std::move(words));
} catch (InputError& error) {
  add_context(error, fmt::format("cannot read the lexicon \"{}\"", path));
  throw;
}

const std::vector<std::string>& Lexicon::words() const { return impl_->words; }

}  // namespace taut::ctc
