#pragma once

#include <cstdint>
#include <map>
#include <vector>

namespace taut::ctc {

/// Finds patterns in a sequence of symbols as it grows (the automaton of Aho and Corasick). A state
/// is the longest ending of the sequence with which some pattern begins, and 0 is the empty one.
class Matcher {
 public:
  /// The first `free` symbols earn no credit. A pattern that is added twice has the larger boost.
  void add(const std::vector<int64_t>& pattern, int64_t free, double boost);
  /// Builds the failure links. Call it after the last `add`.
  void link();

  bool empty() const { return states_.size() == 1; }
  int32_t next(int32_t state, int64_t symbol) const;
  /// The symbol that leads to the state, or -1 for state 0.
  int64_t last_symbol(int32_t state) const { return states_[state].symbol; }
  /// The boosts of the patterns that end on reaching the state.
  double boost(int32_t state) const { return states_[state].boost; }
  /// A share of the boost of a pattern that has begun, which keeps its prefix in the beam.
  double credit(int32_t state) const { return states_[state].credit; }
  double largest_boost() const { return largest_boost_; }
  double largest_credit() const { return largest_credit_; }

 private:
  struct State {
    std::map<int64_t, int32_t> children;
    int64_t symbol = -1;
    int32_t fallback = 0;
    bool ends_pattern = false;
    double boost = 0, credit = 0;
  };

  std::vector<State> states_ = {State()};
  double largest_boost_ = 0, largest_credit_ = 0;
};

}  // namespace taut::ctc
