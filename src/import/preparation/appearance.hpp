#pragma once

#include <string>
#include <vector>

#include "import/preparation/model_editor.hpp"

// These tests judge a tensor by its values and its place in the graph, whoever wrote the file.

namespace taut {

/// Returns the values in the first 4 KiB, since reading a whole weight would load the file.
std::vector<double> first_values(const Tensor& tensor);

/// Whether the values look random, and not made by a rule such as a ramp that repeats.
bool are_irregular(std::vector<double> values);

bool is_two_valued(const std::vector<double>& values);

/// Whether the values are positive and fall, as rotary frequencies do and learned ones do not.
bool are_falling_frequencies(const std::vector<double>& values);

/// Whether it holds sines and cosines of several frequencies along one of its axes, as a rotary
/// table or a fixed table of positions does. One step of training would have ended that.
bool is_sinusoid_table(const Tensor& tensor);

/// Whether it holds 0 and 1 and selects by multiplying, or 0 and a large negative number and is
/// added to scores.
bool is_mask(const std::string& name, const Tensor& tensor, const ModelEditor& graph);

/// Whether at most one of its axes is longer than 1.
bool is_per_feature(const Tensor& tensor);

/// An initializer that is added to a tensor or multiplies it, or the like, with no layer between
/// that tensor and an input or output of the model.
struct Operand {
  std::string name;
  Reader reader;
  /// The index of the next operand towards that input or output, or -1.
  int64_t outer = -1;
};
std::vector<Operand> find_input_operands(const ModelEditor& graph);
std::vector<Operand> find_output_operands(const ModelEditor& graph);

/// Returns the names of the operands that were fitted to the data, as in (x - mean) / deviation.
std::vector<std::string> find_standardisers(const ModelEditor& graph);

}  // namespace taut
