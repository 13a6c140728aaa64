#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace taut::cli {

struct Config {
  std::optional<std::string> path;
  /// The keys that are in the C API's form, as JSON objects for read_options; "" if there are none.
  std::string options, fit_options;
  /// Whether a Predictor lacks any of those options.
  bool is_for_training = false;
};

/// Takes `--config FILE` out of the words, of which the first is the command. Adds the file's flags
/// that are not typed, and returns its other keys. `is_flag` says whether the command has a flag.
Config take_config(std::vector<std::string>& words,
                   const std::function<bool(const std::string&)>& is_flag);

}  // namespace taut::cli
