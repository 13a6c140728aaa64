#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/onnx.hpp"

namespace taut {

/// A hash that tells apart what differs by accident. Checkpoints store it, so its definition must
/// never change.
class Fingerprint {
 public:
  Fingerprint& add(std::string_view bytes);
  Fingerprint& add(int64_t number);
  /// Adds the type and the elements, without keeping those of a mapped file in memory.
  Fingerprint& add(const Tensor& tensor);
  /// Returns sixteen hexadecimal digits.
  std::string text() const;

 private:
  uint64_t value_ = 0;
};

/// Returns the fingerprint of what a model computes: its nodes, their attributes and its tensors'
/// names. `add_value` adds as much of each tensor as matters to the caller.
std::string fingerprint_of(
    const onnx::Model& model,
    const std::function<void(const std::string&, const Tensor&, Fingerprint&)>& add_value);

/// Identifies a model by its graph and all its tensors. Those are read only when it is asked for.
class ModelFingerprint {
 public:
  explicit ModelFingerprint(const onnx::Model& model);
  std::string text() const;

 private:
  std::vector<Tensor> tensors_;
  std::string graph_;
};

std::string fingerprint_of_file(const std::string& path);

}  // namespace taut
