#include "ctc/alignment.hpp"

#include <algorithm>
#include <cmath>

namespace taut::ctc {
namespace {

/// Viterbi's recursion over the labels with a blank around each. State 2i + 1 is label i.
class Viterbi {
 public:
  /// The best log-probability of each state, after two that cannot be reached.
  using Row = std::vector<double>;

  Viterbi(const Frames& frames, int64_t sample, std::span<const int64_t> labels)
      : frames_(frames),
        sample_(sample),
        classes_(2 * labels.size() + 1, frames.blank),
        skip_costs_(classes_.size(), -INFINITY),
        frame_(frames.classes) {
    for (size_t i = 0; i < labels.size(); ++i) {
      classes_[2 * i + 1] = labels[i];
      if (i > 0 && labels[i] != labels[i - 1]) skip_costs_[2 * i + 1] = 0;
    }
  }

  int64_t states() const { return std::ssize(classes_); }

  Row first_row() const {
    Row row(states() + 2, -INFINITY);
    row[2] = 0;
    return row;
  }

  /// `moves` gets by how many states each one's best path has just advanced.
  void advance(Row& row, int64_t frame, uint8_t* moves) {
    frames_.read(sample_, frame, frame_.data());
    for (int64_t s = std::min(states(), 2 * frame + 2); s-- > 0;) {
      const double stay = row[s + 2], step = row[s + 1], skip = row[s] + skip_costs_[s];
      const double best = std::max(stay, std::max(step, skip));
      moves[s] = static_cast<uint8_t>((stay != best) * (1 + (step != best)));
      row[s + 2] = best + frame_[classes_[s]];
    }
  }

 private:
  const Frames& frames_;
  int64_t sample_;
  Labels classes_;
  std::vector<double> skip_costs_, frame_;
};

}  // namespace

Path best_classes(const Frames& frames, int64_t sample, int64_t length) {
  Path path;
  std::vector<double> row(frames.classes);
  for (int64_t frame = 0, previous = frames.blank; frame < length; ++frame) {
    frames.read(sample, frame, row.data());
    const auto is_less = [](double a, double b) { return a < b || std::isnan(b); };
    const int64_t best = std::ranges::max_element(row, is_less) - row.begin();
    path.score = path.log_probability += row[best];
    if (best != frames.blank && best != previous) {
      path.labels.push_back(best);
      path.times.push_back(frame);
      path.ends.emplace_back();
    }
    if (best != frames.blank) path.ends.back() = frame + 1;
    previous = best;
  }
  return path;
}

Path best_alignment(const Frames& frames, int64_t sample, int64_t length,
                    std::span<const int64_t> labels) {
  Viterbi viterbi(frames, sample, labels);
  const int64_t states = viterbi.states();
  // A long recording is cut into segments, whose moves are found again from checkpoints.
  constexpr int64_t most_moves = 1 << 24;
  const int64_t segment =
      std::max(most_moves / states, 1 + static_cast<int64_t>(std::sqrt(8 * length)));
  std::vector<uint8_t> moves(std::min(segment, length) * states);
  std::vector<Viterbi::Row> checkpoints;
  const auto advance = [&](Viterbi::Row& row, int64_t first) {
    for (int64_t frame = first; frame < std::min(first + segment, length); ++frame) {
      viterbi.advance(row, frame, &moves[(frame - first) * states]);
    }
  };
  Viterbi::Row row = viterbi.first_row();
  for (int64_t first = 0; first < length; first += segment) {
    checkpoints.push_back(row);
    advance(row, first);
  }

  int64_t state = row[states] > row[states + 1] ? states - 2 : states - 1;
  Path path = {.labels = {labels.begin(), labels.end()},
               .log_probability = row[state + 2],
               .score = row[state + 2]};
  if (!std::isfinite(path.log_probability)) return path;
  path.times.resize(labels.size());
  path.ends.resize(labels.size());
  for (int64_t frame = length; frame-- > 0;) {
    if (frame % segment == segment - 1 && frame + 1 < length)
      advance(checkpoints[frame / segment], frame + 1 - segment);
    if (state % 2 == 1) {
      path.times[state / 2] = frame;
      path.ends[state / 2] = std::max(path.ends[state / 2], frame + 1);
    }
    state = std::max<int64_t>(state - moves[frame % segment * states + state], 0);
  }
  return path;
}

}  // namespace taut::ctc
