#pragma once

#include <string>
#include <vector>

#include "import/preparation/model_editor.hpp"

// What a tensor's values and its place in the graph show, whoever wrote the file.

namespace taut {

/// One page only, since reading a whole weight would bring the file into memory.
std::vector<double> first_values(const Tensor& tensor);

bool is_two_valued(const std::vector<double>& values);

/// As those of rotary positions are, and learned ones are not.
bool are_falling_frequencies(const std::vector<double>& values);

/// Whether it holds sines and cosines of several frequencies along one of its axes, as a rotary
/// table or a fixed table of positions does. One step of training would have ended that.
bool is_sinusoid_table(const Tensor& tensor);

/// Whether it holds 0 and 1 and selects by multiplying, or 0 and a large negative number and is
/// added to scores.
bool is_mask(const std::string& name, const Tensor& tensor, const ModelEditor& graph);

/// Whether at most one of its axes is longer than 1.
bool is_per_feature(const Tensor& tensor);

/// An initializer that is added to an input or multiplies it, or the like, before any layer does.
struct InputOperand {
  std::string name;
  Reader reader;
  /// The one before it on the way from the input, or -1.
  int64_t previous = -1;
};
std::vector<InputOperand> find_input_operands(const ModelEditor& graph);

/// Those of them that standardise the input, as in (x - mean) / deviation.
std::vector<std::string> find_standardisers(const ModelEditor& graph);

}  // namespace taut
