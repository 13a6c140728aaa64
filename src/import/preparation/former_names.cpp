#include "import/preparation/former_names.hpp"

#include "base/globs.hpp"

namespace taut {

std::set<std::string> FormerNames::matching(const std::vector<std::string>& globs,
                                            const std::vector<std::string>& weights,
                                            std::string_view option, std::string_view what) const {
  const std::set<std::string> eligible(weights.begin(), weights.end());
  std::vector<std::string> candidates = weights;
  for (const auto& [former, weight] : names_) {
    if (eligible.contains(weight)) candidates.push_back(former);
  }
  std::set<std::string> chosen;
  for (const std::string& name : taut::matching(globs, candidates, option, what)) {
    if (eligible.contains(name)) chosen.insert(name);
    for (auto [entry, end] = names_.equal_range(name); entry != end; ++entry) {
      if (eligible.contains(entry->second)) chosen.insert(entry->second);
    }
  }
  return chosen;
}

}  // namespace taut
