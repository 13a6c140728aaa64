#pragma once

#include "compile/compile.hpp"
#include "passes/resize_batch.hpp"

namespace taut {

/// Imports a model as the forward graph of one micro-batch, with the outputs that a job needs.
class JobImporter {
 public:
  /// It keeps references to its arguments.
  JobImporter(const PreparedModel& model, const Job& job, const Signature& signature,
              const ValueSource& values);

  /// Imports anew, and notes in `compiled` what only an import can find out.
  Graph import(Compiled& compiled) { return import_with_tensors(compiled).graph; }
  Imported import_with_tensors(Compiled& compiled);
  const MicroBatches& micro_batches() const { return batches_; }

 private:
  /// An input that the model lacks, such as the labels. The loss shapes it unless the batch does.
  struct AddedInput {
    DType dtype = DType::f32;
    std::optional<Shape> shape;
  };

  void choose_outputs(Body& body, DenseMap<std::string, Value>& tensors, Compiled& compiled);
  void feed_stored(Graph& graph, const DenseMap<std::string, Value>& tensors);
  Tensor read_decisive(const std::string& name) const;

  const PreparedModel& model_;
  const Job& job_;
  const ValueSource& values_;
  Shapes given_;
  MicroBatches batches_;
  ImportOptions options_;
  std::map<std::string, AddedInput> added_inputs_;
  /// It is set if the batch does not have the size that the model was exported for.
  std::optional<BatchResize> resize_;
};

}  // namespace taut
