#pragma once

// This header has connectionist temporal classification (CTC) on plain tensors, with no model.
//
// `x` is [time, batch, classes]: log-probabilities, or logits. Sample n has its first
// input_lengths[n] frames, and the first target_lengths[n] labels of targets [batch, labels]. The
// targets may also be concatenated into one vector. A label that is the blank or is out of range,
// or a length out of range, throws an InputError that gives the sample's index.

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "taut/ctc_language_model.hpp"
#include "taut/ctc_plan.hpp"
#include "taut/tensor.hpp"

namespace taut::ctc {

using Labels = std::vector<int64_t>;

/// Describes the layout and the meaning of the scores `x`.
struct Scores {
  int64_t blank = 0;
  /// If set, x holds logits, and the log-softmax over the classes is taken first.
  bool from_logits = false;
  /// If set, x is [batch, time, classes].
  bool batch_major = false;
};

/// `mean` divides each loss by its number of labels (at least 1), and averages over the batch.
enum class Reduction : uint8_t { mean, sum, none };

struct LossOptions {
  Scores scores;
  Reduction reduction = Reduction::mean;
  /// If set, a sample with no alignment gets a loss and a gradient of 0, not infinity and NaN.
  bool zero_infinity = false;
  /// The default is the plan that plan_loss chooses.
  std::optional<Plan> plan;
};

struct LossAndGradient {
  Tensor loss;
  /// The gradient of the loss with respect to x. Reduction::none differentiates the losses' sum.
  Tensor gradient;
};

Tensor loss(const Tensor& x, const Tensor& targets, const Tensor& input_lengths,
            const Tensor& target_lengths, const LossOptions& options = {});
LossAndGradient loss_and_gradient(const Tensor& x, const Tensor& targets,
                                  const Tensor& input_lengths, const Tensor& target_lengths,
                                  const LossOptions& options = {});

struct Path {
  Labels labels;
  /// For each label, its first frame in the likeliest alignment, and the frame after its last.
  std::vector<int64_t> times, ends;
  /// beam_search sums the probabilities of all alignments that stayed in the beam. greedy and align
  /// give the probability of their one alignment.
  double log_probability = 0;
  /// Paths are ranked by this score: log_probability, plus the boosts of the path's hotwords, plus
  /// what a language model gives for its words.
  double score = 0;

  bool operator==(const Path&) const = default;
};

/// Holds the text of each class. "<space>" and SentencePiece's "\u2581" stand for a space, and so
/// does "|" unless another token does. Tokens may be word pieces, bytes such as "<0xC3>", or the
/// tokens of a byte-level BPE.
class Vocabulary {
 public:
  explicit Vocabulary(std::vector<std::string> tokens);
  /// Builds a vocabulary from (token, class) pairs. If just one class is missing, it is the blank.
  static Vocabulary from_classes(const std::vector<std::pair<std::string, int64_t>>& classes);
  /// Reads a Hugging Face vocab.json, or a UTF-8 file with one token in each line.
  static Vocabulary open(const std::string& path);

  const std::vector<std::string>& tokens() const { return tokens_; }
  /// Returns the bytes that each class adds to a text. They may be only a part of a character.
  const std::vector<std::string>& texts() const { return texts_; }
  /// Returns the class of a token such as "<blank>" or "<pad>", if there is one.
  std::optional<int64_t> blank() const;
  /// Returns the class whose text is just a space, or nothing if other tokens hold spaces too.
  std::optional<int64_t> word_separator() const;

  /// Returns the text of the labels, with single spaces between words and without markers such as
  /// "<s>". Bytes that are not valid UTF-8 become U+FFFD.
  std::string decode(const Labels& labels) const;
  /// Spells the text with the fewest tokens. Throws InputError if the tokens cannot spell it.
  Labels encode(std::string_view text) const;

 private:
  std::vector<std::string> tokens_, texts_;
};

/// A phrase that beam search favours. Each occurrence adds `boost` to a path's score.
struct Hotword {
  /// The exact labels to match. They are used only if `text` is empty.
  Labels labels;
  /// The default grows with the word's length, since short words turn up by chance.
  std::optional<double> boost;
  /// The words to match. They match whole, in any of the vocabulary's spellings and in any case.
  std::string text;
};

/// As a beam_margin, this drops nothing unless the search has a language model or a lexicon.
inline constexpr double automatic_margin = std::numeric_limits<double>::max();

struct SearchOptions {
  Scores scores;
  int64_t beam_width = 100;
  int64_t top_paths = 1;
  std::vector<Hotword> hotwords;
  /// A vocabulary is required for a hotword that is text, a language model or a lexicon.
  std::optional<Vocabulary> vocabulary;
  /// The label between words; the default is the vocabulary's. If there is one, a hotword that is
  /// given as labels matches only whole words.
  std::optional<int64_t> word_separator;

  // The next three options prune the search, which trades exactness for speed.

  /// In each frame, at most `max_labels` labels extend a prefix, and only those whose
  /// log-probability is within `label_margin` of the best class's.
  std::optional<int64_t> max_labels;
  double label_margin = std::numeric_limits<double>::infinity();
  /// Drops a prefix whose score is this far below the best.
  double beam_margin = automatic_margin;

  /// The default is the plan that plan_inference chooses.
  std::optional<Plan> plan;

  /// With a model, each word adds language_weight * ln P(word | the words before) + word_bonus to a
  /// path's score. The defaults are 0.4 and 0, and 0.5 for unknown_penalty.
  std::optional<LanguageModel> language_model;
  std::optional<double> language_weight, word_bonus;
  /// A word that is in neither the model, the lexicon nor a hotword loses this for each character.
  std::optional<double> unknown_penalty;
  /// With a lexicon, paths hold only its words and those of the hotwords. A path ends in a part of
  /// a word only if all prefixes in the beam do.
  std::optional<Lexicon> lexicon;
};

// In these functions, each sample has all frames if input_lengths is left out.

/// Runs a prefix beam search, and returns up to top_paths paths for each sample, best first. Of two
/// paths with equal scores, the shorter comes first, and then the one with the lower labels.
std::vector<std::vector<Path>> beam_search(const Tensor& x,
                                           const std::optional<Tensor>& input_lengths = {},
                                           const SearchOptions& options = {});
/// Decodes greedily: takes the likeliest class of each frame, and removes repeats and blanks.
std::vector<Path> greedy(const Tensor& x, const std::optional<Tensor>& input_lengths = {},
                         const Scores& scores = {});
/// Returns each target's likeliest alignment (forced alignment). Throws InputError if it has none.
std::vector<Path> align(const Tensor& x, const Tensor& targets, const Tensor& input_lengths,
                        const Tensor& target_lengths, const Scores& scores = {});

/// A beam search over one recording whose scores arrive chunk by chunk. However they are cut, it
/// finds the paths that beam_search finds for the whole.
class StreamingSearch {
 public:
  /// The options' plan and batch_major play no part.
  explicit StreamingSearch(SearchOptions options = {});
  StreamingSearch(StreamingSearch&&) noexcept;
  StreamingSearch& operator=(StreamingSearch&&) noexcept;
  ~StreamingSearch();

  /// Takes the next frames, [time, classes], and returns the labels of the best prefix so far,
  /// which later frames may revise. Scores that allow no path throw an InputError, and end the
  /// recording.
  Labels feed(const Tensor& x);
  /// Ends the recording and returns its paths, best first. The next chunk begins a new recording.
  std::vector<Path> finish();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace taut::ctc
