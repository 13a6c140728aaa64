#include "api/session.hpp"

#include <algorithm>

#include "api/inputs.hpp"
#include "api/pipeline.hpp"
#include "cpu/backend.hpp"
#include "import/parameters.hpp"
#include "ops/markers.hpp"

namespace taut {
namespace {

constexpr size_t max_cached_programs = 32;

onnx::Model prepare(const Model& source) {
  onnx::Model model = ModelAccess::proto(source);
  require_supported(model);
  split_merged_initializers(model);
  return model;
}

bool has_named(const auto& items, const std::string& name) {
  return std::any_of(items.begin(), items.end(), [&](const auto& x) { return x.name == name; });
}

}  // namespace

Session::Session(const Model& source, int threads, std::optional<int64_t> memory)
    : model_(prepare(source)),
      initializers_(classify_initializers(model_)),
      memory_(memory),
      backend_(make_cpu_backend(threads)),
      executor_(*backend_),
      weights_(model_, executor_) {
  require<InputError>(memory.value_or(0) >= 0, "memory must not be negative");
  executor_.poison_arena = extra_checks_wanted();
  for (const InitializerInfo& info : initializers_) {
    if (info.role == InitializerInfo::Role::parameter) weights_.add(info.name, Role::weight);
    if (info.role == InitializerInfo::Role::statistic) weights_.add(info.name, Role::statistic);
  }
}

std::optional<TensorInfo> Session::declaration(const std::string& name) const {
  const onnx::Graph& graph = model_.graph;
  for (const auto* values : {&graph.inputs, &graph.outputs, &graph.value_infos}) {
    for (const onnx::ValueInfo& value : *values) {
      if (value.name == name) return onnx::find_tensor_info(value);
    }
  }
  return std::nullopt;
}

bool Session::has_tensor(const std::string& name) const {
  const onnx::Graph& graph = model_.graph;
  const auto makes_it = [&](const onnx::Node& node) {
    return std::count(node.outputs.begin(), node.outputs.end(), name) > 0;
  };
  return !name.empty() && (has_named(graph.inputs, name) || has_named(graph.initializers, name) ||
                           std::any_of(graph.nodes.begin(), graph.nodes.end(), makes_it));
}

void Session::require_tensor(const std::string& name, std::string_view purpose) const {
  if (has_tensor(name)) return;
  std::vector<std::string> outputs;
  for (const onnx::ValueInfo& output : model_.graph.outputs) outputs.push_back(output.name);
  fail<InputError>("the model has no tensor \"{}\" {}; its outputs are {}", name, purpose,
                   quoted_list(outputs));
}

std::optional<Tensor> Session::value_of(const std::string& name, const Tensors& values) const {
  if (values.contains(name)) return values.at(name);
  if (weights_.roles().contains(name)) return weights_.read(name);
  return std::nullopt;
}

Routine::Compiled Session::compile_for(const Routine& routine, const Shapes& given,
                                       const Tensors& values) {
  Routine::Compiled compiled = {given};
  const Shapes shapes = resolve_shapes(routine.inputs, given);
  ImportOptions options = {
      .state = weights_.roles(), .mode = routine.mode, .watched = routine.watched};
  std::map<std::string, DType> added_inputs;
  for (const TensorInfo& input : routine.inputs) {
    if (!has_named(model_.graph.inputs, input.name)) {
      added_inputs.emplace(input.name, input.dtype);
      continue;
    }
    require<InputError>(shapes.contains(input.name), "the shape of the input \"{}\" must be given",
                        input.name);
    options.inputs.emplace(input.name, TensorType{input.dtype, shapes.at(input.name)});
  }
  options.read_value = [&](const std::string& name) {
    std::optional<Tensor> value = value_of(name, values);
    if (!value)
      fail<InputError>("the values of \"{}\" decide a shape, so a plan needs a batch", name);
    value->mutable_data();  // A copy, since the caller's array may change.
    return compiled.decisive[name] = *value;
  };

  Imported imported = import_model(model_, options);
  const auto existing = [&](const std::string& name) {
    require(imported.tensors.contains(name), "nothing in the model computes \"{}\"", name);
    return imported.tensors.at(name);
  };
  const auto existing_or_new = [&](const std::string& name, const Shape& shape) {
    if (!added_inputs.contains(name)) return existing(name);
    const TensorType type = {added_inputs.at(name),
                             shapes.contains(name) ? shapes.at(name) : shape};
    const Value input = imported.graph.add_input(name, type);
    return imported.tensors[name] = routine.watched.contains(name) ? watch(input) : input;
  };
  routine.choose_outputs(imported.graph, {existing, existing_or_new});
  compiled.program = compile(std::move(imported.graph), *backend_, routine.add_training);

  const int64_t needed = compiled.program.plan.total_bytes;
  if (memory_ && needed > *memory_) {
    throw BudgetError(fmt::format("the job needs {} ({} bytes), but the memory budget is {}",
                                  format_bytes(needed), needed, format_bytes(*memory_)),
                      needed);
  }
  return compiled;
}

Routine::Compiled& Session::find_or_compile(Routine& routine, const Shapes& shapes,
                                            const Tensors& values) {
  const auto is_unchanged = [&](const auto& decisive) {
    const std::optional<Tensor> now = value_of(decisive.first, values);
    return now && identical(*now, decisive.second);
  };
  auto& cache = routine.cache;
  const auto found = std::find_if(cache.begin(), cache.end(), [&](const Routine::Compiled& old) {
    return old.shapes == shapes &&
           std::all_of(old.decisive.begin(), old.decisive.end(), is_unchanged);
  });
  if (found != cache.end()) {
    cache.splice(cache.begin(), cache, found);
  } else {
    cache.push_front(compile_for(routine, shapes, values));
    if (cache.size() > max_cached_programs) cache.pop_back();
  }
  return cache.front();
}

Plan Session::plan(Routine& routine, const Tensors& batch) {
  const Tensors values = select_inputs(routine.inputs, batch);
  return find_or_compile(routine, shapes_of(values), values).program.plan;
}

Plan Session::plan(Routine& routine, const Shapes& shapes) {
  return find_or_compile(routine, shapes, {}).program.plan;
}

Tensors Session::run(Routine& routine, const Tensors& batch) {
  const Tensors values = select_inputs(routine.inputs, batch);
  Routine::Compiled& compiled = find_or_compile(routine, shapes_of(values), values);
  const Program& program = compiled.program;
  if (!compiled.binding) {
    weights_.load(program);
    compiled.binding = executor_.bind(program);
  }

  std::vector<Tensor> inputs;
  inputs.reserve(program.inputs.size());
  for (const Program::Port& port : program.inputs) inputs.push_back(values.at(port.name));
  const std::vector<Tensor> outputs = executor_.run(program, *compiled.binding, inputs);
  Tensors results;
  for (size_t i = 0; i < outputs.size(); ++i) results.emplace(program.outputs[i].name, outputs[i]);
  return results;
}

}  // namespace taut
