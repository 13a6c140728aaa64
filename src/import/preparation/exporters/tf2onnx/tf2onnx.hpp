#pragma once

#include <map>
#include <string>
#include <string_view>

#include "import/preparation/exporters/exporter.hpp"

// The exporter of TensorFlow and Keras. It freezes variables into constants and optimises them as
// such. What is left of the model is in the names: a node is called "model/layer/op".

namespace taut::tf2onnx {

/// The roles of the tensors that a repair has made or has looked into.
using Decisions = std::map<std::string, Decision>;

/// Returns "net/dense" for the node "net/dense/Tensordot/MatMul", and "" for an exporter's node.
std::string_view layer_of(const onnx::Node& node);

/// Returns "MatMul" for the node "net/dense/MatMul", and "y" for the tensor "net/sub/y:0".
std::string_view last_part(std::string_view name);

/// Whether the tensor is named as the value of a variable.
bool is_variable(std::string_view name);

/// Whether it is named as a number or an array in the model's code.
bool is_literal(std::string_view name);

/// Gives each layer its own copy of the tensors that were merged for being equal.
void split_merged(onnx::Model& model, Decisions& decisions, Findings& findings);

/// Adding zeros and multiplying by ones are optimised away, so a layer that has never been trained
/// loses its bias, and a LayerNormalization its gamma and beta.
void restore_dropped_weights(onnx::Model& model, Findings& findings);

/// A BatchNormalization becomes x * scale + shift, where the scale is gamma over the deviation of x
/// and so may be far smaller than a step of training. Both then stay fixed, as statistics do, and a
/// new gamma and beta follow them.
void unfold_batch_norms(onnx::Model& model, Decisions& decisions, Findings& findings);

/// ONNX's recurrent layers add two biases where Keras has one. Training both would double its rate.
void fix_second_biases(onnx::Model& model, Findings& findings);

}  // namespace taut::tf2onnx
