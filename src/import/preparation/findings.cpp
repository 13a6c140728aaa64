#include "import/preparation/findings.hpp"

#include <algorithm>

#include "base/errors.hpp"

namespace taut {

void Findings::add_repair(std::string_view what, const std::vector<std::string>& names) {
  if (!names.empty()) repairs.push_back(fmt::format("{}: {}", what, quoted_list(names)));
}

void Findings::add_note(std::string_view what, const std::vector<std::string>& names) {
  if (!names.empty()) notes.push_back(fmt::format("{}: {}", what, quoted_list(names)));
}

void Findings::add_fault(std::string_view what, const std::vector<std::string>& weights,
                         std::string_view way_forward) {
  if (weights.empty()) return;
  faults.push_back(
      {fmt::format("{}: {}\n  hint: {}.", what, quoted_list(weights), way_forward), weights});
}

void Findings::require_no_fault(const std::vector<std::string>& trained,
                                bool stops_gradients) const {
  for (const Fault& fault : faults) {
    if (fault.is_lost_stop && stops_gradients) continue;
    const bool matters = fault.weights.empty() ||
                         std::ranges::find_first_of(fault.weights, trained) != fault.weights.end();
    require<UnsupportedError>(!matters, "the model would not train rightly, since {}",
                              fault.message);
  }
}

}  // namespace taut
