#pragma once

#include <functional>
#include <span>
#include <string>

#include "import/body.hpp"

namespace taut {

/// The outputs of one trip (iteration) of a loop's body.
struct Trip {
  Value goes_on;
  Values carried;
  /// There is one row for each scan output.
  Values rows;
};

/// Describes an ONNX Loop, or a Scan that has been expressed as one.
struct LoopDescription {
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
Values iterate(Body& body, const LoopDescription& loop);

/// A loop along axis 0 of some tensors.
struct Scan {
  std::string name;
  Values states;
  Values sequences;
  /// Whether each sequence is scanned backwards. Sequences past the list's end run forwards.
  Ints are_reversed;
  /// Maps the states and a row of each sequence to the new states and a row of each scan output.
  std::function<Values(Body&, const Values&)> import_step;
  std::vector<onnx::ValueInfo> rows;
};

/// Returns the final states, then the scan outputs.
Values scan(Body& body, const Scan& scan);

}  // namespace taut
