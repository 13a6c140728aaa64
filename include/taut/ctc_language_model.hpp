#pragma once

// This header has what a CTC beam search can know about words. Both classes are read once and never
// change, so their copies share memory, and many searches may use one at the same time.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace taut::ctc {

/// A back-off n-gram model of words.
class LanguageModel {
 public:
  /// Reads an ARPA file of any order, in UTF-8. Throws an InputError that names the file and the
  /// line. A file may have 4 billion n-grams, and a line 1 MiB.
  static LanguageModel open(const std::string& path);

  /// Returns the number of n-grams of each order, from the single words up.
  std::vector<int64_t> counts() const;
  /// Returns the natural logarithm of the probability of these words between <s> and </s>. Letter
  /// case counts here, and a word that the model lacks is <unk>.
  double log_probability(std::string_view sentence) const;

  struct Impl;
  const Impl& internals() const { return *impl_; }

 private:
  LanguageModel() = default;

  std::shared_ptr<const Impl> impl_;
};

/// The only words that a search may spell, in any letter case.
class Lexicon {
 public:
  /// Throws InputError if there is no word, or if one is empty or holds a space.
  explicit Lexicon(std::vector<std::string> words);
  /// Reads the first word of each line of a UTF-8 file, and ignores a pronunciation after it.
  static Lexicon open(const std::string& path);

  const std::vector<std::string>& words() const;

  struct Impl;
  const Impl& internals() const { return *impl_; }

 private:
  std::shared_ptr<const Impl> impl_;
};

}  // namespace taut::ctc
