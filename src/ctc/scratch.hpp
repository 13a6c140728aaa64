#pragma once

#include <algorithm>
#include <cstdint>

#include "base/bump_allocator.hpp"
#include "ctc/characters.hpp"
#include "taut/ctc_plan.hpp"

// How one thread's scratch is laid out. Plans and kernels both take their sizes from here.

namespace taut::ctc {

/// No vector of the loss's kernels has more lanes.
inline constexpr int64_t row_padding = 8;

/// A row has a slot for each label, one more at either end, and padding on both sides. A state is
/// two rows: the blanks and the labels.
struct LossScratch {
  LossScratch(const LossPlan& plan, std::byte* block);

  int64_t row_size;
  /// The frames in one segment.
  int64_t segment;
  double *own_state, *crossing_state, *replayed_state, *checkpoints;
  double *emissions, *own_skips, *crossing_skips, *occupancies;
  /// A row for each frame of a segment.
  double* table;
  /// The log-sum-exp of each frame's logits, as two terms.
  double* normalizers;
  int64_t bytes;
};

/// A prefix in the tree of all that have been in the beam.
struct Prefix {
  int32_t parent, first_child, next_sibling;
  /// The label is -1 at the root.
  int32_t label, length;
  /// The prefix's index in the beam, or -1.
  int32_t rank;
};

/// A prefix's progress through the hotwords: each matcher's state, and the bytes of an unfinished
/// character.
struct HotwordState {
  int32_t labels, text;
  Utf8Reader reader;
};

/// A prefix's progress through the language model and the lexicon.
struct WordState {
  /// The n-gram that the complete words end in.
  uint32_t context;
  /// The unfinished word has these nodes in the three trees of words, unless its length is 0.
  uint32_t in_model, in_lexicon, in_hotwords;
  /// The hash is of its characters with their case.
  uint32_t length, hash;
  /// An estimate of its score, at most 0, lets prefixes compete in the middle of their words.
  float credit;
  Utf8Reader reader;
};

/// A prefix in the beam, or a candidate for it.
struct Beam {
  /// The log-probabilities of the alignments that end in a blank, in the last label, and in either.
  double blank, label, total;
  /// `boost` is from complete words and hotwords. `score` is `total` plus that and their credits.
  double boost, score;
  /// A new candidate is `prefix` followed by the label `added`. For other beams, `added` is -1.
  int32_t prefix, added;
  HotwordState hotword_state;
  WordState word_state;
};

struct SearchScratch {
  SearchScratch(const InferencePlan& plan, std::byte* block);

  Prefix* prefixes;
  Beam *beams, *candidates;
  double* frame;
  int32_t* labels;
  int64_t bytes;
};

}  // namespace taut::ctc
