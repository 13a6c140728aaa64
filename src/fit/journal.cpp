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

void Journal::note_step(const Progress& now, int64_t count, const Plan& plan) {
  if (report_path_) {
    training_.losses.push_back({count, now.results.at("loss").item()});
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
