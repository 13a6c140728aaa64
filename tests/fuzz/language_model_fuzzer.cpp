// Reads the same text as an ARPA file and as a lexicon, and decodes with what is accepted.

#include <cmath>
#include <stdexcept>

#include "fuzz/fuzzer.hpp"
#include "support/files.hpp"
#include "taut/ctc.hpp"

namespace taut {
namespace {

void search_with(ctc::SearchOptions options) {
  options.vocabulary =
      ctc::Vocabulary({"<blank>", "|", "a", "B", "b", "ab", ",", "<0xC3>", "<0xA9>"});
  options.beam_width = 8;
  constexpr int64_t frames = 8, classes = 9;
  std::vector<float> scores(frames * classes);
  for (size_t i = 0; i < scores.size(); ++i) scores[i] = -static_cast<float>(i * i % 7);
  ctc::StreamingSearch search(options);
  search.feed(Tensor({frames, classes}, scores));
  if (!std::isfinite(search.finish().at(0).score)) throw std::logic_error("a score is not finite");
}

}  // namespace

void fuzz(std::string_view bytes) {
  static const TempFolder folder;
  const std::string path = folder.write("words.txt", bytes);
  is_accepted([&] {
    const auto model = ctc::LanguageModel::open(path);
    // As a sentence, the file itself holds each of its n-grams.
    if (!std::isfinite(model.log_probability(bytes)))
      throw std::logic_error("a log-probability is not finite");
    search_with({.language_model = model});
  });
  is_accepted([&] { search_with({.lexicon = ctc::Lexicon::open(path)}); });
}

}  // namespace taut
