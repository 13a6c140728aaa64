#pragma once

#include <optional>
#include <string>
#include <vector>

namespace taut::cli {

struct Arguments {
  std::vector<std::string> words;
  /// The path of the config file.
  std::optional<std::string> config;
};

/// Replaces `--config FILE` by the flags in that file which the other words do not give.
Arguments with_config(std::vector<std::string> words);

}  // namespace taut::cli
