// The cache holds token i in its row i. The model sees a window on it of a padded length, with the
// spare positions masked. Most models append their new tokens to the window, so the spare positions
// come first, and distances are right for sliding windows too. GroupQueryAttention counts the mask
// and writes into the window, so there they come last.

#include <algorithm>

#include "compile/job_import.hpp"
#include "compile/kv_cache.hpp"
#include "generate/decoder.hpp"
#include "import/census.hpp"
#include "import/filled_inputs.hpp"

namespace taut {
namespace {

constexpr int64_t least_window = 64, least_chunk = 16, most_chunk = 128, capacity_step = 256;

/// Returns `count` numbers that go up from `first`, but stay from 0 to `last`.
Ints rising(int64_t first, int64_t count, int64_t last) {
  Ints numbers(count);
  for (int64_t& number : numbers) number = std::clamp<int64_t>(first++, 0, last);
  return numbers;
}

Tensor vector_of(const Ints& values) { return {{std::ssize(values)}, values}; }

/// The rows' types come from an import, since an export may leave a head's size open.
std::vector<KvCache::Tensor> find_cache(const PreparedModel& model, Job job) {
  constexpr std::string_view past = "past_key_values.";
  std::vector<KvCache::Tensor> found;
  job.outputs = {logits_name};
  for (const TensorInfo& input : job.inputs) {
    if (!input.name.starts_with(past)) continue;
    const std::string output = "present." + input.name.substr(past.size());
    if (!model.has_tensor(output) || !is_filled_in(input, job.inputs)) return {};
    found.push_back({input.name, output});
    job.outputs.push_back(output);
  }
  if (found.empty()) return found;
  const ValueSource no_values = [](const std::string&) { return std::nullopt; };
  Compiled unused;
  const Imported imported =
      JobImporter(model, job, {{{"input_ids", {1, 2}}}}, no_values).import_with_tensors(unused);
  for (KvCache::Tensor& each : found) {
    const auto& [dtype, shape] = imported.tensors.at(each.output).type();
    if (shape.size() != 4 || shape[0] != 1 || shape[2] != 2) return {};
    each.row = {dtype, {shape[1], shape[3]}};
  }
  return found;
}

class CachingDecoder : public Decoder {
 public:
  CachingDecoder(Session& session, const Job& job, int64_t context, bool fills_window)
      : session_(session),
        prefill_(job),
        decode_(job),
        context_(context),
        fills_window_(fills_window) {
    decode_.outputs = {logits_name};
  }
  ~CachingDecoder() override { release(); }

  void start(int64_t most, const Ints& /*source*/) override {
    cached_ = 0;
    // The last row takes the padding of a chunk.
    const int64_t needed = round_up(most + 1, capacity_step);
    // A larger cache saves compiling again, but must not cost a short text its place in the budget.
    if (needed > capacity() || capacity() > (decode_.budget.is_named ? 1 : 4) * needed) {
      release();
      prefill_.cache->capacity = decode_.cache->capacity = needed;
    }
    // A refusal should come before the first token, and not in the middle of the text.
    if (decode_.budget.is_named) session_.prepare(decode_, inputs_for(most - 1, {0}, 1), {});
  }

  /// The last token goes alone, so that a prompt's other tokens need no logits.
  Tensor next_logits(const Ints& tokens) override {
    for (const int64_t last = std::ssize(tokens) - 1; cached_ < last;) {
      const int64_t count = std::min(last - cached_, most_chunk);
      const int64_t length = std::min(padded_length(count, least_chunk), context_ - cached_);
      const auto first = tokens.begin() + cached_;
      session_.run(prefill_, inputs_for(cached_, {first, first + count}, length), {});
      cached_ += count;
    }
    return session_.run(decode_, inputs_for(cached_++, {tokens.back()}, 1), {}).at(logits_name);
  }

 private:
  int64_t capacity() const { return decode_.cache->capacity; }

  void release() {
    session_.forget(prefill_), session_.forget(decode_);
    for (const KvCache::Tensor& each : decode_.cache->tensors)
      session_.weights().forget(cache_state(*decode_.cache, each));
  }

  /// The new tokens are padded on the right to `length`, where no real one can see it.
  Tensors inputs_for(int64_t cached, Ints tokens, int64_t length) const {
    const int64_t last = cached + std::ssize(tokens) - 1;
    tokens.resize(length, tokens.back());
    // A model may have stored its causal mask, for just so many positions.
    const int64_t within = fills_window_ ? length : 0;
    const int64_t window = cached == 0 ? 0
                                       : std::min(padded_length(cached + within, least_window),
                                                  context_ - length + within);
    const int64_t first = fills_window_ ? 0 : window - cached;
    Ints mask(fills_window_ ? std::max(window, length) : window + length);
    std::fill_n(mask.begin() + first, cached + length, 1);
    Tensors inputs = token_inputs(decode_, {{"input_ids", tokens},
                                            {"attention_mask", mask},
                                            {"position_ids", rising(cached, length, last)}});
    if (window > 0) inputs[cache_feed::rows_read] = vector_of(rising(-first, window, cached - 1));
    inputs[cache_feed::new_places] = vector_of(rising(first + cached, length, INT64_MAX));
    inputs[cache_feed::rows_written] = vector_of(rising(cached, length, capacity() - 1));
    return inputs;
  }

  Session& session_;
  Job prefill_, decode_;
  int64_t context_;
  bool fills_window_;
  int64_t cached_ = 0;
};

}  // namespace

std::unique_ptr<Decoder> make_caching_decoder(Session& session, const Job& job, int64_t context) {
  const bool fills_window =
      take_census(session.source().model).counts.contains("com.microsoft.GroupQueryAttention");
  // Without those inputs, a model would count the spare positions as tokens.
  if (has_encoder(job) || !has_input(job, "attention_mask") ||
      !(fills_window || has_input(job, "position_ids")))
    return nullptr;
  Job own = job;
  own.cache = {find_cache(session.source(), job)};
  if (own.cache->tensors.empty()) return nullptr;
  return std::make_unique<CachingDecoder>(session, own, context, fills_window);
}

}  // namespace taut
