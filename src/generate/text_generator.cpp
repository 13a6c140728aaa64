#include "generate/text_generator.hpp"

#include <chrono>

#include "base/elements.hpp"
#include "data/texts/model_tokenizer.hpp"
#include "formats/folders/settings_file.hpp"
#include "generate/sampler.hpp"
#include "generate/text_stream.hpp"
#include "ops/random.hpp"
#include "options/json.hpp"
#include "runtime/interruption.hpp"

namespace taut {
namespace {

using Clock = std::chrono::steady_clock;
using End = Generation::End;

double draw_for(uint64_t seed, int64_t step) {
  float draw = 0;
  draw_uniform(random_key(seed, Stream::inference, 0), step, {&draw, 1});
  return draw;
}

}  // namespace

TextGenerator::TextGenerator(Session& session, Job job)
    : settings_(session.source().model), has_encoder_(has_encoder(job)) {
  require<InputError>(has_input(job, "input_ids") && session.source().has_tensor(logits_name),
                      "to generate, a model needs the input \"input_ids\" and the output \"{}\"",
                      logits_name);
  require<InputError>(!has_encoder_ || !settings_.first_tokens.empty(),
                      "the model's folder names no decoder_start_token_id to generate from");
  if (!has_encoder_) settings_.first_tokens.clear();
  if (!settings_.ignored.empty()) {
    session.warn(fmt::format("Taut generates without these settings of the model: {}",
                             quoted_list(settings_.ignored)));
  }
  const onnx::Model& model = session.source().model;
  const bool has_tokenizer = has_file(model, "tokenizer.json");
  if (has_tokenizer && !job.budget.is_on_device) job.budget.session_bytes += tokenizer_bytes(model);
  decoder_ = make_caching_decoder(session, job, settings_.context);
  if (!decoder_) decoder_ = make_repeating_decoder(session, job, settings_.context);
  if (!has_tokenizer) return;
  tokenizer_ = open_tokenizer(model);
  if (settings_.stop_tokens.empty() && tokenizer_->end_id())
    settings_.stop_tokens = {*tokenizer_->end_id()};
}

Ints TextGenerator::tokens_of(const Prompt& prompt) const {
  if (const auto* ids = std::get_if<std::vector<int64_t>>(&prompt)) return *ids;
  require<InputError>(
      tokenizer_.has_value(),
      "the model has no tokenizer.json in its folder, so the prompt must be token ids");
  const auto* text = std::get_if<std::string>(&prompt);
  return text ? tokenizer_->encode(*text)
              : tokenizer_->chat(std::get<Messages>(prompt), {.generation_prompt = true});
}

Generation TextGenerator::generate(const Prompt& prompt, const GenerationOptions& options) {
  const Sampling sampling = settings_.sampling_for(validated(options));
  const Ints given = tokens_of(prompt);
  require<InputError>(!given.empty(), "the prompt has no tokens to go on from");
  require<InputError>(std::ranges::min(given) >= 0, "the prompt has the token id {}",
                      std::ranges::min(given));
  require<InputError>(std::ssize(given) + !has_encoder_ <= settings_.context,
                      "the prompt is too long: it has {} tokens, and the model {} positions",
                      given.size(), settings_.context);
  Ints tokens = has_encoder_ ? Ints{settings_.first_tokens[0]} : given;
  const int64_t count = std::min(options.max_tokens, settings_.context - std::ssize(tokens));
  decoder_->start(std::ssize(tokens) + count, given);

  Generation result = {.ended_by =
                           count < options.max_tokens ? End::context_length : End::max_tokens};
  std::set<int64_t> earlier(tokens.begin(), tokens.end());
  std::optional<TextStream> stream;
  if (tokenizer_) stream.emplace(*tokenizer_);
  Clock::time_point first;
  for (int64_t step = 0; step < count; ++step) {
    check_interruption();
    int64_t token = 0;
    if (step + 1 < std::ssize(settings_.first_tokens)) {
      token = settings_.first_tokens[step + 1];
    } else {
      Tensor logits = cast(decoder_->next_logits(tokens), DType::f32);
      token = choose_token(logits.mutable_values<float>(), sampling, earlier,
                           draw_for(options.seed, step));
    }
    if (step == 0) first = Clock::now();
    if (step > 0) {
      result.tokens_per_second =
          static_cast<double>(step) / std::chrono::duration<double>(Clock::now() - first).count();
    }
    tokens.push_back(token), result.tokens.push_back(token), earlier.insert(token);

    const bool stops = settings_.stop_tokens.contains(token);
    std::string piece = stream && !stops ? stream->add(token) : "";
    if (stream && (stops || step + 1 == count)) piece += stream->rest();
    result.text += piece;
    const bool goes_on = !options.on_token || options.on_token(piece);
    if (stops || !goes_on) {
      result.ended_by = stops ? End::stop_token : End::on_token;
      break;
    }
  }
  return result;
}

}  // namespace taut
