#pragma once

// What `Generator::generate` and `Trainer::generate` take and return.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "taut/table.hpp"
#include "taut/tokenizer.hpp"

namespace taut {

/// A text to go on from, a chat to answer, or token ids. An encoder reads it, if there is one.
using Prompt = std::variant<std::string, Messages, std::vector<int64_t>>;

/// A setting that is left out comes from the model's generation_config.json.
struct GenerationOptions {
  int64_t max_tokens = 256;
  std::optional<double> temperature;
  std::optional<int64_t> top_k;
  std::optional<double> top_p;
  std::optional<double> repetition_penalty;
  uint64_t seed = 0;
  /// Gets the text that each new token completes, which may be empty. If it returns false, that
  /// token is the last. It must not call the object that generates.
  std::function<bool(std::string_view text)> on_token;
};

struct Generation {
  enum class End : uint8_t { stop_token, max_tokens, context_length, on_token };

  /// The new text, without special tokens. It is empty if the model has no tokenizer.
  std::string text;
  /// The new tokens, with the one that stopped them.
  std::vector<int64_t> tokens;
  End ended_by = End::max_tokens;
  /// It counts from the first new token on, and is 0 if that was the only one.
  double tokens_per_second = 0;
};

/// As for the other options, this is the form that the C API takes.
void read_options(std::string_view json, GenerationOptions& options);
std::string options_to_json(const GenerationOptions& options);

namespace table {

inline Choices choices(Generation::End) {
  return {"stop_token", "max_tokens", "context_length", "on_token"};
}

void list_fields(GenerationOptions& x, auto field) {
  field(x.max_tokens, "max_tokens", "The most new tokens", {.section = "Sampling", .minimum = 1});
  field(x.temperature, "temperature", "0 takes the likeliest token; by default as the model says",
        {.minimum = 0});
  field(x.top_k, "top_k", "Draw from so many of the likeliest tokens; 0 for all", {.minimum = 0});
  field(x.top_p, "top_p", "Draw from the likeliest tokens that together have this probability");
  field(x.repetition_penalty, "repetition_penalty",
        "Above 1, this makes earlier tokens less likely");
  // The command's --seed is that of the job.
  field(x.seed, "seed", "The key of the draws", {.flag = no_flag});
}

}  // namespace table
}  // namespace taut
