#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ctc/matcher.hpp"
#include "ctc/scratch.hpp"
#include "taut/ctc.hpp"

namespace taut::ctc {

/// Finds hotwords in a sequence of labels as it grows. Those that are text are sought in the
/// characters that the labels spell, so it does not matter which tokens the model chooses.
class Hotwords {
 public:
  Hotwords() = default;
  Hotwords(const SearchOptions& options, int64_t classes);

  bool empty() const { return of_labels_.empty() && of_text_.empty(); }
  HotwordState start() const;
  /// Moves the state on by a label, and returns the boosts of the hotwords that this completes.
  double advance(HotwordState& state, int64_t label) const;
  /// The boosts of the hotwords that are complete if the sequence ends here.
  double final_boost(HotwordState state) const;
  /// A share of the boost of a hotword that has begun, which keeps its prefix in the beam.
  double credit(const HotwordState& state) const {
    return of_labels_.credit(state.labels) + of_text_.credit(state.text);
  }
  /// Returns the most that this label, or any label, can add to a score.
  double largest_gain(int64_t label) const { return gains_.empty() ? 0 : gains_[label]; }
  double largest_gain() const { return largest_gain_; }

 private:
  void add_labels(const Hotword& word);
  void add_text(const Hotword& word);
  void bound_gains(int64_t classes);
  /// Calls emit(symbol) for each symbol that the text matcher gets for this character.
  template <class Emit>
  void symbols_of(char32_t character, const Emit& emit) const;
  double advance_text(int32_t& state, char32_t character) const;

  Matcher of_labels_, of_text_;
  std::optional<int64_t> separator_;
  /// What each class spells, if there is a vocabulary.
  std::vector<std::string> texts_;
  /// Without spaces, any character may begin or end a word.
  bool has_spaces_ = false;
  std::vector<double> gains_;
  double largest_gain_ = 0;
};

}  // namespace taut::ctc
