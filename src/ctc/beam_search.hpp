#pragma once

#include <span>

#include "ctc/batch.hpp"
#include "ctc/hotwords.hpp"
#include "ctc/scratch.hpp"

namespace taut::ctc {

class WordScorer;

/// Throws InputError for a width or a bound that makes no sense.
void check_search(const SearchOptions& options);

/// Prefix beam search on one thread, in memory that it is given. Searching throws nothing.
class BeamSearch {
 public:
  BeamSearch(const Frames& frames, const SearchOptions& options, const Hotwords& hotwords,
             const SearchScratch& scratch)
      : frames_(frames), options_(options), hotwords_(hotwords), memory_(scratch) {}

  /// Returns the best paths, valid until the next run, or none if a score is NaN or infinite.
  std::span<const Beam> run(int64_t sample, int64_t length, const WordScorer* words = nullptr);

  // A run consists of these three steps.
  void start(const WordScorer* words);
  /// Takes a frame, and returns false if a score is NaN or infinite, or no prefix is possible.
  bool advance(int64_t sample, int64_t frame);
  std::span<const Beam> finish();

  const Beam& best_prefix() const { return memory_.beams[0]; }
  /// Returns the size of the tree of prefixes. A frame adds at most the beam's width to it.
  int64_t prefixes() const { return prefixes_; }
  /// Goes on with a copy of the tree, which has more room.
  void move_prefixes(Prefix* copy) { memory_.prefixes = copy; }

  int64_t length_of(const Beam& path) const { return memory_.prefixes[path.prefix].length; }
  void write_labels(const Beam& path, int64_t* labels) const;
  // These two allocate, and so are the only members that may throw.
  Labels labels_of(const Beam& path) const;
  /// Returns the path with its likeliest alignment to the sample's first `length` frames.
  Path path_of(const Beam& path, int64_t sample, int64_t length) const;

 private:
  void keep_prefixes();
  std::span<const int32_t> promising_labels();
  void extend_prefixes();
  void extend(const Beam& beam, int32_t label);
  void offer(const Beam& candidate);
  void adopt_candidates();

  double score_of(const Beam& beam) const {
    return beam.total + beam.boost + hotwords_.credit(beam.hotword_state) + beam.word_state.credit;
  }
  /// The score below which no candidate can enter.
  double bar() const;
  bool is_better(const Beam& a, const Beam& b) const {
    return a.score != b.score ? a.score > b.score : wins_tie(a, b);
  }
  auto better() const {
    return [this](const Beam& a, const Beam& b) { return is_better(a, b); };
  }
  bool wins_tie(const Beam& a, const Beam& b) const;
  /// The log-probability of the alignments in which `label` comes anew after the beam's prefix.
  double extended(const Beam& beam, int32_t label) const {
    return (memory_.prefixes[beam.prefix].label == label ? beam.blank : beam.total) +
           memory_.frame[label];
  }
  /// Returns -1 if the prefix has no such child.
  int32_t find_child(int32_t prefix, int32_t label) const;

  const Frames& frames_;
  const SearchOptions& options_;
  const Hotwords& hotwords_;
  /// This is null if there is neither a language model nor a lexicon.
  const WordScorer* words_ = nullptr;
  SearchScratch memory_;
  int32_t prefixes_ = 0;
  int64_t beams_ = 0, candidates_ = 0;
  double best_score_ = 0, beam_margin_ = 0;
};

}  // namespace taut::ctc
