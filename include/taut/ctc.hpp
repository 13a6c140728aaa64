#pragma once

// Connectionist temporal classification, on tensors and with no model.
//
// `x` is [time, batch, classes]: log-probabilities, or logits. Sample n has its first
// input_lengths[n] frames, and the first target_lengths[n] labels of targets [batch, labels]. The
// targets may also be one vector that holds them all in turn. A label that is the blank or no
// class, or a length out of range, is an InputError that gives the sample's index.

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "taut/ctc_plan.hpp"
#include "taut/tensor.hpp"

namespace taut::ctc {

using Labels = std::vector<int64_t>;

/// How to read x.
struct Scores {
  int64_t blank = 0;
  /// Takes the log-softmax over the classes first.
  bool from_logits = false;
  /// x is [batch, time, classes].
  bool batch_major = false;
};

/// The mean is over the batch, of each loss divided by its number of labels or by 1.
enum class Reduction : uint8_t { mean, sum, none };

struct LossOptions {
  Scores scores;
  Reduction reduction = Reduction::mean;
  /// A sample with no alignment gets a loss and a gradient of 0, rather than infinity and NaN.
  bool zero_infinity = false;
  /// By default, that of plan_loss.
  std::optional<Plan> plan;
};

struct LossAndGradient {
  Tensor loss;
  /// With respect to x as it is given. With Reduction::none, that of the losses' sum.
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
  /// From beam_search, the sum over the alignments that stayed in the beam. From greedy and align,
  /// that of the one alignment.
  double log_probability = 0;
  /// What paths are ranked by: the same, plus the boosts of the hotwords in it.
  double score = 0;

  bool operator==(const Path&) const = default;
};

/// The text of each class. "<space>" and SentencePiece's "\u2581" stand for a space, and so does
/// "|" unless another token does. Tokens may be word pieces, bytes such as "<0xC3>", or those of a
/// byte-level BPE.
class Vocabulary {
 public:
  explicit Vocabulary(std::vector<std::string> tokens);
  /// From the class of each token. If just one class is left out, that is the blank.
  static Vocabulary from_classes(const std::vector<std::pair<std::string, int64_t>>& classes);
  /// Reads a Hugging Face vocab.json, or a UTF-8 file with one token in each line.
  static Vocabulary open(const std::string& path);

  const std::vector<std::string>& tokens() const { return tokens_; }
  /// The bytes that each class adds to a text. They may be only a part of a character.
  const std::vector<std::string>& texts() const { return texts_; }
  /// The class of a token such as "<blank>" or "<pad>".
  std::optional<int64_t> blank() const;
  /// The class that is just a space, unless other tokens hold spaces too.
  std::optional<int64_t> word_separator() const;

  /// With single spaces between words, and without markers such as "<s>". Bytes that make no
  /// character become U+FFFD.
  std::string decode(const Labels& labels) const;
  /// A spelling with the fewest tokens. Text that has none is an InputError.
  Labels encode(std::string_view text) const;

 private:
  std::vector<std::string> tokens_, texts_;
};

/// Each occurrence adds `boost` to a path's score.
struct Hotword {
  /// Exactly these labels, unless there is a text.
  Labels labels;
  /// By default it grows with the word's length, since short words turn up by chance.
  std::optional<double> boost;
  /// Whole words, in any of the vocabulary's spellings and in either letter case.
  std::string text;
};

struct SearchOptions {
  Scores scores;
  int64_t beam_width = 100;
  int64_t top_paths = 1;
  std::vector<Hotword> hotwords;
  /// Hotwords that are text need it.
  std::optional<Vocabulary> vocabulary;
  /// The label between words, by default the vocabulary's. With it, a hotword of labels counts only
  /// as whole words.
  std::optional<int64_t> word_separator;

  // Pruning, which trades exactness for speed.

  /// Of each frame, only this many labels extend a prefix, and only those whose log-probability is
  /// within `label_margin` of the best class's.
  std::optional<int64_t> max_labels;
  double label_margin = std::numeric_limits<double>::infinity();
  /// Drops a prefix whose score is this far below the best.
  double beam_margin = std::numeric_limits<double>::infinity();

  /// By default, that of plan_inference.
  std::optional<Plan> plan;
};

// Without input_lengths, each sample has all frames.

/// Prefix beam search. For each sample, its best paths, or all if there are fewer than top_paths.
/// Of two with equal scores, the shorter comes first, and then the one with the lower labels.
std::vector<std::vector<Path>> beam_search(const Tensor& x,
                                           const std::optional<Tensor>& input_lengths = {},
                                           const SearchOptions& options = {});
/// The likeliest class of each frame, without repeats and blanks.
std::vector<Path> greedy(const Tensor& x, const std::optional<Tensor>& input_lengths = {},
                         const Scores& scores = {});
/// The likeliest alignment of each target. One that has none is an InputError.
std::vector<Path> align(const Tensor& x, const Tensor& targets, const Tensor& input_lengths,
                        const Tensor& target_lengths, const Scores& scores = {});

}  // namespace taut::ctc
