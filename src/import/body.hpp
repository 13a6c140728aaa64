#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "import/decisions.hpp"
#include "import/import.hpp"
#include "import/rounding.hpp"
#include "ir/evaluate.hpp"

namespace taut {

/// One batch's contribution to a running statistic, which becomes momentum * statistic + (1 -
/// momentum) * observed.
struct Observation {
  /// Returns this observation for the value of which `statistic` is a cast or a view.
  Observation at_source() const;

  Value statistic;
  /// This is null if the statistic cannot be updated, since it was read through a slice or the
  /// like.
  Value observed;
  double momentum = 0;
};

/// A graph of the IR while it is imported: the main one, or a region inside another body.
class Body {
 public:
  Body(const onnx::Model& model, const ImportOptions& options);
  /// `opset` is the version of the default domain that its nodes follow.
  Body(Body& outer, const std::string& name, int64_t opset);
  Body(const Body&) = delete;
  Body& operator=(const Body&) = delete;

  Body* outer() const { return outer_; }
  bool is_main() const { return outer_ == nullptr; }
  int depth() const { return outer_ ? outer_->depth() + 1 : 0; }

  /// Adds an input that stands for a value of the outer body.
  Value add_argument(const std::string& name, Value outer);
  /// Returns a value of this or an enclosing body as a value of this one, trimmed to its Extent.
  Value capture(Value value);
  /// Returns the outer values behind the inputs from add_argument and capture. Any other input
  /// changes from one trip of a loop to the next, and must come before these.
  const Values& arguments() const { return arguments_; }
  /// Returns the outer value behind `input`, or null if it has none.
  Value argument_for(Value input) const;

  /// Whether the value follows from constants and shapes alone.
  bool is_constant(Value value);
  /// Computes a value now. The graph is then right only for the inputs that this had to read, and
  /// for what the probes found. May throw NeedsProbe.
  Tensor evaluate(Value value);
  bool holds(Value condition) { return evaluate(condition).item() != 0; }

  /// Completes the graph, with these outputs after any that it has.
  void settle_with(const Values& outputs);
  /// Completes the graph in the same way, and moves it out as a region.
  Region finish(const Values& outputs);

  /// Counts an imported node, and throws once the whole model has too many.
  void count_node();

  /// Returns a new key for random numbers. It differs for each op, call path and trip of a loop.
  Value next_random_key();

  const onnx::Model& model;
  const ImportOptions& options;
  const int64_t opset;
  Graph graph;
  /// In the body of a loop, the number of the trip.
  Value trip;
  /// The observations are in the order in which they take effect.
  std::vector<Observation> observations;
  Extents extents;
  Roundings roundings{*this};

 private:
  Tensor read_input(Value input);

  Body* outer_ = nullptr;
  Evaluator evaluator_{[this](Value input) { return read_input(input); }};
  Decisions decisions_{evaluator_, [this](Value value) { return is_constant(value); },
                       is_main() ? options.probed : std::nullopt};
  Values arguments_;
  /// These map an input to its outer value, and a captured value to its input.
  std::unordered_map<Value, Value> argument_of_, input_of_;
  /// The results of is_constant so far, by the node's position.
  std::vector<bool> is_constant_;
  Value random_key_;
  int64_t keys_made_ = 0, nodes_imported_ = 0;
};

/// Thrown when evaluating a value needs an input that changes from trip to trip.
class VariesByTrip : public UnsupportedError {
 public:
  explicit VariesByTrip(const Body& loop_body)
      : UnsupportedError("a shape changes from one trip of a loop to the next"), body(&loop_body) {}

  const Body* body;
};

}  // namespace taut
