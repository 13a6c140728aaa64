#include "taut/ctc_language_model.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <numbers>

#include "support/files.hpp"
#include "taut/ctc.hpp"

namespace taut::ctc {
namespace {

// The folder is gone before the model is used, and so are the objects that the options came from.
SearchOptions with_model() {
  const TempFolder folder;
  const std::string path = folder.write("lm.arpa",
                                        "\\data\\\nngram 1=3\nngram 2=1\n\\1-grams:\n-1 a\n-2 "
                                        "b\n-2 c\n\\2-grams:\n-0.5 a c\n\\end\\");
  return {.vocabulary = Vocabulary({"<blank>", " A", " B", " C"}),
          .language_model = LanguageModel::open(path),
          .language_weight = 1,
          .lexicon = Lexicon({"a", "b", "c"})};
}

TEST(CtcLanguageModel, AStreamOwnsItsModelAndSurvivesAMove) {
  const std::vector<double> first = {-30, 0, -30, -30},
                            second = {-30, -30, std::log(0.6), std::log(0.4)};
  StreamingSearch begun(with_model());
  EXPECT_EQ(begun.feed(Tensor({1, 4}, first)), Labels{1});
  StreamingSearch search = std::move(begun);
  search.feed(Tensor({1, 4}, second));
  const std::vector<Path> paths = search.finish();

  ASSERT_EQ(paths.size(), 1);
  EXPECT_EQ(paths[0].labels, (Labels{1, 3}));
  EXPECT_NEAR(paths[0].score, std::log(0.4) - 1.5 * std::numbers::ln10, 1e-6);
  std::vector<double> both = first;
  both.insert(both.end(), second.begin(), second.end());
  EXPECT_EQ(paths, beam_search(Tensor({2, 1, 4}, both), {}, with_model())[0]);
}

}  // namespace
}  // namespace taut::ctc
