#pragma once

#include <span>

#include "ctc/batch.hpp"
#include "ctc/hotwords.hpp"
#include "ctc/scratch.hpp"

namespace taut::ctc {

/// Throws InputError for a width or a bound that makes no sense.
void check_search(const SearchOptions& options);

/// Prefix beam search on one thread, in memory that it is given. It throws nothing.
class BeamSearch {
 public:
  BeamSearch(const Frames& frames, const SearchOptions& options, const Hotwords& hotwords,
             const SearchScratch& scratch)
      : frames_(frames), options_(options), hotwords_(hotwords), memory_(scratch) {}

  /// Returns the best paths, valid until the next run, or none if a score is NaN or infinite.
  std::span<const Beam> run(int64_t sample, int64_t length);

  int64_t length_of(const Beam& path) const { return memory_.prefixes[path.prefix].length; }
  void write_labels(const Beam& path, int64_t* labels) const;

 private:
  void keep_prefixes();
  std::span<const int32_t> promising_labels();
  void extend_prefixes();
  void offer(const Beam& candidate);
  void adopt_candidates();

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
  SearchScratch memory_;
  int32_t prefixes_ = 0;
  int64_t beams_ = 0, candidates_ = 0;
  double best_score_ = 0;
};

}  // namespace taut::ctc
