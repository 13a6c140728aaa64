#include "tune/tuning.hpp"

#include <cmath>

#include "base/errors.hpp"
#include "tune/adapters.hpp"
#include "tune/head.hpp"
#include "tune/narrow_weights.hpp"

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
  return lora;
}

}  // namespace

bool tune(const Tunable& tunable, const TuningRequest& request, Tuning& record) {
  const bool adds_head = request.head && completed(*request.head) != record.head;
  const bool adds_lora = request.lora && completed(*request.lora) != record.lora;
  if (record.lora && (adds_head || adds_lora)) {
    fail<InputError>(
        "the checkpoint has adapters, and was made with {}\n  hint: leave that option out to go on "
        "with it, or export it to merge them and start from the result.",
        adds_lora ? fmt::format("other settings for LoRA: rank {}, alpha {} and {}",
                                record.lora->rank, *record.lora->alpha,
                                record.lora->targets.empty() ? "the default targets"
                                                             : quoted_list(record.lora->targets))
                  : "another head or none");
  }
  std::vector<std::string> new_weights;
  if (adds_head)
    new_weights = add_head(tunable, record.head.emplace(completed(*request.head)), request.seed);
  if (adds_lora) {
    const LoRA& lora = record.lora.emplace(completed(*request.lora));
    record.adapters = add_adapters(tunable, lora, new_weights, request.seed);
    record.narrow_weights = narrow_frozen_weights(tunable, lora.frozen, request.trained);
  }
  return adds_head || adds_lora;
}

void merge_adapters(onnx::Model& model, const Tuning& record,
                    const std::optional<std::string>& folder) {
  if (!record.lora) return;
  widen_frozen_weights(model, record.narrow_weights, folder);
  fold_adapters(model, *record.lora, record.adapters, folder);
}

}  // namespace taut
