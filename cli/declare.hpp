#pragma once

// For the two files that declare flags. CLI11 is slow to compile, so no other includes it.

#include <CLI/CLI.hpp>

#include "flags.hpp"
#include "words.hpp"

namespace taut::cli {

inline CLI::Validator at_least(uint64_t minimum) {
  const auto check = [minimum](const std::string& text) -> std::string {
    if (parse_number<uint64_t>(text) >= minimum) return "";
    return "needs a whole number of at least " + std::to_string(minimum) + ", not " + text;
  };
  return {check, ""};
}

/// One value each time it is given, so that it never swallows the model's path.
inline CLI::Option* add_repeated(CLI::App& command, const std::string& flag,
                                 std::vector<std::string>& values, const std::string& type,
                                 const std::string& help) {
  return command.add_option(flag, values, help)->allow_extra_args(false)->type_name(type);
}

/// Declares the flags of a training recipe, and returns them.
std::vector<const CLI::Option*> add_training(CLI::App& command, TrainingFlags& training);

}  // namespace taut::cli
