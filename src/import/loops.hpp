#pragma once

#include <functional>
#include <span>
#include <string>

#include "import/body.hpp"

namespace taut {

/// What one trip of a loop gives.
struct Trip {
  Value goes_on;
  Values carried;
  /// One for each scan output.
  Values rows;
};

/// A Loop, or a Scan in those terms.
struct Iteration {
  std::string name;
  Value trips;
  Value condition;
  Values initial;
  /// Imports one trip into a body, given its number, the condition and the carried values.
  std::function<Trip(Body&, Value, Value, const Values&)> import_trip;
  /// The declarations of the scan outputs' rows.
  std::span<const onnx::ValueInfo> rows;
};

/// Returns the final carried values, then the scan outputs. The loop becomes one node if every trip
/// has the same shapes; otherwise its decisions are taken now, and its trips are spelled out.
Values iterate(Body& body, const Iteration& loop);

/// Joins values of one type along a new first axis.
Value stack(Values rows);

}  // namespace taut
