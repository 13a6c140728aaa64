#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

// HTML and SVG, as text. Each function here escapes the text that it is given.

namespace taut::report {

std::string escaped(std::string_view text);

struct Column {
  std::string title;
  bool is_number = false;
};
std::string table(const std::vector<Column>& columns,
                  const std::vector<std::vector<std::string>>& rows);

struct Paint {
  std::string_view label, colour;
};
std::string legend(const std::vector<Paint>& paints);

struct Axis {
  std::string title;
  double least = 0, most = 1;
  /// Whether its numbers are bytes; otherwise whether they are whole.
  bool is_bytes = false, is_whole = false;
};

/// A drawing between two axes, in their units.
class Chart {
 public:
  using Points = std::vector<std::pair<double, double>>;

  Chart(Axis x, Axis y);

  /// Draws a rectangle. `tip` is the tooltip.
  void box(double left, double right, double bottom, double top, std::string_view colour,
           std::string_view tip);
  void area(const Points& outline, std::string_view colour, std::string_view tip);
  void line(const Points& points, std::string_view colour);
  void dot(double x, double y, std::string_view colour, std::string_view tip);
  void mark(double x, std::string_view label);

  std::string svg(std::string_view description) const;

 private:
  double across(double x) const;
  double down(double y) const;
  std::string coordinates(const Points& points) const;

  Axis x_, y_;
  std::string shapes_;
};

}  // namespace taut::report
