#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "taut/model.hpp"
#include "taut/tensor.hpp"

namespace taut {

using Attribute = std::variant<int64_t, double, std::string, Tensor, std::vector<int64_t>,
                               std::vector<double>, std::vector<std::string>>;
using Attributes = std::map<std::string, Attribute>;

/// Makes an ONNX model. Each call returns the name of the tensor it adds, for later calls to read.
class Builder {
 public:
  explicit Builder(int64_t opset = 20);
  Builder(Builder&&) noexcept;
  Builder& operator=(Builder&&) noexcept;
  ~Builder();

  std::string input(const std::string& name, DType dtype, const std::vector<Dim>& shape);
  /// Adds an initializer. It is trained if it is floating point and has at least one axis.
  std::string parameter(const std::string& name, const Tensor& value);
  /// Adds a constant, which is never trained.
  std::string constant(const Tensor& value);

  /// Adds a node with one output, which is called `name` if that is given. Pass "" to leave out an
  /// optional input. Outside the default domain, write the type as "domain.Op".
  std::string op(const std::string& type, const std::vector<std::string>& inputs,
                 const Attributes& attributes = {}, const std::string& name = "");
  /// Adds a node with several outputs. Each "" in `names` is replaced by a fresh name.
  std::vector<std::string> multi_op(const std::string& type, const std::vector<std::string>& inputs,
                                    const Attributes& attributes, std::vector<std::string> names);

  /// Makes a tensor an output of the model. ONNX requires its type and shape to be declared.
  void output(const std::string& name, DType dtype, const std::vector<Dim>& shape);

  Model build() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace taut
