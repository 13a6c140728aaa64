#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "taut/trainer.hpp"

namespace taut::report {

/// How a run went. The numbers are the trainer's counts of steps.
struct Training {
  std::vector<std::pair<int64_t, double>> losses;
  std::vector<std::pair<int64_t, EpochReport>> epochs;
  std::optional<Profile> profile;
};

/// One HTML file with no script, which loads nothing.
void save_page(const std::string& path, const std::string& title, const Plan& plan,
               const Training& training = {});

std::string memory_sections(const Plan& plan);
std::string training_sections(const Training& training);

}  // namespace taut::report
