#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "taut/error.hpp"
#include "taut/experimental.hpp"
#include "taut/mode.hpp"
#include "taut/model.hpp"
#include "taut/plan.hpp"
#include "taut/precision.hpp"
#include "taut/profile.hpp"
#include "taut/tensor.hpp"

namespace taut {

struct PredictorOptions {
  /// Tensors to return beside the model's outputs.
  std::vector<std::string> fetch;
  Precision precision = Precision::f32;
  /// In any mode, running statistics stay as they are.
  Mode mode = Mode::eval;
  /// The most total_bytes of a plan; by default what the machine has. The job is made to fit, or
  /// else it is a BudgetError.
  std::optional<int64_t> memory;
  /// A folder on a disk, for whatever does not fit in memory. Nothing is left behind in it.
  std::optional<std::string> offload;
  /// 0 takes every core that the process may use, or OMP_NUM_THREADS if that is set.
  int threads = 0;
  /// Keys the random ops, together with the number of runs so far.
  uint64_t seed = 0;
  /// The most trips that a Loop may make, unless the model fixes their number. A run in which it
  /// would go on for longer is refused. Training through such a loop needs this.
  std::optional<int64_t> max_trips;
  /// Times each kernel, for `profile`.
  bool profile = false;
  experimental::CompilerOptions experimental;
  /// The handler may be called while the predictor holds its mutex, so it must not call the
  /// predictor.
  WarningHandler on_warning;
};

/// Runs a model. It compiles a program for each set of input shapes it meets.
/// Calls from several threads run one at a time.
class Predictor {
 public:
  explicit Predictor(const Model& model, const PredictorOptions& options = {});
  Predictor(Predictor&&) noexcept;
  Predictor& operator=(Predictor&&) noexcept;
  ~Predictor();

  /// What `run` must be given.
  std::vector<TensorInfo> inputs() const;
  /// What `run` may be given too: the inputs for which the model holds a default.
  std::vector<TensorInfo> optional_inputs() const;

  /// The model's outputs and each fetched tensor. Entries that are not inputs are ignored.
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
