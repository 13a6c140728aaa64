#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "report/drawing.hpp"
#include "report/page.hpp"

namespace taut::report {
namespace {

constexpr size_t most_points = 900, most_kernels = 15;
constexpr Paint step_paint = {"steps", "#9fc0ee"}, epoch_paint = {"mean of each epoch", "#3b7dd8"},
                validation_paint = {"validation", "#ee8434"};

/// Each point is the mean of a few steps, if there are too many to draw.
Chart::Points step_curve(const Training& training) {
  const size_t stride = (training.losses.size() + most_points - 1) / most_points;
  Chart::Points points;
  for (size_t start = 0; start < training.losses.size(); start += stride) {
    const size_t end = std::min(start + stride, training.losses.size());
    double sum = 0;
    for (size_t i = start; i < end; ++i) sum += training.losses[i].second;
    points.emplace_back(training.losses[end - 1].first, sum / static_cast<double>(end - start));
  }
  return points;
}

std::string loss_curves(const Training& training) {
  Chart::Points steps = step_curve(training), epochs, validation;
  for (const auto& [step, report] : training.epochs) {
    epochs.emplace_back(step, report.loss);
    if (report.validation_loss) validation.emplace_back(step, *report.validation_loss);
  }
  Axis loss = {.most = 0};
  for (Chart::Points* curve : {&steps, &epochs, &validation}) {
    std::erase_if(*curve, [](const auto& point) { return !std::isfinite(point.second); });
    for (const auto& point : *curve)
      loss.least = std::min(loss.least, point.second),
      loss.most = std::max(loss.most, point.second);
  }
  Chart chart({.title = "steps",
               .least = static_cast<double>(training.losses.front().first - 1),
               .most = static_cast<double>(training.losses.back().first),
               .is_whole = true},
              loss);
  chart.line(steps, step_paint.colour);
  std::vector<Paint> shown = {step_paint};
  for (const auto& [curve, paint] :
       {std::pair(&epochs, epoch_paint), std::pair(&validation, validation_paint)}) {
    if (curve->empty()) continue;
    chart.line(*curve, paint.colour);
    for (const auto& [step, value] : *curve)
      chart.dot(step, value, paint.colour, fmt::format("{}: {:.5g}", paint.label, value));
    shown.push_back(paint);
  }
  return "<h2>Loss</h2>\n" + legend(shown) + chart.svg("The loss over the steps");
}

std::string epoch_table(const Training& training) {
  std::vector<std::vector<std::string>> rows;
  for (const auto& [step, report] : training.epochs) {
    rows.push_back({std::to_string(report.epoch), fmt::format("{:#.5g}", report.loss),
                    report.validation_loss ? fmt::format("{:#.5g}", *report.validation_loss) : "",
                    report.validation_accuracy
                        ? fmt::format("{:.2f}%", 100 * *report.validation_accuracy)
                        : "",
                    fmt::format("{:.2f}", report.seconds)});
  }
  return rows.empty() ? ""
                      : table({{"epoch"},
                               {"loss", true},
                               {"validation loss", true},
                               {"accuracy", true},
                               {"seconds", true}},
                              rows);
}

std::string slowest_kernels(const Profile& profile) {
  std::vector<std::vector<std::string>> rows;
  const double total = profile.seconds();
  for (const Profile::Kernel& kernel : profile.kernels | std::views::take(most_kernels)) {
    rows.push_back(
        {kernel.name, kernel.types, fmt::format("{:.3f}", 1e3 * kernel.seconds),
         fmt::format("{:.1f}%", 100 * kernel.seconds / total),
         kernel.flops > 0 ? fmt::format("{:.1f}", kernel.flops / kernel.seconds / 1e9) : ""});
  }
  return fmt::format(
      "<h2>The slowest ops</h2>\n<p>A step spends {:.3f} ms in kernels, as the mean of {}.</p>\n{}",
      1e3 * total, profile.runs,
      table({{"kernel"}, {"types"}, {"ms", true}, {"share", true}, {"GFLOP/s", true}}, rows));
}

}  // namespace

std::string training_sections(const Training& training) {
  if (training.losses.empty()) return "";
  return loss_curves(training) + epoch_table(training) +
         (training.profile ? slowest_kernels(*training.profile) : "");
}

}  // namespace taut::report
