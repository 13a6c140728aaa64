#include "fit/journal.hpp"

#include <nlohmann/json.hpp>

#include "base/elements.hpp"
#include "base/file.hpp"

namespace taut {
namespace {

using Json = nlohmann::ordered_json;

// The names in a model need not be valid UTF-8.
std::string line_of(const Json& record) {
  return record.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

Journal::Journal(const FitOptions& options) : log_path_(options.log), report_path_(options.report) {
  if (report_path_) check_writable(*report_path_);
  if (!log_path_) return;
  log_.open(*log_path_, std::ios::app);
  if (!log_) fail_on_file("open", *log_path_);
}

void Journal::append(const std::string& line) {
  // At once, for those who follow the file.
  if (!(log_ << line << '\n' << std::flush)) fail_on_file("write", *log_path_);
}

void Journal::note_loss(int64_t count, double loss) {
  // That is far more than the page draws, so merging neighbours hardly changes its curve.
  constexpr size_t most_losses = 8192;
  auto& losses = training_.losses;
  if (steps_in_last_ == 0 && losses.size() == most_losses) {
    for (size_t i = 0; i < most_losses; i += 2)
      losses[i / 2] = {losses[i + 1].first, (losses[i].second + losses[i + 1].second) / 2};
    losses.resize(most_losses / 2);
    steps_per_loss_ *= 2;
  }
  if (steps_in_last_ == 0) losses.emplace_back();
  auto& [last_step, mean] = losses.back();
  last_step = count, mean += (loss - mean) / static_cast<double>(++steps_in_last_);
  steps_in_last_ %= steps_per_loss_;
}

void Journal::note_step(const Progress& now, int64_t count, const Plan& plan) {
  if (report_path_) {
    note_loss(count, now.results.at("loss").item());
    if (!plan_ || plan.total_bytes > plan_->total_bytes) plan_ = plan;
  }
  if (!log_path_) return;
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start_;
  Json record = {
      {"event", "step"}, {"step", count}, {"epoch", now.epoch}, {"seconds", time.count()}};
  for (const auto& [name, value] : now.results) {
    if (!value.shape().empty() || record.contains(name)) continue;
    record[name] = value.dtype() == DType::boolean ? Json(value.item() != 0) : Json(value.item());
  }
  append(line_of(record));
}

void Journal::note_epoch(const EpochReport& report, int64_t count) {
  if (report_path_) training_.epochs.emplace_back(count, report);
  if (!log_path_) return;
  Json record = {{"event", "epoch"},      {"step", count},
                 {"epoch", report.epoch}, {"seconds", report.seconds},
                 {"loss", report.loss},   {"skipped_steps", report.skipped_steps}};
  if (report.validation_loss) record["validation_loss"] = *report.validation_loss;
  if (report.validation_accuracy) record["validation_accuracy"] = *report.validation_accuracy;
  append(line_of(record));
}

void Journal::finish(const std::string& title, const std::optional<Profile>& profile) {
  // A run that made no step leaves the page as it is.
  if (!plan_) return;
  training_.profile = profile;
  report::save_page(*report_path_, title, *plan_, training_);
}

}  // namespace taut
