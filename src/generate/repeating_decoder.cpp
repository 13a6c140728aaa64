// The sequence is padded on the right, which a causal model's earlier positions cannot see.

#include "compile/kv_cache.hpp"
#include "data/inputs.hpp"
#include "generate/decoder.hpp"

namespace taut {
namespace {

constexpr const char* encoder_result = "encoder_last_hidden_state";

class RepeatingDecoder : public Decoder {
 public:
  RepeatingDecoder(Session& session, const Job& job, int64_t context)
      : session_(session),
        encoder_(job),
        decoder_(job),
        tokens_name_(has_encoder(job) ? "decoder_input_ids" : "input_ids"),
        context_(context) {
    encoder_.outputs = {encoder_result};
    decoder_.outputs = {logits_name};
    decoder_.cache.emplace();
    // The live rows would have another size, and so another program, every few tokens.
    decoder_.compiler.pack_rows = experimental::RowPacking::never;
    if (has_encoder(job) && session.source().has_tensor(encoder_result))
      decoder_.stored = {encoder_result};
    const TensorInfo& input = *std::ranges::find(job.inputs, tokens_name_, &TensorInfo::name);
    if (input.shape && input.shape->size() == 2 && fixed_size(input.shape->back()))
      fixed_length_ = *fixed_size(input.shape->back());
  }
  ~RepeatingDecoder() override { session_.forget(encoder_), session_.forget(decoder_); }

  void start(int64_t most, const Ints& source) override {
    require<InputError>(
        most <= fixed_length_.value_or(most),
        "the model was exported for {} tokens, but the prompt and max_tokens come to "
        "{}",
        fixed_length_.value_or(0), most);
    if (!has_encoder(decoder_)) return;
    source_ =
        token_inputs(decoder_, {{"input_ids", source}, {"attention_mask", Ints(source.size(), 1)}});
    if (decoder_.stored.empty()) return;
    const Tensors results = session_.run(encoder_, inputs_for({0}), {});
    source_[stored_name(encoder_result)] = results.at(encoder_result);
  }

  Tensor next_logits(const Ints& tokens) override {
    return session_.run(decoder_, inputs_for(tokens), {}).at(logits_name);
  }

 private:
  Tensors inputs_for(Ints tokens) const {
    const int64_t count = std::ssize(tokens);
    const int64_t length = fixed_length_.value_or(std::min(padded_length(count, 8), context_));
    tokens.resize(length, tokens.back());
    Tensors inputs = source_;
    const char* mask = has_encoder(decoder_) ? "decoder_attention_mask" : "attention_mask";
    inputs.merge(token_inputs(decoder_, {{tokens_name_, tokens},
                                         {mask, Ints(length, 1)},
                                         {"position_ids", indices_up_to(length)}}));
    require_all_given(decoder_.inputs, keys_of(inputs));
    inputs[cache_feed::position] = Tensor({1}, Ints{count - 1});
    return inputs;
  }

  Session& session_;
  Job encoder_, decoder_;
  std::string tokens_name_;
  int64_t context_;
  std::optional<int64_t> fixed_length_;
  Tensors source_;
};

}  // namespace

std::unique_ptr<Decoder> make_repeating_decoder(Session& session, const Job& job, int64_t context) {
  return std::make_unique<RepeatingDecoder>(session, job, context);
}

}  // namespace taut
