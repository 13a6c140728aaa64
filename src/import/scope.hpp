#pragma once

#include <string>
#include <unordered_map>

#include "import/body.hpp"

namespace taut {

/// One namespace of a model, whose nodes it imports: the main graph, a function at one call, or a
/// graph in an attribute. Its nodes land in `body`, which other scopes may share.
class Scope {
 public:
  /// Makes the scope of the main graph.
  explicit Scope(Body& body);
  /// Makes the scope of a subgraph of a node in `outer`. The subgraph sees the outer names.
  Scope(Body& body, const Scope& outer)
      : body_(body), parent_(&outer), sees_parent_(true), function_(outer.function_) {}
  /// Makes the scope of a function that a node of `caller` calls. Throws on recursion.
  Scope(Body& body, const Scope& caller, const onnx::Function& function);

  Body& body() const { return body_; }

  /// The value may be null, for an optional input of a function that is left out.
  void define(const std::string& name, Value value);
  void define(const onnx::Initializer& initializer);
  bool defines(const std::string& name) const;
  /// Returns the tensor as a value of this scope's body, or null for an omitted optional input.
  Value find(const std::string& name) const;
  /// Returns the initializer of that name if it holds 4-bit or 2-bit integers, or else null.
  const onnx::ForeignTensor* find_packed(const std::string& name) const;
  DenseMap<std::string, Value> take_tensors() && { return std::move(tensors_); }

  void import_node(const onnx::Node& node);
  /// Imports a graph in an attribute, with `inputs` for its inputs, and returns its outputs.
  Values import_graph(const onnx::Graph& graph, const Values& inputs) &&;

 private:
  /// Returns the tensor as a value of the body that defines it, without capturing it.
  Value look_up(const std::string& name) const;
  Value input_for(const onnx::Node& node, const std::string& name) const;
  Values lower(const onnx::Node& node, const Values& inputs) const;
  void define_outputs(const onnx::Node& node, const Values& results);
  std::string place() const;

  Body& body_;
  const Scope* parent_ = nullptr;
  bool sees_parent_ = false;
  const onnx::Function* function_ = nullptr;
  DenseMap<std::string, Value> tensors_;
  /// Initializers of element types that Taut lacks, which are an error only when they are read.
  std::unordered_map<std::string, const onnx::Initializer*> foreign_;
};

}  // namespace taut
