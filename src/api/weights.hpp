#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/onnx.hpp"
#include "runtime/executor.hpp"

namespace taut {

/// The initializers that programs read as state. Each stays in the model's file until a program is
/// about to run with it, and from then on its value is the executor's.
class Weights {
 public:
  Weights(const onnx::Model& model, Executor& executor);

  /// Makes an initializer state.
  void add(const std::string& name, Role role) { roles_[name] = role; }
  const std::map<std::string, Role>& roles() const { return roles_; }
  /// In the file's order.
  std::vector<std::string> names() const;

  /// Brings in those that the program needs.
  void load(const Program& program);

  Tensor read(const std::string& name) const;
  void write(const std::string& name, const Tensor& value);

  /// The model with the current values for its initializers.
  onnx::Model updated_model() const;

 private:
  /// Throws InputError unless it is state.
  const Tensor& initial_value(const std::string& name) const;

  const onnx::Model& model_;
  Executor& executor_;
  std::map<std::string, const onnx::Initializer*> initializers_;
  std::map<std::string, Role> roles_;
};

}  // namespace taut
