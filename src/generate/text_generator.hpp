#pragma once

#include <memory>
#include <optional>

#include "generate/decoder.hpp"
#include "generate/settings.hpp"

namespace taut {

/// Generates with the weights of a session, which must outlive it.
class TextGenerator {
 public:
  /// `job` comes from the session's make_job. Throws InputError if the model is no language model.
  TextGenerator(Session& session, Job job);

  Generation generate(const Prompt& prompt, const GenerationOptions& options);

 private:
  Ints tokens_of(const Prompt& prompt) const;

  GenerationSettings settings_;
  std::optional<Tokenizer> tokenizer_;
  bool has_encoder_;
  std::unique_ptr<Decoder> decoder_;
};

}  // namespace taut
