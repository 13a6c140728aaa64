#pragma once

#include <memory>

#include "taut/generation.hpp"
#include "taut/model.hpp"
#include "taut/options.hpp"

namespace taut {

/// Writes text with a language model, token by token. The tokenizer and the settings come from the
/// model's folder. Calls from several threads run one at a time.
class Generator {
 public:
  explicit Generator(const Model& model, const PredictorOptions& options = {});
  Generator(Generator&&) noexcept;
  Generator& operator=(Generator&&) noexcept;
  ~Generator();

  Generation generate(const Prompt& prompt, const GenerationOptions& options = {});

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace taut
