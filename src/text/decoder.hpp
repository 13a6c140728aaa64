#pragma once

#include <functional>
#include <string>
#include <vector>

#include "text/setting.hpp"

namespace taut::text {

/// Joins tokens into text, as tokenizer.json's "decoder" says.
class Decoder {
 public:
  using Tokens = std::vector<std::string>;
  using Step = std::function<void(Tokens&)>;

  explicit Decoder(const Setting& setting);

  std::string decode(Tokens tokens) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace taut::text
