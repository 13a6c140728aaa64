#include "tune/tuning.hpp"

#include <algorithm>
#include <cmath>

#include "base/errors.hpp"
#include "tune/adapters.hpp"
#include "tune/head.hpp"
#include "tune/narrow_weights.hpp"
#include "tune/stored_settings.hpp"

namespace taut {
namespace {

LinearHead completed(LinearHead head) {
  require<InputError>(head.classes >= 1, "a head needs at least 1 class, but has {}", head.classes);
  require<InputError>(!head.output.empty(), "a head's output needs a name");
  require<InputError>(head.mask.empty() || head.pooling != LinearHead::Pooling::first,
                      "a head's mask is for the mean, not for the first position");
  if (!head.mask.empty()) head.pooling = LinearHead::Pooling::mean;
  return head;
}

LoRA completed(LoRA lora) {
  require<InputError>(lora.rank >= 1, "LoRA's rank must be at least 1, but is {}", lora.rank);
  lora.alpha = lora.alpha.value_or(static_cast<double>(lora.rank));
  require<InputError>(*lora.alpha > 0 && std::isfinite(*lora.alpha),
                      "LoRA's alpha must be a positive number, but is {}", *lora.alpha);
  require<InputError>(0 <= lora.dropout && lora.dropout < 1,
                      "LoRA's dropout must be at least 0 and below 1, but is {}", lora.dropout);
  return lora;
}

}  // namespace

bool adds_head(const TuningRequest& request, const Tuning& record) {
  return request.head && completed(*request.head) != record.head;
}

bool tune(const Tunable& tunable, TuningRequest request, Tuning& record) {
  std::vector<std::string> still_trained;
  if (request.adapters) still_trained = take_stored_settings(tunable, record, request);
  const bool has_new_head = adds_head(request, record);
  const bool has_new_lora = request.lora && completed(*request.lora) != record.lora;
  if (record.lora && (has_new_head || has_new_lora)) {
    fail<InputError>(
        "the checkpoint has adapters, and was made with {}\n  hint: leave that option out to go on "
        "with it, or export it to merge them and start from the result.",
        has_new_lora ? fmt::format("other settings for LoRA: rank {}, alpha {} and {}",
                                   record.lora->rank, *record.lora->alpha,
                                   record.lora->targets.empty() ? "the default targets"
                                                                : quoted_list(record.lora->targets))
                     : "another head or none");
  }
  if (has_new_head) {
    const LinearHead& head = record.head.emplace(completed(*request.head));
    std::ranges::move(add_head(tunable, head, request.seed), std::back_inserter(still_trained));
  }
  if (has_new_lora) {
    const LoRA& lora = record.lora.emplace(completed(*request.lora));
    record.adapters = add_adapters(tunable, lora, still_trained, request.seed);
    record.narrow_weights = narrow_frozen_weights(tunable, lora.frozen, request.trained);
  }
  return has_new_head || has_new_lora;
}

bool is_new_weight(const Tuning& record, const std::string& name) {
  const auto has_it = [&](const Adapter& each) { return name == each.a || name == each.b; };
  return std::ranges::any_of(record.adapters, has_it) || (record.head && is_head_weight(name));
}

void merge_adapters(onnx::Model& model, const Tuning& record,
                    const std::optional<std::string>& folder) {
  if (!record.lora) return;
  widen_frozen_weights(model, record.narrow_weights, folder);
  fold_adapters(model, *record.lora, record.adapters, folder);
}

}  // namespace taut
