#pragma once

#include <map>
#include <optional>
#include <vector>

#include "taut/ctc.hpp"

namespace taut::ctc {

/// Finds hotwords in a sequence of labels as it grows (the automaton of Aho and Corasick). A state
/// is the longest ending of the sequence with which some hotword begins.
class Hotwords {
 public:
  Hotwords() = default;
  Hotwords(const SearchOptions& options, int64_t classes);

  bool empty() const { return states_.size() == 1; }
  int32_t start() const { return separator_ ? next(0, *separator_) : 0; }
  int32_t next(int32_t state, int64_t label) const;

  /// The boosts of the hotwords that end on reaching the state, and of those that end if the
  /// sequence ends there.
  double boost(int32_t state) const { return states_[state].boost; }
  double final_boost(int32_t state) const {
    return separator_ ? boost(next(state, *separator_)) : 0;
  }
  /// A share of the boost of a hotword that has begun, which keeps its prefix in the beam.
  double credit(int32_t state) const { return states_[state].credit; }
  /// The most that one label can add to a score.
  double largest_gain() const { return largest_gain_; }

 private:
  struct State {
    std::map<int64_t, int32_t> children;
    int32_t fallback = 0;
    double boost = 0, credit = 0;
  };

  void add(const Hotword& word);
  void link();

  std::vector<State> states_ = {State()};
  std::optional<int64_t> separator_;
  double largest_gain_ = 0;
};

}  // namespace taut::ctc
