#pragma once

#include <memory>
#include <span>
#include <vector>

#include "session/session.hpp"

namespace taut {

/// Runs a language model on one sequence that grows. It owns jobs of its session, and a cache
/// there, which go when it does.
class Decoder {
 public:
  Decoder() = default;
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  virtual ~Decoder() = default;

  /// Starts a sequence of at most `most` tokens. An encoder reads `source`, if there is one.
  virtual void start(int64_t most, const Ints& source) = 0;
  /// Returns the logits of the token after these. They must start with those of the last call.
  virtual Tensor next_logits(const Ints& tokens) = 0;
};

inline constexpr const char* logits_name = "logits";

bool has_input(const Job& job, std::string_view name);
inline bool has_encoder(const Job& job) { return has_input(job, "decoder_input_ids"); }

/// Returns those of the arrays that the job takes, in its types. Each is a batch of one.
Tensors token_inputs(const Job& job, const std::map<std::string, Ints>& arrays);

/// Returns the length to which so many positions are padded, so that few programs serve all.
int64_t padded_length(int64_t length, int64_t least);

/// Returns null unless the model has a cache that works at a fixed length. `job` is for inference,
/// and has no outputs yet. The model has `context` positions.
std::unique_ptr<Decoder> make_caching_decoder(Session& session, const Job& job, int64_t context);
/// Works for any causal model, by running all the tokens so far for each new one.
std::unique_ptr<Decoder> make_repeating_decoder(Session& session, const Job& job, int64_t context);

}  // namespace taut
