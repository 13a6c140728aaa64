#pragma once

#include <memory>
#include <vector>

#include "taut/model.hpp"
#include "taut/options.hpp"
#include "taut/plan.hpp"
#include "taut/profile.hpp"

namespace taut {

/// Runs a model. It compiles a program for each set of input shapes it meets.
/// Calls from several threads run one at a time.
class Predictor {
 public:
  explicit Predictor(const Model& model, const PredictorOptions& options = {});
  Predictor(Predictor&&) noexcept;
  Predictor& operator=(Predictor&&) noexcept;
  ~Predictor();

  /// Returns what `run` must be given.
  std::vector<TensorInfo> inputs() const;
  /// Returns what `run` may be given too: the inputs for which the model holds a default.
  std::vector<TensorInfo> optional_inputs() const;

  /// Returns the model's outputs and each fetched tensor. Entries that are not inputs are ignored.
  Tensors run(const Tensors& inputs);

  Plan plan(const Tensors& inputs);
  /// An input whose declared shape is fixed may be left out.
  Plan plan(const Shapes& shapes);
  /// Returns kernel timings for the runs so far. Throws unless options.profile is set.
  Profile profile() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace taut
