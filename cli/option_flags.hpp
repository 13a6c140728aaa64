#pragma once

// The flags that the library's tables of options give. `Options` is TrainerOptions,
// PredictorOptions or FitOptions.

#include <string>
#include <vector>

#include "flags.hpp"

namespace taut::cli {

struct OptionFlag {
  /// The name has no dashes in front.
  std::string name;
  std::string section, help;
  /// What the help shows after the flag. A switch has none.
  std::string value;
  bool is_repeatable = false;
  /// The default as the help shows it, or "" if there is none.
  std::string usual;
  /// The alternative that has the flag, such as "sgd", if it belongs to one.
  std::string owner;
  /// Why the flag cannot be given together with the others, or "" if it can.
  std::string refusal;
};

/// Lists each flag once, with its defaults added to its help.
template <class Options>
std::vector<OptionFlag> list_flags();

/// Sets the options whose flags are given, and throws UsageError for a malformed value. Returns the
/// complaint about a flag that does not apply, such as --momentum to adamw, or else "".
template <class Options>
std::string apply_flags(const GivenFlags& given, Options& options);

}  // namespace taut::cli
