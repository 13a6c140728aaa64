#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "taut/trainer.hpp"

namespace taut::report {

/// The history of a run. The integers are the trainer's step counts.
struct Training {
  std::vector<std::pair<int64_t, double>> losses;
  std::vector<std::pair<int64_t, EpochReport>> epochs;
  std::optional<Profile> profile;
};

/// Writes one self-contained HTML file, with no scripts.
void save_page(const std::string& path, const std::string& title, const Plan& plan,
               const Training& training = {});

std::string memory_sections(const Plan& plan);
std::string training_sections(const Training& training);

}  // namespace taut::report
