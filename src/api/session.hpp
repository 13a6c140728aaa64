#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "api/pipeline.hpp"
#include "api/prepared_model.hpp"
#include "api/prepared_weights.hpp"
#include "api/weights.hpp"
#include "import/import.hpp"
#include "runtime/executor.hpp"
#include "train/accumulation.hpp"
#include "train/objective.hpp"

namespace taut {

/// One way of running a model, such as a training step, with the programs compiled for it so far.
struct Routine {
  /// The model's inputs, and any that `choose_outputs` adds.
  std::vector<TensorInfo> inputs;
  Mode mode = Mode::eval;
  std::set<std::string> watched;
  std::set<std::string> stopped;
  std::function<void(Graph&, const TensorSource&)> choose_outputs;
  bool is_training = false;
  bool widens_halves = false;
  /// Whether no weight will ever change.
  bool fixes_weights = false;
  /// Gets the optimised graph of one micro-batch, if this is training or there are several.
  std::function<void(Graph&, const MicroBatches&, bool thins_loops)> finish;
  /// See Job.
  bool may_slice_batch = false;
  std::optional<Marks> marks;
  /// Whether its programs talk to other ranks, and whether they are stages of a pipeline.
  bool is_distributed = false, is_stage = false;
  /// The weights that the job trains, on any stage.
  std::set<std::string> trained;
  /// If set, it sees the values of each batch before they are run, and may refuse them.
  std::function<void(const Tensors&)> check_values;

  struct Compiled {
    Shapes shapes;
    int64_t micro_batches = 1;
    /// The inputs and weights that decided a shape, with the values that they had.
    Tensors decisive;
    /// What the probes before it had found, and whether it is one itself. See Decisions.
    std::vector<Tensor> probed;
    bool is_probe = false;
    Program program;
    /// Of state that it does not use, but that stays in memory.
    int64_t other_bytes = 0;
    /// Outputs of which only some entries along an axis count. The program returns how many under
    /// the key.
    std::map<std::string, std::pair<std::string, int>> row_counts;
    std::optional<Binding> binding;
    /// The state's, when it was bound.
    int64_t generation = 0;
    std::vector<DeviceMemory> prepared;
  };
  /// The most recently used first.
  std::list<Compiled> cache;
  /// See ImportOptions. It grows when a run needs more.
  int64_t provisional_trips = ImportOptions().provisional_trips;
  std::unique_ptr<Profiler> profiler;

  /// Throws InputError if there is no profiler.
  Profile profile() const;
};

/// What one run takes beside its batch.
struct RunOptions {
  uint64_t random_key = 0;
  int64_t micro_batches = 1;
  /// Values for inputs that the routine generates.
  Tensors feeds;
};

/// Each use of a seed has its own stream of keys.
enum class Stream : uint8_t { step, evaluation, inference, shuffle, replica };
uint64_t random_key(uint64_t seed, Stream stream, int64_t count);

/// Without a handler, on standard error.
void warn(const WarningHandler& handler, const std::string& message);

/// The options that a Trainer and a Predictor have in common.
struct SessionOptions {
  template <class Options>
  explicit SessionOptions(const Options& options)
      : threads(options.threads),
        memory(options.memory),
        offload(options.offload),
        max_trips(options.max_trips),
        precision(options.precision),
        compiler(options.experimental),
        on_warning(options.on_warning) {}

  int threads;
  std::optional<int64_t> memory;
  std::optional<std::string> offload;
  std::optional<int64_t> max_trips;
  Precision precision;
  experimental::CompilerOptions compiler;
  WarningHandler on_warning;
};

/// What a Trainer and a Predictor share: a model, its state on a device, and a compiler for it.
class Session {
 public:
  Session(const Model& source, const SessionOptions& options, const Preparation& preparation);

  /// Without optimizer state.
  const std::vector<InitializerInfo>& initializers() const { return source_.initializers; }
  const PreparedModel& source() const { return source_; }
  const Checkpoint& checkpoint() const { return source_.checkpoint; }
  bool has_budget() const { return options_.memory.has_value(); }
  /// Where large tensors that are made on the way should lie, if not in memory.
  std::optional<std::string> scratch_folder() const;
  void warn(const std::string& message) const;
  Weights& weights() { return weights_; }
  const Weights& weights() const { return weights_; }

