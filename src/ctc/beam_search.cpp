// Of the width * classes ways to extend the beam, few can enter it. The prefixes that stay set a
// bar first; then prefixes and labels are tried from the best down, until even their sum is below
// it. So the result is that of scoring them all.

#include "ctc/beam_search.hpp"

#include <algorithm>
#include <cmath>

#include "base/errors.hpp"
#include "ctc/alignment.hpp"
#include "ctc/word_scorer.hpp"

namespace taut::ctc {
namespace {

/// On the tuning sets of benchmarks/language_model.py, a wider margin is slower and no more
/// accurate.
constexpr float margin_with_words = 10;

}  // namespace

void check_search(const SearchOptions& options) {
  require<InputError>(options.beam_width > 0, "beam_width must be at least 1, but is {}",
                      options.beam_width);
  require<InputError>(0 < options.top_paths && options.top_paths <= options.beam_width,
                      "top_paths must be from 1 to the beam_width, {}, but is {}",
                      options.beam_width, options.top_paths);
  require<InputError>(options.max_labels.value_or(1) > 0, "max_labels must be at least 1");
  require<InputError>(options.label_margin >= 0 && options.beam_margin >= 0,
                      "label_margin and beam_margin must be 0 or more");
}

std::span<const Beam> BeamSearch::run(int64_t sample, int64_t length, const WordScorer* words) {
  start(words);
  for (int64_t frame = 0; frame < length; ++frame) {
    if (!advance(sample, frame)) return {};
  }
  return finish();
}

void BeamSearch::start(const WordScorer* words) {
  words_ = words && !words->empty() ? words : nullptr;
  beam_margin_ = options_.beam_margin;
  if (beam_margin_ == automatic_margin) beam_margin_ = words_ ? margin_with_words : INFINITY;
  memory_.prefixes[0] = {
      .parent = -1, .first_child = -1, .next_sibling = -1, .label = -1, .length = 0, .rank = 0};
  memory_.beams[0] = {.blank = 0,
                      .label = -INFINITY,
                      .total = 0,
                      .boost = 0,
                      .score = 0,
                      .prefix = 0,
                      .added = -1,
                      .hotword_state = hotwords_.start(),
                      .word_state = words_ ? words_->start() : WordState()};
  beams_ = prefixes_ = 1;
}

bool BeamSearch::advance(int64_t sample, int64_t frame) {
  frames_.read(sample, frame, memory_.frame);
  if (!std::all_of(memory_.frame, memory_.frame + frames_.classes,
                   [](double x) { return x < INFINITY; }))
    return false;
  keep_prefixes();
  extend_prefixes();
  adopt_candidates();
  return beams_ > 0;
}

std::span<const Beam> BeamSearch::finish() {
  const std::span<Beam> beams(memory_.beams, beams_);
  const auto final_score = [&](const Beam& beam) {
    return words_ ? words_->final_score(beam.word_state) : 0;
  };
  // A recording may stop in the middle of a word, and the words before it are still worth having.
  const bool is_cut_short =
      std::ranges::all_of(beams, [&](const Beam& beam) { return final_score(beam) == -INFINITY; });
  for (Beam& beam : beams) {
    beam.score = beam.total + beam.boost + hotwords_.final_boost(beam.hotword_state) +
                 (is_cut_short ? beam.word_state.credit : final_score(beam));
  }
  std::ranges::sort(beams, better());
  const int64_t possible =
      std::ranges::count_if(beams, [](const Beam& beam) { return beam.score > -INFINITY; });
  return beams.first(std::min(possible, options_.top_paths));
}

void BeamSearch::write_labels(const Beam& path, int64_t* labels) const {
  for (int32_t at = path.prefix; at > 0; at = memory_.prefixes[at].parent) {
    labels[memory_.prefixes[at].length - 1] = memory_.prefixes[at].label;
  }
}

Labels BeamSearch::labels_of(const Beam& path) const {
  Labels labels(length_of(path));
  write_labels(path, labels.data());
  return labels;
}

Path BeamSearch::path_of(const Beam& path, int64_t sample, int64_t length) const {
  Path aligned = best_alignment(frames_, sample, length, labels_of(path));
  aligned.log_probability = path.total;
  aligned.score = path.score;
  return aligned;
}

// A prefix whose parent is in the beam also gains the parent's extension by its last label.
void BeamSearch::keep_prefixes() {
  candidates_ = 0;
  best_score_ = -INFINITY;
  for (const Beam& beam : std::span(memory_.beams, beams_)) {
    const Prefix& prefix = memory_.prefixes[beam.prefix];
    Beam next = beam;
    next.blank = beam.total + memory_.frame[frames_.blank];
    if (prefix.parent >= 0) {
      next.label += memory_.frame[prefix.label];
      const int32_t parent = memory_.prefixes[prefix.parent].rank;
      if (parent >= 0)
        next.label = log_add(next.label, extended(memory_.beams[parent], prefix.label));
    }
    next.total = log_add(next.blank, next.label);
    next.score = score_of(next);
    offer(next);
  }
}

// The labels come best first.
std::span<const int32_t> BeamSearch::promising_labels() {
  const double* const frame = memory_.frame;
  double least = bar() - memory_.beams[0].score - hotwords_.largest_gain();
  least -= 1e-12 * (std::abs(bar()) + 1);  // So that rounding loses no tie.
  const double floor =
      std::isfinite(options_.label_margin)
          ? *std::max_element(frame, frame + frames_.classes) - options_.label_margin
          : -INFINITY;
  // A label that ends a word replaces the word's credit with its true score, which may be higher.
  double largest_refund = 0;
  for (const Beam& beam : std::span(memory_.beams, words_ ? beams_ : 0)) {
    largest_refund =
        std::max(largest_refund, beam.score - beam.word_state.credit - memory_.beams[0].score);
  }
  int64_t count = 0;
  for (int32_t label = 0; label < frames_.classes; ++label) {
    const double gain =
        words_ && words_->may_end_word(label) ? largest_refund + words_->largest_gain(label) : 0;
    if (frame[label] + gain >= least && frame[label] >= floor && label != frames_.blank)
      memory_.labels[count++] = label;
  }
  // Without boosts, a label with a beam's width of better ones is beaten by those. One more allows
  // for a repeat, which scores less.
  const int64_t kept = std::min({count, options_.max_labels.value_or(count),
                                 hotwords_.empty() && !words_ ? options_.beam_width + 1 : count});
  std::partial_sort(
      memory_.labels, memory_.labels + kept, memory_.labels + count,
      [&](int32_t a, int32_t b) { return frame[a] != frame[b] ? frame[a] > frame[b] : a < b; });
  return {memory_.labels, static_cast<size_t>(kept)};
}

void BeamSearch::extend_prefixes() {
  const std::span<const Beam> beams(memory_.beams, beams_);
  for (const int32_t label : promising_labels()) {
    const double most_added = memory_.frame[label] + hotwords_.largest_gain(label);
    if (words_ && words_->may_end_word(label)) {
      const double most_with_words = most_added + words_->largest_gain(label);
      for (const Beam& beam : beams) {
        if (beam.score - beam.word_state.credit + most_with_words >= bar()) extend(beam, label);
      }
      continue;
    }
    for (const Beam& beam : beams) {
      if (beam.score + most_added < bar()) break;
      extend(beam, label);
    }
  }
}

void BeamSearch::extend(const Beam& beam, int32_t label) {
  const int32_t child = find_child(beam.prefix, label);
  if (child >= 0 && memory_.prefixes[child].rank >= 0) return;
  Beam next = beam;
  next.added = label;
  next.blank = -INFINITY;
  next.label = next.total = extended(beam, label);
  next.boost += hotwords_.advance(next.hotword_state, label);
  if (words_) next.boost += words_->advance(next.word_state, label);
  next.score = score_of(next);
  offer(next);
}

double BeamSearch::bar() const {
  const double worst = candidates_ == options_.beam_width ? memory_.candidates[0].score : -INFINITY;
  return std::max(worst, best_score_ - beam_margin_);
}

// Once there are enough candidates, they are a heap with the worst on top.
void BeamSearch::offer(const Beam& candidate) {
  if (candidate.score == -INFINITY || candidate.score < best_score_ - beam_margin_) return;
  Beam* const heap = memory_.candidates;
  best_score_ = std::max(best_score_, candidate.score);
  if (candidates_ < options_.beam_width) {
    heap[candidates_++] = candidate;
    if (candidates_ == options_.beam_width) std::make_heap(heap, heap + candidates_, better());
  } else if (is_better(candidate, heap[0])) {
    std::pop_heap(heap, heap + candidates_, better());
    heap[candidates_ - 1] = candidate;
    std::push_heap(heap, heap + candidates_, better());
  }
}

void BeamSearch::adopt_candidates() {
  Prefix* const tree = memory_.prefixes;
  for (const Beam& beam : std::span(memory_.beams, beams_)) tree[beam.prefix].rank = -1;
  std::swap(memory_.beams, memory_.candidates);
  std::sort(memory_.beams, memory_.beams + candidates_, better());
  for (beams_ = 0;
       beams_ < candidates_ && memory_.beams[beams_].score >= best_score_ - beam_margin_;
       ++beams_) {
    Beam& beam = memory_.beams[beams_];
    if (beam.added >= 0) {
      // A prefix that comes back must be the same node, or it would not merge with its children.
      int32_t child = find_child(beam.prefix, beam.added);
      if (child < 0) {
        Prefix& parent = tree[beam.prefix];
        tree[child = prefixes_++] = {beam.prefix,       -1, parent.first_child, beam.added,
                                     parent.length + 1, -1};
        parent.first_child = child;
      }
      beam.prefix = child;
      beam.added = -1;
    }
    tree[beam.prefix].rank = static_cast<int32_t>(beams_);
  }
}

int32_t BeamSearch::find_child(int32_t prefix, int32_t label) const {
  int32_t child = memory_.prefixes[prefix].first_child;
  while (child >= 0 && memory_.prefixes[child].label != label)
    child = memory_.prefixes[child].next_sibling;
  return child;
}

bool BeamSearch::wins_tie(const Beam& a, const Beam& b) const {
  const Prefix* const tree = memory_.prefixes;
  const auto as_prefix = [&](const Beam& beam) {
    return beam.added < 0 ? tree[beam.prefix]
                          : Prefix{.parent = beam.prefix,
                                   .label = beam.added,
                                   .length = tree[beam.prefix].length + 1};
  };
  Prefix x = as_prefix(a), y = as_prefix(b);
  if (x.length != y.length) return x.length < y.length;
  while (x.parent != y.parent) {
    x = tree[x.parent];
    y = tree[y.parent];
  }
  return x.label < y.label;
}

}  // namespace taut::ctc
