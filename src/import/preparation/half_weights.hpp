#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "formats/onnx.hpp"
#include "import/preparation/findings.hpp"

namespace taut {

/// Returns the model's 16-bit initializers if it only stores weights so, and casts each to f32
/// before any use. Otherwise it computes in 16 bits, and none are returned.
std::set<std::string> find_stored_halves(onnx::Model& model);

/// Holds those of the stored halves in f32 that are to be trained.
void widen_stored_halves(onnx::Model& model, std::vector<InitializerInfo>& initializers,
                         const std::vector<std::string>& trained_globs,
                         const std::optional<std::string>& folder);

/// If the model computes in 16 bits, holds such initializers in f32, behind a Cast, since small
/// updates would round to nothing.
/// With a folder, the new values lie in nameless files there, so that they take no memory yet.
void widen_half_weights(onnx::Model& model, Findings& findings,
                        const std::optional<std::string>& folder);

/// Whether widen_half_weights changed the model. Such a model is trained in f32 throughout.
bool has_widened_weights(const onnx::Model& model);

/// Makes every bf16 tensor of such a model f32, its inputs and outputs too. That is the model that
/// was trained, and onnxruntime's CPU has almost no kernels for bf16.
void replace_bfloat16(onnx::Model& model);

}  // namespace taut
