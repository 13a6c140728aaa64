#include "ctc/hotwords.hpp"

#include <algorithm>
#include <cmath>

#include "base/errors.hpp"

namespace taut::ctc {

Hotwords::Hotwords(const SearchOptions& options, int64_t classes)
    : separator_(options.word_separator) {
  const auto is_label = [&](int64_t label) {
    return 0 <= label && label < classes && label != options.scores.blank;
  };
  require<InputError>(!separator_ || is_label(*separator_),
                      "the word separator is the blank, or no class");
  for (size_t i = 0; i < options.hotwords.size(); ++i) {
    const Hotword& word = options.hotwords[i];
    require<InputError>(
        !word.labels.empty() && std::ranges::all_of(word.labels, is_label) &&
            std::isfinite(word.boost.value_or(10)),
        "hotword {} needs a finite boost, and labels from 0 to {} that are not the blank", i,
        classes - 1);
    add(word);
  }
  link();
}

void Hotwords::add(const Hotword& word) {
  Labels labels = word.labels;
  if (separator_) {
    labels.insert(labels.begin(), *separator_);
    labels.push_back(*separator_);
  }
  int32_t state = 0;
  // The separator in front earns nothing, since every word has one.
  const int64_t free = separator_ ? 1 : 0, length = std::ssize(labels) - free;
  for (int64_t matched = 1 - free; const int64_t label : labels) {
    state = states_[state].children.try_emplace(label, states_.size()).first->second;
    if (state == std::ssize(states_)) states_.emplace_back();
    const double share =
        matched < length ? static_cast<double>(matched) / static_cast<double>(length) : 0;
    states_[state].credit = std::max(states_[state].credit, word.boost.value_or(10) * share);
    ++matched;
  }
  states_[state].boost += word.boost.value_or(10);
}

// Breadth first, since a state falls back to a shorter one.
void Hotwords::link() {
  std::vector<int32_t> order = {0};
  for (size_t i = 0; i < order.size(); ++i) {
    for (const auto& [label, child] : states_[order[i]].children) {
      State& state = states_[child];
      state.fallback = i == 0 ? 0 : next(states_[order[i]].fallback, label);
      state.boost += states_[state.fallback].boost;
      state.credit = std::max(state.credit, states_[state.fallback].credit);
      largest_gain_ = std::max(largest_gain_, state.boost + state.credit);
      order.push_back(child);
    }
  }
}

int32_t Hotwords::next(int32_t state, int64_t label) const {
  for (;; state = states_[state].fallback) {
    const auto child = states_[state].children.find(label);
    if (child != states_[state].children.end()) return child->second;
    if (state == 0) return 0;
  }
}

}  // namespace taut::ctc
