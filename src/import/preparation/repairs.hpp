#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/onnx.hpp"

// An exporter keeps what a model computes, but not which of its numbers are one parameter. Each
// repair leaves the model's results in evaluation mode as they are.

namespace taut {

/// What was done to a model, and what may still be wrong with it, in sentences for the user.
struct Findings {
  std::vector<std::string> repairs;
  std::vector<std::string> warnings;
  /// A warning that matters only to those who choose weights by name.
  std::string lost_names;
  /// For some initializers, more to say beside the reason for their role.
  std::map<std::string, std::string> remarks;
};

/// Makes each Identity of a floating-point initializer an initializer of its own, under the name of
/// its output. That is how the TorchScript exporter writes tensors whose values happen to be equal,
/// as many are in a fresh model. An Identity that is a model output stays.
void split_merged_by_identity(onnx::Model& model, Findings& findings);

/// The dynamo exporter leaves no such node, but its metadata say what each reader once read.
void split_merged_by_source(onnx::Model& model, Findings& findings);

/// Puts back the biases that dynamo dropped for being zero.
void restore_zero_biases(onnx::Model& model, Findings& findings);

/// Makes a copy of a weight, transposed or not, read that weight again.
void tie_copies(onnx::Model& model, Findings& findings);

/// PyTorch writes the dropout of fused attention without the input that switches it on.
void enable_attention_dropout(onnx::Model& model, Findings& findings);

/// Dynamo writes a BatchNormalization in evaluation mode even if the module was training.
void restore_batch_statistics(onnx::Model& model, Findings& findings);

/// Holds 16-bit initializers in f32, behind a Cast, since small updates would round to nothing.
/// With a folder, the new values lie in nameless files there, so that they take no memory yet.
void widen_half_weights(onnx::Model& model, Findings& findings,
                        const std::optional<std::string>& folder);
/// Whether that was done. Such a model is trained in f32 throughout.
bool has_widened_weights(const onnx::Model& model);

/// Adds what cannot be repaired, and what the compiler repairs by itself. `guessed` are parameters
/// that might as well be constants.
void add_remaining_findings(onnx::Model& model, const std::vector<InitializerInfo>& initializers,
                            const std::vector<std::string>& guessed, Findings& findings);

/// Of stochastic depth and the like, which are exported as plain random numbers.
void warn_of_dropout_without_switch(const onnx::Model& model, Findings& findings);

/// A line of advice to end a warning with.
std::string export_hint(const onnx::Model& model);

}  // namespace taut
