#include "api/session.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "api/budget.hpp"
#include "api/costs.hpp"
#include "api/inputs.hpp"
#include "base/machine.hpp"
#include "base/sample_error.hpp"
#include "cpu/backend.hpp"
#include "ir/names.hpp"
#include "ops/control_flow.hpp"
#include "ops/random.hpp"
#include "train/stages.hpp"

namespace taut {
namespace {

constexpr size_t max_cached_programs = 32;
// What a process takes beside its plan, and how much of that cached programs may have.
constexpr int64_t overhead_bytes = 48 << 20, cache_bytes = 4 << 20;

int64_t heap_bytes_of(const Program::Constants& constants) {
  int64_t bytes = 0;
  for (const auto& [offset, value] : constants)
    bytes += is_mapped(bytes_of(value)) ? 0 : value.byte_size();
  return bytes;
}

int64_t optimizer_bytes_of(const Program& program) {
  int64_t bytes = 0;
  for (const Program::State& state : program.state)
    bytes += state.input.role == Role::optimizer_state ? state.bytes() : 0;
  return bytes;
}

/// What else there is to try, if the arena is not what is too large.
std::string_view hint_for(const Plan& plan, int64_t needed, int64_t budget, bool offloads) {
  if (plan.constant_bytes > budget / 2)
    return "\n  hint: constants, such as quantised weights, always stay in memory.";
  if (offloads || needed - plan.arena_bytes <= budget) return "";
  return "\n  hint: with an offload folder, weights and optimizer state can lie on a disk.";
}

std::optional<std::string> folder_for(const SessionOptions& options) {
  require<InputError>(options.offload != "", "offload must name a folder");
  return options.memory ? options.offload.value_or(File::temporary_folder()) : options.offload;
}

std::vector<TensorInfo> inputs_with_defaults(const onnx::Model& model) {
  std::set<std::string_view> initialized;
  for (const onnx::Initializer& tensor : model.graph.initializers) initialized.insert(tensor.name);
  std::vector<TensorInfo> inputs;
  for (const onnx::ValueInfo& input : model.graph.inputs) {
    if (!initialized.contains(input.name)) continue;
    if (std::optional<TensorInfo> info = onnx::find_tensor_info(input))
      inputs.push_back(std::move(*info));
  }
  return inputs;
}

}  // namespace

uint64_t random_key(uint64_t seed, Stream stream, int64_t count) {
  return mix_key(mix_key(seed, static_cast<uint64_t>(stream)), count);
}

void warn(const WarningHandler& handler, const std::string& message) {
  if (handler) return handler(message);
  fmt::print(stderr, "warning: {}\n", message);
}

Profile Routine::profile() const {
  require<InputError>(profiler != nullptr, "nothing was timed, since the option profile is off");
  return profiler->profile();
}

Session::Session(const Model& source, const SessionOptions& options, const Preparation& preparation)
    : source_(source, preparation, folder_for(options)),
      options_(options),
      budget_(options.memory ? *options.memory : machine_memory() - overhead_bytes),
      backend_(make_cpu_backend(options.threads)),
      executor_(*backend_),
      weights_(source_.model, source_.module.aliases, executor_.state()),
      prepared_(weights_, *backend_),
      optional_inputs_(inputs_with_defaults(ModelAccess::proto(source))) {
  require<InputError>(options.memory.value_or(0) >= 0, "memory must not be negative");
  require<InputError>(options.max_trips.value_or(0) >= 0, "max_trips must not be negative");
  require<InputError>(!std::isnan(options.compiler.outline_threshold),
                      "outline_threshold must be a number");
  if (options.offload) {
    executor_.offload_to(*options.offload);
    if (lies_in_memory(*options.offload))
      warn(fmt::format("the offload folder \"{}\" is itself in memory, so it saves none",
                       *options.offload));
  }
  executor_.poison_arena = extra_checks_wanted();
  // A new head removes what it does not depend on.
  std::erase_if(optional_inputs_, [&](const TensorInfo& input) {
    return source_.tuning.head && !has_tensor(input.name);
  });
  for (const InitializerInfo& info : initializers()) {
    if (info.role == InitializerInfo::Role::constant) continue;
    weights_.add(info.name,
                 info.role == InitializerInfo::Role::statistic ? Role::statistic : Role::weight);
  }
  for (const auto& [name, how] : std::exchange(options_.compiler.serialize, {})) {
    require<InputError>(weights_.roles().contains(weights_.own_name(name)),
                        "the model has no weight \"{}\" to serialize; it has {}", name,
                        quoted_list(weights_.names()));
    require<InputError>(how.factor >= 1,
                        "the factor for serializing \"{}\" must be at least 1, but is {}", name,
                        how.factor);
    options_.compiler.serialize[weights_.own_name(name)] = how;
  }
  require_free(std::string(prefix::random_seed), "the key of its random numbers");

  const DType narrow = narrow_dtype(options.precision);
  if (options.precision != Precision::f32 && !backend_->has_fast_products(narrow)) {
    warn(
        fmt::format("there is no fast path for {0} on this CPU: products take {0} operands, but "
                    "run in f32, and are slower than with precision f32",
                    narrow));
  }
}

std::optional<std::string> Session::scratch_folder() const { return folder_for(options_); }

void Session::warn(const std::string& message) const { taut::warn(options_.on_warning, message); }

void Session::require_free(const std::string& name, std::string_view purpose) const {
  require<InputError>(
      !has_tensor(name),
      "the model has a tensor \"{}\", but Taut needs that name for {}\n  hint: rename the tensor.",
      name, purpose);
}

std::optional<TensorInfo> Session::declaration(const std::string& name) const {
  const onnx::Graph& graph = source_.model.graph;
  for (const auto* values : {&graph.inputs, &graph.outputs, &graph.value_infos}) {
    for (const onnx::ValueInfo& value : *values) {
      if (value.name == name) return onnx::find_tensor_info(value);
    }
  }
  return std::nullopt;
}

bool Session::has_tensor(const std::string& name) const {
  return source_.tensor_names.contains(name);
}

void Session::require_tensor(const std::string& name, std::string_view purpose) const {
  if (has_tensor(name)) return;
  std::vector<std::string> outputs;
  for (const onnx::ValueInfo& output : source_.model.graph.outputs) outputs.push_back(output.name);
  fail<InputError>("the model has no tensor \"{}\" {}; its outputs are {}", name, purpose,
                   quoted_list(outputs));
}

Routine::Compiled Session::compile_for(const Routine& routine, const Request& request) {
  Routine::Compiled compiled = {request.shapes, request.micro_batches};
  MicroBatches batches = {request.micro_batches};
  const std::vector<TensorInfo> inputs = inputs_for(routine, request.shapes);
  const Shapes shapes = resolve_shapes(inputs, cut_shapes(inputs, request.shapes, batches));
  compiled.probed = request.probed.value_or(std::vector<Tensor>());
  const auto import = [&] { return import_for(routine, request, shapes, batches, compiled); };
  // Only the import shows whether this is a probe.
  std::optional<Graph> first = import();
  Job job;
  job.import = [&] { return first ? *std::exchange(first, {}) : import(); };
  job.options = options_.compiler;
  job.precision = options_.precision;
  if (compiled.is_probe) {
    job.options.serialize.clear();  // It may not read those weights.
  } else {
    job.finish = [&](Graph& graph, const Savings& savings) {
      const MicroBatches slices = {.count = savings.batch_slices, .are_slices = true};
      routine.finish(graph, slices.count > 1 ? slices : batches, savings.thins_loops);
    };
    job.needs_finish = routine.is_training || routine.is_distributed || batches.count > 1;
    job.may_slice_batch = routine.may_slice_batch && !routine.is_stage && batches.count == 1;
    job.may_slice_weights = !routine.is_distributed;
    job.stashes = routine.is_stage && routine.is_training;
    // Outlined layers would share the first one's names.
    job.options.outline &= !routine.profiler;
    job.marks = routine.marks;
  }

  compiled.other_bytes = other_bytes_for(routine, compiled);
  compiled.program =
      fit_to_budget(job, budget_ - compiled.other_bytes, options_.offload.has_value(), *backend_);
  if (routine.is_training && !compiled.is_probe)
    optimizer_bytes_ = optimizer_bytes_of(compiled.program);
  const Plan& plan = compiled.program.plan;
  const int64_t needed = plan.total_bytes + compiled.other_bytes;
  if (has_budget() && needed > budget_) {
    const std::string_view extent =
        compiled.is_probe ? " just to work out a shape, and may need more for the rest" : "";
    throw BudgetError(fmt::format("the job needs {} ({} bytes){}, but the memory budget is {}{}",
                                  format_bytes(needed), needed, extent, format_bytes(budget_),
                                  hint_for(plan, needed, budget_, options_.offload.has_value())),
                      needed);
  }
  return compiled;
}

/// Cached programs hold folded constants and prepared weights, which the plan of this one does not
/// count. Those of other routines go first.
void Session::make_room(Routine& routine) {
  routines_.insert(&routine);
  Routine::Compiled& own = routine.cache.front();
  // The probes that led here are needed again for the same data.
  const size_t most_programs = max_cached_programs + own.probed.size();
  while (true) {
    int64_t largest = 0, folded = 0;
    Routine* oldest = routine.cache.size() > 1 ? &routine : nullptr;
    for (Routine* each : routines_) {
      if (each != &routine && !each->cache.empty()) oldest = each;
      for (const Routine::Compiled& compiled : each->cache) {
        largest = std::max(largest, compiled.program.plan.total_bytes + compiled.other_bytes);
        folded += heap_bytes_of(*compiled.program.constants);
      }
    }
    if (routine.cache.size() > most_programs) oldest = &routine;
    const auto [shared, others] = prepared_.divide(own.program);
    if (!oldest || (routine.cache.size() <= most_programs &&
                    largest + folded + others - cache_bytes <= budget_))
      return;
    own.prepared = shared;
    oldest->cache.pop_back();
  }
}

int64_t Session::other_bytes_for(const Routine& routine, const Routine::Compiled& compiled) const {
  return (routine.is_training && !compiled.is_probe) || options_.offload ? 0 : optimizer_bytes_;
}

void Session::bind(Routine& routine) {
  Routine::Compiled& compiled = routine.cache.front();
  const Program& program = compiled.program;
  if (compiled.binding && compiled.generation == executor_.state().generation()) return;
  const int64_t needed = program.plan.total_bytes;
  if (needed > budget_) {
    throw BudgetError(
        fmt::format("the job needs {} ({} bytes), but the machine has {} for it\n  hint: "
                    "name an offload folder, or to rely on swapping, a larger budget.",
                    format_bytes(needed), needed, format_bytes(budget_)),
        needed);
  }
  make_room(routine);
  weights_.declare(program);
  Binding binding = executor_.bind(program, budget_ - prepared_.divide(program).second);
  compiled.prepared = prepared_.bind(program, binding);
  compiled.binding = std::move(binding);
  compiled.generation = executor_.state().generation();
}

Routine::Compiled& Session::find_or_compile(Routine& routine, const Request& request) {
  const auto is_unchanged = [&](const auto& decisive) {
    const std::optional<Tensor> now = value_of(decisive.first, request.values);
    return now && identical(*now, decisive.second);
  };
  auto& cache = routine.cache;
  const auto found = std::find_if(cache.begin(), cache.end(), [&](const Routine::Compiled& old) {
    return old.shapes == request.shapes && old.micro_batches == request.micro_batches &&
           old.other_bytes == other_bytes_for(routine, old) &&
           (request.probed ? std::ranges::equal(old.probed, *request.probed, identical)
                           : old.probed.empty() && !old.is_probe) &&
           std::all_of(old.decisive.begin(), old.decisive.end(), is_unchanged);
  });
  if (found != cache.end()) {
    cache.splice(cache.begin(), cache, found);
  } else {
    cache.push_front(compile_for(routine, request));
    make_room(routine);
  }
  return cache.front();
}

std::optional<Plan> Session::find_program(Routine& routine, Request& request) {
  if (request.probed) request.probed->clear();
  std::optional<Plan> largest;
  while (find_or_compile(routine, request).is_probe) {
    const Plan& plan = routine.cache.front().program.plan;
    if (!largest || plan.total_bytes > largest->total_bytes) largest = plan;
    bind(routine);
    std::ranges::move(execute(routine, request.values), std::back_inserter(*request.probed));
  }
  return largest;
}

/// Inference changes nothing, so a run whose loop had too little room can be made again with more.
template <class Job>
auto Session::with_room_for_loops(Routine& routine, const Job& job) {
  for (const int64_t before = routine.provisional_trips;; routine.cache.clear()) {
    try {
      return job();
    } catch (const TripLimitError&) {
      if (routine.is_training || routine.is_stage || options_.max_trips) throw;
      routine.provisional_trips *= 2;
    } catch (const Error&) {
      // Otherwise one run that passes the budget would make all later ones pass it too.
      if (std::exchange(routine.provisional_trips, before) != before) routine.cache.clear();
      throw;
    }
  }
}

Session::Request Session::make_request(const Shapes& shapes, Tensors batch,
                                       const RunOptions& options) {
  Request request = {shapes, std::move(batch), options.micro_batches};
  request.values.insert(options.feeds.begin(), options.feeds.end());
  request.values.emplace(prefix::random_seed,
                         Tensor({}, Ints{static_cast<int64_t>(options.random_key)}));
  return request;
}

Session::Request Session::make_request(const Routine& routine, const Tensors& batch,
                                       const RunOptions& options) {
  Request request = make_request(shapes_of(batch), batch, options);
  // Micro-batches share a program, and no stage has all the weights.
  if (options.micro_batches == 1 && !routine.is_stage) request.probed.emplace();
  return request;
}

Plan Session::plan_for(Routine& routine, Request request) {
  const std::optional<Plan> probe =
      with_room_for_loops(routine, [&] { return find_program(routine, request); });
  const Plan& own = routine.cache.front().program.plan;
  return probe && probe->total_bytes > own.total_bytes ? *probe : own;
}

Plan Session::plan(Routine& routine, const Tensors& batch, const RunOptions& options) {
  const Tensors values = select_inputs(inputs_for(routine, shapes_of(batch)), batch);
  return plan_for(routine, make_request(routine, values, options));
}

Plan Session::plan(Routine& routine, const Shapes& shapes, const RunOptions& options) {
  return plan_for(routine, make_request(shapes, {}, options));
}

void Session::park_idle_weights() {
  if (!options_.offload) executor_.offload_to(File::temporary_folder());
}

std::vector<std::string> Session::choose_cuts(const Routine& routine, const Shapes& shapes,
                                              const Tensors& batch, int64_t micro_batches,
                                              int stages) {
  MicroBatches batches = {micro_batches};
  const std::vector<TensorInfo> inputs = inputs_for(routine, shapes);
  const Shapes micro = resolve_shapes(inputs, cut_shapes(inputs, shapes, batches));
  Routine::Compiled unused;
  Graph graph = import_for(routine, make_request(shapes, batch, {}), micro, batches, unused);
  remove_dead_code(graph);
  return taut::choose_cuts(graph, stages, source_.tensor_names,
                           [&](const Node& node) { return cost_of(node, *backend_); });
}

std::vector<TensorInfo> Session::inputs_for(const Routine& routine, const Shapes& given) const {
  std::vector<TensorInfo> inputs = routine.inputs;
  for (const TensorInfo& input : optional_inputs_) {
    const std::string& name = input.name;
    if (!given.contains(name)) continue;
    require<InputError>(
        !routine.trained.contains(name),
        "the data has an array for the input \"{}\", but that is a weight which is trained\n  "
        "hint: freeze it to feed it, or else leave the array out.",
        name);
    const auto info = std::ranges::find(initializers(), name, &InitializerInfo::name);
    require<InputError>(
        info != initializers().end(),
        "the data has an array for the input \"{}\", but a repair or LoRA's narrow storage has "
        "replaced its default\n  hint: switch that off to feed it, or else leave the array out.",
        name);
    require<InputError>(!routine.is_training || info->role != InitializerInfo::Role::statistic,
                        "the data has an array for the input \"{}\", but that is a running "
                        "statistic\n  hint: set it as a weight, and leave the array out.",
                        name);
    // A repair may have widened the default, and its readers with it.
    inputs.push_back({name, info->dtype, input.shape});
  }
  return inputs;
}

Tensors Session::values_for(const Routine& routine, const Tensors& batch) const {
  // A small step would notice the copies that most models have no need of.
  Tensors values = optional_inputs_.empty()
                       ? select_inputs(routine.inputs, batch)
                       : select_inputs(inputs_for(routine, shapes_of(batch)), batch);
  if (routine.check_values) routine.check_values(values);
  return values;
}

const Program& Session::prepare(Routine& routine, const Tensors& values,
                                const RunOptions& options) {
  Request request = make_request(routine, values, options);
  find_program(routine, request);
  bind(routine);
  return routine.cache.front().program;
}

Tensors Session::run(Routine& routine, const Tensors& values, const RunOptions& options) {
  Request request = make_request(routine, values, options);
  try {
    return with_room_for_loops(routine, [&] {
      find_program(routine, request);
      bind(routine);
      return run_compiled(routine, request.values);
    });
  } catch (const SampleError& error) {
    if (options.micro_batches == 1) throw;
    throw error.renumbered(error.trip * error.batch + error.sample);
  }
}

std::vector<Tensor> Session::execute(Routine& routine, const Tensors& values) {
  const Routine::Compiled& compiled = routine.cache.front();
  std::vector<Tensor> inputs;
  inputs.reserve(compiled.program.inputs.size());
  for (const Program::Port& port : compiled.program.inputs) inputs.push_back(values.at(port.name));
  return executor_.run(compiled.program, *compiled.binding, inputs,
                       compiled.is_probe ? nullptr : routine.profiler.get());
}

Tensors Session::run_compiled(Routine& routine, const Tensors& values) {
  const Routine::Compiled& compiled = routine.cache.front();
  const Program& program = compiled.program;
  const std::vector<Tensor> outputs = execute(routine, values);
  Tensors results;
  for (size_t i = 0; i < outputs.size(); ++i) results.emplace(program.outputs[i].name, outputs[i]);
  for (const auto& [key, output] : compiled.row_counts) {
    const auto& [name, axis] = output;
    results[name] = trimmed(results[name], axis, to_ints(results.extract(key).mapped())[0]);
  }
  return results;
}

}  // namespace taut
