#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "api/weights.hpp"
#include "import/import.hpp"
#include "train/objective.hpp"

namespace taut {

/// One way of running a model, such as a training step, with the programs compiled for it so far.
struct Routine {
  /// The model's inputs, and any that `choose_outputs` adds.
  std::vector<TensorInfo> inputs;
  Mode mode = Mode::eval;
  std::set<std::string> watched;
  std::function<void(Graph&, const TensorSource&)> choose_outputs;
  /// See compile.
  std::function<void(Graph&)> add_training;

  struct Compiled {
    Shapes shapes;
    /// The inputs and weights that decided a shape, with the values that they had.
    Tensors decisive;
    Program program;
    /// Scan outputs of which only some rows count. The program returns how many under the key.
    std::map<std::string, std::string> row_counts;
    std::optional<Executor::Binding> binding;
  };
  /// The most recently used first.
  std::list<Compiled> cache;
  /// See ImportOptions. It grows when a run needs more.
  int64_t provisional_trips = ImportOptions().provisional_trips;
};

/// The options that a Trainer and a Predictor have in common.
struct SessionOptions {
  template <class Options>
  explicit SessionOptions(const Options& options)
      : threads(options.threads),
        memory(options.memory),
        max_trips(options.max_trips),
        compiler(options.experimental) {}

  int threads;
  std::optional<int64_t> memory;
  std::optional<int64_t> max_trips;
  experimental::CompilerOptions compiler;
};

/// What a Trainer and a Predictor share: a model, its state on a device, and a compiler for it.
class Session {
 public:
  Session(const Model& source, const SessionOptions& options);

  const std::vector<InitializerInfo>& initializers() const { return initializers_; }
  Weights& weights() { return weights_; }
  const Weights& weights() const { return weights_; }

  /// The declaration of a tensor of the main graph, if it has one.
  std::optional<TensorInfo> declaration(const std::string& name) const;
  bool has_tensor(const std::string& name) const;
  /// Throws InputError; `purpose` is such as "to fetch".
  void require_tensor(const std::string& name, std::string_view purpose) const;

  Tensors run(Routine& routine, const Tensors& batch);
  Plan plan(Routine& routine, const Tensors& batch);
  Plan plan(Routine& routine, const Shapes& shapes);

 private:
  template <class Job>
  auto with_room_for_loops(Routine& routine, const Job& job);
  Tensors run_compiled(Routine::Compiled& compiled, const Tensors& values);
  Routine::Compiled& find_or_compile(Routine& routine, const Shapes& shapes, const Tensors& values);
  Routine::Compiled compile_for(const Routine& routine, const Shapes& given, const Tensors& values);
  std::optional<Tensor> value_of(const std::string& name, const Tensors& values) const;

  onnx::Model model_;
  std::vector<InitializerInfo> initializers_;
  SessionOptions options_;
  std::unique_ptr<Backend> backend_;
  Executor executor_;
  Weights weights_;
};

}  // namespace taut
