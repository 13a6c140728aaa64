#include "session/session.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/heap.hpp"
#include "base/machine.hpp"
#include "base/sample_error.hpp"
#include "compile/costs.hpp"
#include "compile/overhead.hpp"
#include "compile/pass_list.hpp"
#include "cpu/backend.hpp"
#include "cuda/backend.hpp"
#include "data/inputs.hpp"
#include "ir/names.hpp"
#include "ops/control_flow.hpp"
#include "ops/random.hpp"
#include "options/warnings.hpp"

namespace taut {
namespace {

int64_t optimizer_bytes_of(const Program& program) {
  int64_t bytes = 0;
  for (const Program::State& state : program.state)
    bytes += state.input.role == Role::optimizer_state ? state.bytes() : 0;
  return bytes;
}

void require_within_budget(const Compiled& compiled, const Budget& budget) {
  const int64_t needed = compiled.needed_bytes();
  if (!budget.is_named || needed <= budget.bytes) return;
  const std::string_view extent =
      compiled.is_probe ? " just to work out a shape, and may need more for the rest" : "";
  throw BudgetError(
      fmt::format("the job needs {} ({} bytes){}, but the memory budget is {}\n  hint: {}",
                  format_bytes(needed), needed, extent, format_bytes(budget.bytes),
                  refusal_hint(compiled.program.plan, needed, budget.may_offload)),
      needed);
}

std::optional<std::string> folder_for(const Resources& resources) {
  require<InputError>(resources.offload != "", "offload must name a folder");
  return resources.memory ? resources.offload.value_or(File::temporary_folder())
                          : resources.offload;
}

}  // namespace

uint64_t random_key(uint64_t seed, Stream stream, int64_t count) {
  return mix_key(mix_key(seed, static_cast<uint64_t>(stream)), count);
}

Profile profile_of(const Profiler* profiler) {
  require<InputError>(profiler != nullptr, "nothing was timed, since the option profile is off");
  return profiler->profile();
}

std::shared_ptr<Backend> backend_for(Device device, Precision precision) {
  if (device == Device::cpu) return nullptr;
  return make_cuda_backend(precision == Precision::tf32);
}

Session::Session(const Model& source, const Preparation& preparation, Resources resources,
                 WarningHandler on_warning)
    : available_bytes_(resources.memory ? 0 : available_memory(resources.threads)),
      source_(source, preparation, folder_for(resources)),
      resources_(std::move(resources)),
      on_warning_(std::move(on_warning)),
      backend_(resources_.backend ? resources_.backend : make_cpu_backend(resources_.threads)),
      executor_(*backend_),
      weights_(source_.model, source_.module.aliases, executor_.state()),
      prepared_(weights_, *backend_) {
  const std::optional<std::string>& folder = resources_.offload;
  const std::optional<OwnMemory> own = backend_->own_memory();
  // What does not fit in a device's own memory can always wait on the host.
  if (folder || own) executor_.offload_to(folder);
  if (own) {
    budget_ = {.bytes = resources_.memory.value_or(own->free_bytes),
               .is_named = resources_.memory.has_value(),
               .may_offload = true,
               .session_bytes = own->overhead_bytes,
               .is_on_device = true};
  } else {
    budget_ = {resources_.memory.value_or(available_bytes_), resources_.memory.has_value(),
               folder.has_value(), backend_->host_bytes()};
    count_model(ModelAccess::proto(source), source_.model, budget_);
    if (folder && lies_in_memory(*folder))
      warn(fmt::format("the offload folder \"{}\" is itself in memory, so it saves none", *folder));
  }
  executor_.poison_arena = extra_checks_wanted();
  for (const InitializerInfo& info : source_.initializers) {
    if (info.role == InitializerInfo::Role::constant) continue;
    weights_.add(info.name,
                 info.role == InitializerInfo::Role::statistic ? Role::statistic : Role::weight);
  }
  source_.require_free(std::string(prefix::random_seed), "the key of its random numbers");
}

std::optional<std::string> Session::scratch_folder() const { return folder_for(resources_); }

void Session::warn(const std::string& message) const { taut::warn(on_warning_, message); }

void Session::park_idle_weights() {
  if (!budget_.may_offload) executor_.offload_to(File::temporary_folder());
}

Job Session::make_job(Precision precision, std::optional<int64_t> max_trips,
                      experimental::CompilerOptions compiler) const {
  require<InputError>(!std::isnan(compiler.outline_threshold),
                      "outline_threshold must be a number");
  for (const auto& [name, how] : std::exchange(compiler.serialize, {})) {
    require<InputError>(weights_.roles().contains(weights_.own_name(name)),
                        "the model has no weight \"{}\" to serialize; it has {}", name,
                        quoted_list(weights_.names()));
    compiler.serialize[weights_.own_name(name)] = how;
  }
  // TF32 is a choice of the back end's products, of which the passes know nothing.
  if (precision == Precision::tf32) precision = Precision::f32;
  const DType narrow = narrow_dtype(precision);
  if (precision != Precision::f32 && !backend_->has_fast_products(narrow)) {
    warn(
        fmt::format("there is no fast path for {0} on this CPU: products take {0} operands, but "
                    "run in f32, and are slower than with precision f32",
                    narrow));
  }
  return {.inputs = onnx::fed_inputs(source_.model),
          .state = weights_.roles(),
          .precision = precision,
          .budget = budget_,
          .max_trips = max_trips,
          .compiler = std::move(compiler)};
}

void Session::forget(const Job& job) { programs_.forget(job); }

Session::Request Session::make_request(const Shapes& shapes, Tensors batch,
                                       const RunOptions& options) {
  Request request = {{shapes, options.micro_batches}, std::move(batch), options.needs_schedule};
  request.values.insert(options.feeds.begin(), options.feeds.end());
  request.values.emplace(prefix::random_seed,
                         Tensor({}, Ints{static_cast<int64_t>(options.random_key)}));
  return request;
}

Session::Request Session::make_request(const Job& job, const Tensors& batch,
                                       const RunOptions& options) {
  Request request = make_request(shapes_of(batch), batch, options);
  request.signature.packs_rows = true;
  // Micro-batches share a program, and no stage has all the weights.
  if (options.micro_batches == 1 && !job.is_stage()) request.signature.probed.emplace();
  return request;
}

ValueSource Session::value_source(const Request& request) const {
  return [this, &request](const std::string& name) -> std::optional<Tensor> {
    if (request.values.contains(name)) return request.values.at(name);
    if (weights_.roles().contains(name)) return weights_.read(name);
    return std::nullopt;
  };
}

/// Inference changes nothing, so a run whose loop had too little room can be made again with more.
template <class Work>
auto Session::with_room_for_loops(const Job& job, const Work& work) {
  int64_t& trips =
      provisional_trips_.try_emplace(&job, Signature().provisional_trips).first->second;
  for (const int64_t before = trips;; forget(job)) {
    try {
      return work();
    } catch (const TripLimitError&) {
      if (job.is_training() || job.is_stage() || job.max_trips) throw;
      trips *= 2;
    } catch (const Error&) {
      // Otherwise one run that passes the budget would make all later ones pass it too.
      if (std::exchange(trips, before) != before) forget(job);
      throw;
    }
  }
}

bool Session::is_tight() const {
  // The next program may be one of training after one of evaluation, and may need a search.
  constexpr int64_t growth = 12;
  return most_running_bytes_ + programs_.bytes() + 2 * budget_.graph_bytes +
             growth * most_compiler_bytes_ >
         budget_.bytes;
}

void Session::make_room() {
  if (!is_tight()) return;
  executor_.free_arena();
  if (budget_.may_offload) {
    programs_.unbind();
    executor_.bind(Program(), 0);
  }
  const int64_t held = budget_.session_bytes + executor_.state().unused_bytes(Program());
  const int64_t wanted = std::max(most_compiler_bytes_, 2 * budget_.graph_bytes);
  programs_.shrink_to(std::max(budget_.bytes - held - wanted, least_cache_bytes));
  trim_heap();
}

Session::Entry& Session::compile_and_add(const Job& job, Signature& signature,
                                         const ValueSource& values) {
  if (provisional_trips_.contains(&job)) signature.provisional_trips = provisional_trips_.at(&job);
  make_room();
  Compiled compiled = compile(source_, job, signature, values, *backend_);
  most_compiler_bytes_ = std::max(most_compiler_bytes_, compiled.compiler_bytes);
  if (!compiled.packed_sizes.empty() && compiled.needed_bytes() > job.budget.bytes) {
    compiled.program = {}, compiled.running_bytes = 0;
    trim_heap();
    return programs_.add(job, signature, std::move(compiled));
  }
  most_running_bytes_ = std::max(most_running_bytes_, compiled.running_bytes);
  if (job.is_training() && !compiled.is_probe)
    optimizer_bytes_ = optimizer_bytes_of(compiled.program);
  require_within_budget(compiled, job.budget);
  for_each_state(job.recipe.update, [&](const std::string& weight, const std::string& name) {
    const std::string key =
        name.starts_with(prefix::scales) ? prefixed(prefix::scales, weight) : weight;
    if (compiled.shards.contains(key)) weights_.shard(name, compiled.shards.at(key));
  });
  Entry& entry = programs_.add(job, signature, std::move(compiled));
  programs_.make_room(prepared_);
  if (is_tight()) trim_heap();
  return entry;
}

Session::Entry& Session::find_or_compile(const Job& job, Request& request) {
  Signature& signature = request.signature;
  signature.idle_state_bytes = job.budget.may_offload ? 0 : optimizer_bytes_;
  const ValueSource values = value_source(request);
  Entry* entry = programs_.find(job, signature, values, request.needs_schedule, request.live);
  if (!entry) entry = &compile_and_add(job, signature, values);
  const RowChooser* const rows = entry->compiled.rows.get();
  if (!entry->is_too_large()) {
    if (rows && !request.live) request.live = rows->choose(values);
    return *entry;
  }
  // The dense program has more ways to save memory, since its batch can be sliced.
  signature.packs_rows = false;
  request.live = rows->dense();
  request.live->kept_by = "the memory budget";
  return find_or_compile(job, request);
}

Session::Entry& Session::find_program(const Job& job, Request& request,
                                      std::optional<Plan>* largest) {
  std::optional<std::vector<Tensor>>& probed = request.signature.probed;
  if (probed) probed->clear();
  request.live.reset();
  while (true) {
    Entry& entry = find_or_compile(job, request);
    if (!entry.compiled.is_probe) return entry;
    const Plan& plan = entry.compiled.program.plan;
    if (largest && (!*largest || plan.total_bytes > (*largest)->total_bytes)) *largest = plan;
    std::ranges::move(execute(entry, request.values, nullptr), std::back_inserter(*probed));
  }
}

void Session::bind(Entry& entry) {
  if (entry.binding && entry.generation == executor_.state().generation()) return;
  const Program& program = entry.compiled.program;
  const int64_t needed = program.plan.total_bytes, budget = entry.job->budget.bytes;
  if (needed > budget) {
    throw BudgetError(
        fmt::format("the job needs {} ({} bytes), but the machine has {} for it without swapping\n "
                    " hint: {}",
                    format_bytes(needed), needed, format_bytes(budget),
                    refusal_hint(program.plan, needed, entry.job->budget.may_offload)),
        needed);
  }
  programs_.make_room(prepared_);
  weights_.declare(program);
  Binding binding = executor_.bind(program, budget - prepared_.partition(program).second);
  entry.prepared = prepared_.bind(program, binding);
  entry.binding = std::move(binding);
  entry.generation = executor_.state().generation();
}

std::vector<Tensor> Session::execute(Entry& entry, const Tensors& values, Profiler* profiler) {
  bind(entry);
  const Program& program = entry.compiled.program;
  std::vector<Tensor> inputs;
  inputs.reserve(program.inputs.size());
  for (const Program::Port& port : program.inputs) inputs.push_back(values.at(port.name));
  return executor_.run(program, *entry.binding, inputs, profiler);
}

Tensors Session::values_for(const Job& job, const Tensors& batch) const {
  // A small step would notice the copies that most models have no need of.
  if (source_.optional_inputs.empty()) return select_inputs(job.inputs, batch);
  return select_inputs(inputs_for(source_, job, shapes_of(batch)), batch);
}

Tensors Session::run(const Job& job, const Tensors& values, const RunOptions& options) try {
  Request request = make_request(job, values, options);
  return with_room_for_loops(job, [&] {
    Entry& entry = find_program(job, request);
    if (!options.needs_schedule) programs_.drop_large_schedule();
    if (request.live) {
      for (const auto& [name, feed] : request.live->feeds) {
        source_.require_free(name, "a list of rows");
        request.values[name] = feed;
      }
    }
    std::vector<Tensor> outputs = execute(entry, request.values, options.profiler);
    if (options.profiler) {
      const LiveRows live = request.live.value_or(LiveRows());
      options.profiler->note_rows(live.share, live.kept_by);
    }
    Tensors results;
    for (size_t i = 0; i < outputs.size(); ++i)
      results.emplace(entry.compiled.program.outputs[i].name, std::move(outputs[i]));
    for (const auto& [key, output] : entry.compiled.row_counts) {
      const auto& [name, axis] = output;
      results[name] = trimmed(results[name], axis, to_ints(results.extract(key).mapped())[0]);
    }
    return results;
  });
} catch (const SampleError& error) {
  if (options.micro_batches == 1) throw;
  throw error.renumbered(error.trip * error.batch + error.sample);
}

const Program& Session::prepare(const Job& job, const Tensors& values, const RunOptions& options) {
  Request request = make_request(job, values, options);
  Entry& entry = find_program(job, request);
  bind(entry);
  return entry.compiled.program;
}

Plan Session::plan_for(const Job& job, Request request) {
  request.needs_schedule = true;
  // Only the dense program says whether every batch of this shape will fit.
  request.signature.packs_rows = false;
  return with_room_for_loops(job, [&] {
    std::optional<Plan> probe;
    Plan own = find_program(job, request, &probe).compiled.program.plan;
    if (request.live) own.row_share = request.live->share, own.rows_kept_by = request.live->kept_by;
    return probe && probe->total_bytes > own.total_bytes ? *probe : own;
  });
}

Plan Session::plan(const Job& job, const Tensors& batch, const RunOptions& options) {
  return plan_for(job, make_request(job, values_for(job, batch), options));
}

Plan Session::plan(const Job& job, const Shapes& shapes, const RunOptions& options) {
  return plan_for(job, make_request(shapes, {}, options));
}

std::vector<std::string> Session::choose_cuts(const Job& job, const Shapes& shapes,
                                              const Tensors& values, int64_t micro_batches) {
  const Request request = make_request(shapes, values, {.micro_batches = micro_batches});
  return taut::choose_cuts(source_, job, request.signature, value_source(request), *backend_);
}

}  // namespace taut
