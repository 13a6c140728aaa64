#include "report/drawing.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "taut/plan.hpp"

namespace taut::report {
namespace {

constexpr double width = 960, height = 300;
constexpr double margin_left = 72, margin_right = 12, margin_top = 18, margin_bottom = 40;

/// A few round numbers.
std::vector<double> ticks_of(const Axis& axis) {
  const double rough = (axis.most - axis.least) / 6;
  double step = std::exp2(std::ceil(std::log2(rough)));
  if (!axis.is_bytes) {
    const double decade = std::pow(10, std::floor(std::log10(rough)));
    step = decade * (rough > 5 * decade ? 10 : rough > 2 * decade ? 5 : 2);
  }
  if (axis.is_bytes || axis.is_whole) step = std::max(step, 1.0);
  std::vector<double> ticks;
  for (int i = 0; i < 8; ++i) {
    const double tick = (std::ceil(axis.least / step) + i) * step;
    if (tick <= axis.most) ticks.push_back(tick);
  }
  return ticks;
}

std::string label_of(const Axis& axis, double value) {
  if (!axis.is_bytes)
    return axis.is_whole ? fmt::format("{:.0f}", value) : fmt::format("{:.4g}", value);
  std::string text = format_bytes(std::llround(value));
  const size_t zeros = text.find(".00");
  return zeros == std::string::npos ? text : text.erase(zeros, 3);
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string out;
  for (const char c : text) {
    const bool is_special = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    out += is_special ? fmt::format("&#{};", int{c}) : std::string(1, c);
  }
  return out;
}

std::string table(const std::vector<Column>& columns,
                  const std::vector<std::vector<std::string>>& rows) {
  const auto cell = [&](std::string_view tag, size_t column, std::string_view text) {
    return fmt::format("<{0}{1}>{2}</{0}>", tag,
                       columns[column].is_number ? " class=\"number\"" : "", escaped(text));
  };
  std::string out = "<table><tr>";
  for (size_t i = 0; i < columns.size(); ++i) out += cell("th", i, columns[i].title);
  for (const std::vector<std::string>& row : rows) {
    out += "</tr>\n<tr>";
    for (size_t i = 0; i < row.size(); ++i) out += cell("td", i, row[i]);
  }
  return out + "</tr></table>\n";
}

std::string legend(const std::vector<Paint>& paints) {
  std::string out = "<p class=\"legend\">";
  for (const auto& [label, colour] : paints)
    out += fmt::format("<span><i style=\"background:{}\"></i>{}</span> ", colour, escaped(label));
  return out + "</p>\n";
}

Chart::Chart(Axis x, Axis y) : x_(std::move(x)), y_(std::move(y)) {
  for (Axis* axis : {&x_, &y_}) {
    if (axis->most <= axis->least) axis->most = axis->least + std::max(std::abs(axis->least), 1.0);
  }
}

double Chart::across(double x) const {
  return margin_left + (x - x_.least) / (x_.most - x_.least) * (width - margin_left - margin_right);
}
double Chart::down(double y) const {
  return margin_top + (y_.most - y) / (y_.most - y_.least) * (height - margin_top - margin_bottom);
}

std::string Chart::coordinates(const Points& points) const {
  std::string out;
  for (const auto& [x, y] : points) out += fmt::format("{:.1f},{:.1f} ", across(x), down(y));
  return out;
}

void Chart::box(double left, double right, double bottom, double top, std::string_view colour,
                std::string_view tip) {
  shapes_ += fmt::format(
      R"(<rect x="{:.2f}" y="{:.2f}" width="{:.2f}" height="{:.2f}" fill="{}"><title>{}</title></rect>)"
      "\n",
      across(left), down(top), across(right) - across(left), down(bottom) - down(top), colour,
      escaped(tip));
}

void Chart::area(const Points& outline, std::string_view colour, std::string_view tip) {
  shapes_ += fmt::format(R"(<polygon points="{}" fill="{}"><title>{}</title></polygon>)"
                         "\n",
                         coordinates(outline), colour, escaped(tip));
}

void Chart::line(const Points& points, std::string_view colour) {
  shapes_ += fmt::format(R"(<polyline points="{}" stroke="{}"/>)"
                         "\n",
                         coordinates(points), colour);
}

void Chart::dot(double x, double y, std::string_view colour, std::string_view tip) {
  shapes_ +=
      fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3.5" fill="{}"><title>{}</title></circle>)"
                  "\n",
                  across(x), down(y), colour, escaped(tip));
}

void Chart::mark(double x, std::string_view label) {
  shapes_ += fmt::format(
      R"(<path class="mark" d="M{0:.1f} {1}V{2}"/><text x="{3:.1f}" y="11" text-anchor="middle">{4}</text>)"
      "\n",
      across(x), margin_top - 4, height - margin_bottom, std::clamp(across(x), 100.0, width - 60),
      escaped(label));
}

std::string Chart::svg(std::string_view description) const {
  std::string out = fmt::format(R"(<svg viewBox="0 0 {} {}" role="img" aria-label="{}">)"
                                "\n",
                                width, height, escaped(description));
  for (const double y : ticks_of(y_)) {
    out += fmt::format(
        R"(<path class="grid" d="M{0} {1:.1f}H{2}"/><text x="{3}" y="{1:.1f}" dy="4" text-anchor="end">{4}</text>)"
        "\n",
        margin_left, down(y), width - margin_right, margin_left - 8, label_of(y_, y));
  }
  const auto under = [&](double x, double y, std::string_view text) {
    out += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)"
                       "\n",
                       x, y, escaped(text));
  };
  for (const double x : ticks_of(x_))
    under(across(x), height - margin_bottom + 16, label_of(x_, x));
  under((margin_left + width - margin_right) / 2, height - 4, x_.title);
  return out + shapes_ + "</svg>\n";
}

}  // namespace taut::report
