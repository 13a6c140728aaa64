#include "ctc/alignment.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

namespace taut::ctc {
namespace {

/// Viterbi's recursion over the labels with a blank around each. State 2i + 1 is label i.
class Viterbi {
 public:
  struct Row {
    /// The best log-probability of each state, after two that cannot be reached.
    std::vector<double> best;
    /// The floor is the log-probability of the frames' best classes, less some slack. No path rises
    /// against it, so the states at either end that fall below it are given up.
    double floor;
    int64_t begin = 0, end = 0;
    bool is_lost = false;
  };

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

  Row first_row(double slack) const {
    Row row = {std::vector<double>(states() + 2, -INFINITY), -slack};
    row.best[2] = 0;
    return row;
  }

  /// `moves` gets by how many states each one's best path has just advanced.
  void advance(Row& row, int64_t frame, uint8_t* moves) {
    frames_.read(sample_, frame, frame_.data());
    double* const at = row.best.data() + 2;
    row.end = std::min(states(), row.end + 2);
    for (int64_t s = row.end; s-- > row.begin;) {
      const double stay = at[s], step = at[s - 1], skip = at[s - 2] + skip_costs_[s];
      const double best = std::max(stay, std::max(step, skip));
      moves[s] = static_cast<uint8_t>((stay != best) * (1 + (step != best)));
      at[s] = best + frame_[classes_[s]];
    }
    if (row.floor == -INFINITY) return;
    const auto is_less = [](double a, double b) { return a < b || std::isnan(b); };
    row.floor += std::ranges::max(frame_, is_less);
    while (row.begin < row.end && at[row.begin] < row.floor) at[row.begin++] = -INFINITY;
    while (row.begin < row.end && at[row.end - 1] < row.floor) at[--row.end] = -INFINITY;
    row.is_lost = row.begin == row.end;
  }

 private:
  const Frames& frames_;
  int64_t sample_;
  Labels classes_;
  std::vector<double> skip_costs_, frame_;
};

/// Returns nothing unless the likeliest alignment is within `slack` of the frames' best classes.
std::optional<Path> align_within(double slack, const Frames& frames, int64_t sample, int64_t length,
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
    for (int64_t frame = first; frame < std::min(first + segment, length) && !row.is_lost;
         ++frame) {
      viterbi.advance(row, frame, &moves[(frame - first) * states]);
    }
  };
  Viterbi::Row row = viterbi.first_row(slack);
  for (int64_t first = 0; first < length; first += segment) {
    checkpoints.push_back(row);
    advance(row, first);
  }

  int64_t state = row.best[states] > row.best[states + 1] ? states - 2 : states - 1;
  const double log_probability = row.best[state + 2];
  // The 1 is far more than any difference in rounding.
  if (slack < INFINITY && !(log_probability > row.floor + 1)) return std::nullopt;
  Path path = {.labels = {labels.begin(), labels.end()},
               .log_probability = log_probability,
               .score = log_probability};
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
  // A good transcript is near the best classes, so that few states matter in each frame. Failed
  // attempts are cheap unless reading the frames takes most of the time.
  const int64_t states = 2 * std::ssize(labels) + 1;
  for (int64_t slack = 30; slack < states && frames.classes < states; slack *= 4) {
    if (std::optional<Path> path =
            align_within(static_cast<double>(slack), frames, sample, length, labels))
      return *path;
  }
  return *align_within(INFINITY, frames, sample, length, labels);
}

}  // namespace taut::ctc
