#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "config.hpp"
#include "taut/ctc.hpp"
#include "taut/trainer.hpp"

namespace taut::cli {

/// The flags contradict each other or leave something open.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The values of the given flags that stand for the library's options, by names without the leading
/// dashes. A switch's value is "true" or "false". An option whose flag is not given takes the
/// checkpoint's value, or else its default.
using GivenFlags = std::map<std::string, std::vector<std::string>>;

// The structs hold the flags that are the command's own.

struct ModelFlags {
  std::string path, variant;

  Model open() const { return {path, variant}; }
};

/// What every command that compiles a model takes.
struct JobFlags {
  ModelFlags model;
  /// Each is FILE or NAME=FILE.
  std::vector<std::string> data;
  GivenFlags given;
  Config config;
  /// These say how rows are read.
  std::optional<std::string> text_column, label_column;
  std::optional<int64_t> max_length;

  // Only training has these.
  bool weights_only = false, probabilities = false;
  std::optional<std::string> log_probs;
};

struct InspectFlags {
  ModelFlags model;
  std::optional<std::string> tensor;
  /// Each is NAME=2,3.
  std::vector<std::string> shapes;
};

struct PlanFlags {
  JobFlags job;
  /// Each is NAME=2,3.
  std::vector<std::string> shapes;
  std::optional<std::string> report;
  bool schedule = false;
  std::vector<std::string> tensors;
  std::optional<int64_t> batch_size;
};

struct ProfileFlags {
  bool is_printed = false;
  std::optional<std::string> trace;

  bool is_wanted() const { return is_printed || trace; }
};

struct TrainFlags {
  JobFlags job;
  ProfileFlags profile;
  std::vector<std::string> validation;
  bool resume = false, partial_weights = false;
  std::optional<std::string> output, load_weights, save_weights, save_adapters;
  std::optional<std::string> results;
  /// Each is NAME=all, final, sum or a period.
  std::vector<std::string> keep;
};

struct EvaluateFlags {
  JobFlags job;
  std::optional<int64_t> batch_size;
};

struct RunFlags {
  JobFlags job;
  ProfileFlags profile;
  std::optional<int64_t> batch_size;
  std::optional<std::string> output;
};

struct GenerateFlags {
  JobFlags job;
  std::string prompt;
  bool chat = false;
  std::optional<std::string> system;
};

struct ExportFlags {
  ModelFlags model;
  std::string output;
  ExportOptions options;
};

struct DecodeFlags {
  std::string scores;
  std::optional<std::string> vocabulary;
  std::optional<std::string> lengths;
  std::optional<int64_t> blank;
  /// Absent if the file's shape is to decide.
  std::optional<bool> batch_major;
  bool greedy = false;
  /// Each is WORDS or WORDS=BOOST.
  std::vector<std::string> hotwords;
  std::optional<std::string> language_model, lexicon;
  ctc::SearchOptions search;
  ctc::PlanOptions plan;
};

}  // namespace taut::cli
