#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "train/element.hpp"
#include "train/settings.hpp"

// Every optimizer is one of three rules: SGD, the Adam family and the adaptive family. A rule is a
// formula, which is compiled, and the factors in it, which are fed anew for each step.

namespace taut {

/// Where training stands.
struct Moment {
  /// The number of this update of the weight, from 1.
  int64_t update = 1;
  /// The schedule's factor on the learning rate.
  double lr_factor = 1;
  double loss_scale = 1;
  /// The loss scale of the previous update.
  double previous_loss_scale = 1;
};

using Factors = std::array<double, factor_count>;
Factors factors_for(const Settings& settings, const Moment& now);

/// The formula depends on the switches and on whether there is momentum, but on no other number.
void trace_update(const Settings& settings, Element& x);

/// Returns the prefixes of the state that each weight has.
std::vector<std::string_view> state_prefixes(const Settings& settings);
/// Whether the state is a square or a magnitude, and so is never negative.
bool is_unsigned_state(const Settings& settings, std::string_view prefix);

}  // namespace taut
