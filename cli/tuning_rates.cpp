#include "tuning_rates.hpp"

#include <algorithm>

namespace taut::cli {

void use_tuning_rates(TrainerOptions& options) {
  constexpr double for_new_weights = 5e-4, for_pretrained_weights = 5e-5;
  auto* adam = std::get_if<Adam>(&options.optimizer);
  auto* adamw = std::get_if<AdamW>(&options.optimizer);
  if (!adam && !adamw) return;
  const auto names_head = [](const std::string& glob) { return glob.starts_with("head."); };
  const bool trains_only_new =
      options.lora || options.adapters ||
      (!options.train.empty() && std::ranges::all_of(options.train, names_head));
  (adam ? adam->lr : adamw->lr) = trains_only_new ? for_new_weights : for_pretrained_weights;
  // The user's own groups come later, and so win.
  if (options.head && !trains_only_new && options.train.empty())
    options.groups.insert(options.groups.begin(), {"head.*", {{"lr", for_new_weights}}});
}

}  // namespace taut::cli
