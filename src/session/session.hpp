#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/executor.hpp"
#include "session/program_cache.hpp"
#include "session/weights.hpp"
#include "taut/device.hpp"

namespace taut {

/// What one run takes beside its batch.
struct RunOptions {
  uint64_t random_key = 0;
  int64_t micro_batches = 1;
  /// Values for the inputs that the job generates.
  Tensors feeds;
  /// If it is set, it times the kernels.
  Profiler* profiler = nullptr;
  /// Whether the program's plan must be one of which a report can be made.
  bool needs_schedule = false;
};

/// Each use of a seed has its own stream of keys.
enum class Stream : uint8_t { step, evaluation, inference, shuffle, replica, split };
uint64_t random_key(uint64_t seed, Stream stream, int64_t count);

/// Throws InputError if there is no profiler.
Profile profile_of(const Profiler* profiler);

/// What a session may use of its machine.
struct Resources {
  int threads = 0;
  std::optional<int64_t> memory;
  std::optional<std::string> offload;
  /// If it is null, the session makes a CPU back end with `threads`.
  std::shared_ptr<Backend> backend;
};

/// Returns null for the CPU, whose back end a session makes itself.
std::shared_ptr<Backend> backend_for(Device device, Precision precision);

/// A model's state on a device. It runs jobs on that state, and compiles their programs on demand.
class Session {
 public:
  Session(const Model& source, const Preparation& preparation, Resources resources,
          WarningHandler on_warning);

  const PreparedModel& source() const { return source_; }
  Backend& backend() const { return *backend_; }
  Weights& weights() { return weights_; }
  const Weights& weights() const { return weights_; }
  /// Returns where large tensors that are made on the way should lie, if not in memory.
  std::optional<std::string> scratch_folder() const;
  void warn(const std::string& message) const;
  /// The weights that its programs do not use will then wait in a file, if they are ever set.
  void park_idle_weights();

  /// Returns a job with the model's inputs and with this session's state and budget, but with no
  /// outputs yet. Throws InputError for an option that does not suit the model.
  Job make_job(Precision precision, std::optional<int64_t> max_trips,
               experimental::CompilerOptions compiler) const;
  /// Drops the job's programs. Call it when the job has changed.
  void forget(const Job& job);
  /// Call this before writing a model. A plan counts that work, like the compiler's, in place of
  /// the arena, and with offload in place of the state. So those go if the budget is tight.
  void make_room();

  /// Returns the batch's arrays for the job's inputs, converted and checked.
  Tensors values_for(const Job& job, const Tensors& batch) const;
  /// The `values` come from values_for.
  Tensors run(const Job& job, const Tensors& values, const RunOptions& options);
  /// Does all that `run` does before the program starts.
  const Program& prepare(const Job& job, const Tensors& values, const RunOptions& options);
  /// Returns the program of the last run.
  const Program& last_program() { return programs_.latest().compiled.program; }
  Plan plan(const Job& job, const Tensors& batch, const RunOptions& options);
  Plan plan(const Job& job, const Shapes& shapes, const RunOptions& options);
  /// Returns where to cut the job into its stages. The `values` may be empty.
  std::vector<std::string> choose_cuts(const Job& job, const Shapes& shapes, const Tensors& values,
                                       int64_t micro_batches);

 private:
  using Entry = ProgramCache::Entry;
  struct Request {
    Signature signature;
    /// The batch, if there is one, and the feeds.
    Tensors values;
    bool needs_schedule = false;
    /// The batch's live rows, once a program has been found.
    std::optional<LiveRows> live;
  };

  static Request make_request(const Shapes& shapes, Tensors batch, const RunOptions& options);
  static Request make_request(const Job& job, const Tensors& batch, const RunOptions& options);
  ValueSource value_source(const Request& request) const;
  template <class Work>
  auto with_room_for_loops(const Job& job, const Work& work);
  /// Returns whether compiling another program beside all that is held now might pass the budget.
  bool is_tight() const;
  Entry& compile_and_add(const Job& job, Signature& signature, const ValueSource& values);
  Entry& find_or_compile(const Job& job, Request& request);
  /// Runs any probes, and returns the job's own program. `largest` gets the largest probe's plan.
  Entry& find_program(const Job& job, Request& request, std::optional<Plan>* largest = nullptr);
  Plan plan_for(const Job& job, Request request);
  void bind(Entry& entry);
  std::vector<Tensor> execute(Entry& entry, const Tensors& values, Profiler* profiler);

  /// It is read first, so that what the model takes is not counted twice.
  int64_t available_bytes_;
  PreparedModel source_;
  Resources resources_;
  WarningHandler on_warning_;
  std::shared_ptr<Backend> backend_;
  Budget budget_;
  Executor executor_;
  Weights weights_;
  PreparedWeights prepared_;
  ProgramCache programs_;
  /// The room for the loops of each job, which grows when a run needs more.
  std::map<const Job*, int64_t> provisional_trips_;
  /// The size of the optimizer's state in the last training program.
  int64_t optimizer_bytes_ = 0;
  /// The largest figures of any program so far. See Compiled.
  int64_t most_running_bytes_ = 0, most_compiler_bytes_ = 0;
};

}  // namespace taut