  /// The declaration of a tensor of the main graph, if it has one.
  std::optional<TensorInfo> declaration(const std::string& name) const;
  bool has_tensor(const std::string& name) const;
  /// Throws InputError; `purpose` is such as "to fetch".
  void require_tensor(const std::string& name, std::string_view purpose) const;

  /// Throws InputError if the model has a tensor of a name that Taut needs for `purpose`.
  void require_free(const std::string& name, std::string_view purpose) const;

  /// The weights that its programs do not use will then wait in a file, if they are ever set.
  void park_idle_weights();

  /// The inputs for which the user's model holds a default, in an initializer of the same name.
  const std::vector<TensorInfo>& optional_inputs() const { return optional_inputs_; }
  /// The routine's inputs, and then the optional ones that are given. Throws InputError if one of
  /// those cannot be fed, such as a weight that is trained.
  std::vector<TensorInfo> inputs_for(const Routine& routine, const Shapes& given) const;
  /// The batch's arrays for those inputs, converted and checked.
  Tensors values_for(const Routine& routine, const Tensors& batch) const;
  /// `values` come from values_for.
  Tensors run(Routine& routine, const Tensors& values, const RunOptions& options);
  /// All that `run` does before the program starts.
  const Program& prepare(Routine& routine, const Tensors& values, const RunOptions& options);
  /// Where to cut the routine into so many stages. `batch` may be empty.
  std::vector<std::string> choose_cuts(const Routine& routine, const Shapes& shapes,
                                       const Tensors& batch, int64_t micro_batches, int stages);
  Plan plan(Routine& routine, const Tensors& batch, const RunOptions& options);
  Plan plan(Routine& routine, const Shapes& shapes, const RunOptions& options);

 private:
  /// What a program is wanted for.
  struct Request {
    Shapes shapes;
    /// The batch, if there is one, and the feeds.
    Tensors values;
    int64_t micro_batches;
    /// Set if probes can run: the outputs of those that have.
    std::optional<std::vector<Tensor>> probed;
  };

  static Request make_request(const Shapes& shapes, Tensors batch, const RunOptions& options);
  static Request make_request(const Routine& routine, const Tensors& batch,
                              const RunOptions& options);
  template <class Job>
  auto with_room_for_loops(Routine& routine, const Job& job);
  /// For the first in the routine's cache.
  void make_room(Routine& routine);
  void bind(Routine& routine);
  int64_t other_bytes_for(const Routine& routine, const Routine::Compiled& compiled) const;
  std::vector<Tensor> execute(Routine& routine, const Tensors& values);
  Tensors run_compiled(Routine& routine, const Tensors& values);
  /// Runs any probes, and leaves the routine's own program first in its cache. Returns the plan of
  /// the largest probe, if there was one.
  std::optional<Plan> find_program(Routine& routine, Request& request);
  Plan plan_for(Routine& routine, Request request);
  Routine::Compiled& find_or_compile(Routine& routine, const Request& request);
  Routine::Compiled compile_for(const Routine& routine, const Request& request);
  Graph import_for(const Routine& routine, const Request& request, const Shapes& shapes,
                   MicroBatches& batches, Routine::Compiled& compiled) const;
  Tensor read_decisive(const std::string& name, const Routine& routine, const Request& request,
                       const MicroBatches& batches) const;
  std::optional<Tensor> value_of(const std::string& name, const Tensors& values) const;

  PreparedModel source_;
  SessionOptions options_;
  /// The user's, or else the machine's.
  int64_t budget_;
  std::unique_ptr<Backend> backend_;
  Executor executor_;
  Weights weights_;
  PreparedWeights prepared_;
  /// Those that have had a program.
  std::set<Routine*> routines_;
  /// As the last training program has it.
  int64_t optimizer_bytes_ = 0;
  std::vector<TensorInfo> optional_inputs_;
};

}  // namespace taut
