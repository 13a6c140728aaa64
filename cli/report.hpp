#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "taut/ctc.hpp"
#include "taut/experimental.hpp"
#include "taut/model.hpp"
#include "taut/plan.hpp"
#include "taut/trainer.hpp"

namespace taut::cli {

struct PlanReport {
  Plan plan;
  bool is_training = false;
  /// The schedule is present if either of the next two members asks for it.
  std::optional<experimental::Schedule> schedule;
  bool shows_schedule = false;
  std::vector<std::string> tensors;
};

/// One of a sample's best paths.
struct Transcript {
  ctc::Path path;
  /// Without a vocabulary, this holds the labels' numbers.
  std::string text;
};
using Transcripts = std::vector<std::vector<Transcript>>;

/// How the results of the commands are written to standard output.
struct Report {
  void (*inspection)(const Inspection& inspection);
  void (*lineage)(const experimental::Lineage& lineage);
  void (*plan)(const PlanReport& report);
  /// Called as each epoch ends.
  void (*epoch)(const EpochReport& epoch, int64_t epochs);
  /// Called once training has ended and the model is written.
  void (*history)(const History& history, const std::optional<Profile>& profile);
  void (*metrics)(const std::map<std::string, double>& metrics);
  void (*outputs)(const Tensors& outputs, const std::optional<Profile>& profile);
  void (*transcripts)(const Transcripts& samples, bool is_ranked);
};

/// Tables for people.
extern const Report text_report;
/// One document for scripts.
extern const Report json_report;

/// Returns a line such as "epoch 2/3  loss 0.4012  validation loss 0.4127  1.3 s".
std::string describe_epoch(const EpochReport& epoch, int64_t epochs);

}  // namespace taut::cli
