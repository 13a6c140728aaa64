#include <fmt/core.h>

#include <cstdio>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "option_flags.hpp"
#include "options.hpp"
#include "taut/generator.hpp"

namespace taut::cli {
namespace {

Prompt prompt_of(const GenerateFlags& flags) {
  if (!flags.chat) return flags.prompt;
  std::vector<Message> turns = {{"user", flags.prompt}};
  if (flags.system) turns.insert(turns.begin(), {"system", *flags.system});
  return Messages(turns);
}

}  // namespace

void generate_command(const GenerateFlags& flags, bool as_json) {
  const PredictorOptions job = predictor_options(flags.job);
  GenerationOptions options = {.seed = job.seed};
  apply_flags(flags.job.given, options);
  if (!as_json) {
    options.on_token = [](std::string_view text) {
      fmt::print("{}", text);
      // A reader that has gone, such as `head`, ends the text.
      return std::fflush(stdout) == 0;
    };
  }
  Generator generator(flags.job.model.open(), job);
  const Generation result = generator.generate(prompt_of(flags), options);
  if (as_json) {
    const nlohmann::ordered_json document = {
        {"text", result.text},
        {"tokens", result.tokens},
        {"tokens_per_second", result.tokens_per_second},
        {"ended_by", table::choices(result.ended_by)[static_cast<size_t>(result.ended_by)]}};
    fmt::print("{}", document.dump(2));
  }
  fmt::print("\n");
}

}  // namespace taut::cli
