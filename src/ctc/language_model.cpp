#include "ctc/language_model.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "ctc/line_reader.hpp"

namespace taut::ctc {
namespace {

WordTree tree_of(const Arpa& model) {
  std::vector<WordTree::Word> words;
  for (WordId id = 0; id < model.words.size(); ++id) {
    if (id != model.unknown && id != model.sentence_start && id != model.sentence_end)
      words.push_back({model.words[id], id, model.ngrams.unigram(id)});
  }
  // No text holds SentencePiece's sign for a space, so a search would find every word unknown.
  const auto is_piece = [](const WordTree::Word& word) { return word.text.starts_with("\u2581"); };
  require<InputError>(4 * std::ranges::count_if(words, is_piece) <= std::ssize(words),
                      "it is a model of word pieces, but one of whole words is needed");
  return WordTree(words);
}

}  // namespace

Ngrams::Node LanguageModel::Impl::first_context() const {
  Ngrams::Node context = Ngrams::root;
  if (sentence_start) ngrams.advance(context, *sentence_start);
  return context;
}

double LanguageModel::Impl::log_probability_of_end(Ngrams::Node context) const {
  return sentence_end ? ngrams.advance(context, *sentence_end) : 0;
}

LanguageModel LanguageModel::open(const std::string& path) try {
  const auto impl = std::make_shared<Impl>();
  read_arpa(path, *impl);
  impl->tree = tree_of(*impl);
  LanguageModel model;
  model.impl_ = impl;
  return model;
} catch (InputError& error) {
  add_context(error, fmt::format("cannot read the language model \"{}\"", path));
  throw;
}

std::vector<int64_t> LanguageModel::counts() const { return impl_->counts; }

double LanguageModel::log_probability(std::string_view sentence) const {
  std::vector<std::string_view> words;
  split_fields(sentence, words);
  Ngrams::Node context = impl_->first_context();
  double total = 0;
  for (const std::string_view word : words) {
    const WordId* id = impl_->ids.find(word);
    total += impl_->ngrams.advance(context, id ? *id : impl_->unknown);
  }
  return total + impl_->log_probability_of_end(context);
}

}  // namespace taut::ctc
