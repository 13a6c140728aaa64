#include "taut/plan.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <ostream>

#include "base/errors.hpp"
#include "base/row_share.hpp"

namespace taut {

std::string describe_rows(double share, const std::string& kept_by) {
  if (share > 0.995 && kept_by.empty()) return "";
  return fmt::format("{:.0f}% of the rows run{}{}", 100 * share,
                     kept_by.empty() ? "" : "; padding is kept by ", kept_by);
}

std::string to_string(const Plan& plan) {
  const auto row = [](std::string_view label, int64_t bytes, const std::string& note = "") {
    return fmt::format("{:<16}{:>11}{}{}\n", label, format_bytes(bytes), note.empty() ? "" : "   ",
                       note);
  };
  std::string text = row("weights", plan.weight_bytes) + row("training state", plan.state_bytes) +
                     row("constants", plan.constant_bytes) +
                     row("arena", plan.arena_bytes,
                         fmt::format("(lower bound {})", format_bytes(plan.lower_bound_bytes))) +
                     row("overhead", plan.overhead_bytes) + row("total", plan.total_bytes);
  if (plan.offloaded_bytes > 0) text += row("in files", plan.offloaded_bytes);
  text += fmt::format("{} calls of {} kernels, {:.3g} GFLOP", plan.steps, plan.kernels,
                      static_cast<double>(plan.flops) / 1e9);
  if (plan.reference_steps > 0) {
    text += fmt::format("; {} in scalar code, on at most {}", plan.reference_steps,
                        format_bytes(plan.largest_reference_bytes));
  }
  if (const std::string rows = describe_rows(plan.row_share, plan.rows_kept_by); !rows.empty())
    text += "\n" + rows;
  if (!plan.largest_at_peak.empty()) text += "\nlargest at the peak:";
  for (const auto& [name, bytes] : plan.largest_at_peak)
    text += fmt::format("\n{:>12}  {}", format_bytes(bytes), name);
  if (!plan.savings.empty()) {
    text += fmt::format("\nto save memory, at an estimated {:.2f} times the time:",
                        plan.estimated_slowdown);
  }
  for (const std::string& line : plan.savings) text += "\n  " + line;
  return text;
}

std::ostream& operator<<(std::ostream& out, const Plan& plan) { return out << to_string(plan); }

int64_t parse_bytes(std::string_view text) {
  double number = -1;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), number);
  std::string unit;
  for (const unsigned char c : std::string_view(parsed.ptr, text.data() + text.size())) {
    if (c != ' ') unit += static_cast<char>(std::tolower(c));
  }

  // A bare K, M, G or T is binary, as it is for ulimit, Docker and the JVM.
  double scale = unit.empty() || unit == "b" ? 1 : NAN;
  int power = 0;
  for (const std::string prefix : {"k", "m", "g", "t"}) {
    ++power;
    if (unit == prefix || unit == prefix + "ib") scale = std::pow(1024.0, power);
    if (unit == prefix + "b") scale = std::pow(1000.0, power);
  }
  const double bytes = number * scale;
  require<InputError>(bytes >= 0 && bytes < 0x1p62,
                      "\"{}\" is not a size; write one such as 512MiB, 1.5GB or 4096", text);
  return std::llround(bytes);
}

std::string format_bytes(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array units = {"KiB", "MiB", "GiB", "TiB"};
  double size = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; size >= 1024 && unit + 1 < units.size(); ++unit) size /= 1024;
  return fmt::format("{:.2f} {}", size, units[unit]);
}

}  // namespace taut
