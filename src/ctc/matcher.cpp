#include "ctc/matcher.hpp"

#include <algorithm>

namespace taut::ctc {

void Matcher::add(const std::vector<int64_t>& pattern, int64_t free, double boost) {
  int32_t state = 0;
  const int64_t length = std::ssize(pattern) - free;
  for (int64_t matched = 1 - free; const int64_t symbol : pattern) {
    state = states_[state].children.try_emplace(symbol, states_.size()).first->second;
    if (state == std::ssize(states_)) states_.emplace_back().symbol = symbol;
    const double share =
        matched < length ? static_cast<double>(matched) / static_cast<double>(length) : 0;
    states_[state].credit = std::max(states_[state].credit, boost * share);
    ++matched;
  }
  State& end = states_[state];
  end.boost = end.ends_pattern ? std::max(end.boost, boost) : boost;
  end.ends_pattern = true;
}

// The states are linked breadth first, since a state falls back to a shorter one.
void Matcher::link() {
  std::vector<int32_t> order = {0};
  for (size_t i = 0; i < order.size(); ++i) {
    for (const auto& [symbol, child] : states_[order[i]].children) {
      State& state = states_[child];
      state.fallback = i == 0 ? 0 : next(states_[order[i]].fallback, symbol);
      state.boost += states_[state.fallback].boost;
      state.credit = std::max(state.credit, states_[state.fallback].credit);
      largest_boost_ = std::max(largest_boost_, state.boost);
      largest_credit_ = std::max(largest_credit_, state.credit);
      order.push_back(child);
    }
  }
}

int32_t Matcher::next(int32_t state, int64_t symbol) const {
  for (;; state = states_[state].fallback) {
    const auto child = states_[state].children.find(symbol);
    if (child != states_[state].children.end()) return child->second;
    if (state == 0) return 0;
  }
}

}  // namespace taut::ctc
